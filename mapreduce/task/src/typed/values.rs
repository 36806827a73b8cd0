//! The values of one key.

use std::marker::PhantomData;

use super::payload::unpack_payload;
use crate::protocol::{Fault, into_fault};
use crate::shuffle::ReduceInput;
use crate::task::Task;
use crate::value::Value;

/// The values of one key. They are read as they are asked for, so they may exceed memory; any left unread are dropped.
///
/// If they cannot be read, they end early and the task fails, whatever the reduce then does.
pub struct Values<'a, V> {
    task: &'a Task,
    merged: &'a mut ReduceInput,
    value: PhantomData<fn() -> V>,
}

impl<'a, V> Values<'a, V> {
    pub(super) fn new(task: &'a Task, merged: &'a mut ReduceInput) -> Self {
        Self { task, merged, value: PhantomData }
    }
}

impl<V: Value> Iterator for Values<'_, V> {
    type Item = V;

    #[inline]
    fn next(&mut self) -> Option<V> {
        let payload = self.merged.next_payload().ok()??;
        unpack_payload(payload).map_err(|error| self.task.fail(into_fault(error, Fault::Code))).ok()
    }
}
