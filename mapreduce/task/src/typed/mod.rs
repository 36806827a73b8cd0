//! Jobs with typed keys and values, on top of the engine's bytes.

mod adapter;
mod emitter;
mod partitioner;
mod payload;
mod setup;
mod values;

pub(crate) use adapter::new_job;
pub use emitter::Emitter;
pub use setup::{Setup, input_choices};
pub use values::Values;

use crate::error::Result;
use crate::key::Key;
use crate::output::Output;
use crate::record::{Block, Record};
use crate::task::Task;
use crate::value::Value;

/// Folds a value into an earlier one of the same key; see [`Job::COMBINE`].
pub type Combiner<V> = Option<fn(&mut V, V)>;

/// A MapReduce job. Each task makes one, and a task may run more than once.
///
/// An error or a panic fails the task and names the record or key that it was working on.
pub trait Job: Sized + 'static {
    /// What the map emits and the reduce is grouped and ordered by. It may borrow, as `&'a str` does.
    type Key<'a>: Key<'a>;

    /// What the map emits with each key.
    type Value: Value;

    /// Combines the values of equal keys within a map task, so that fewer are shuffled. It runs any number of times,
    /// on values in the order of their emission, and must be associative.
    const COMBINE: Combiner<Self::Value> = None;

    /// Reads the parameters and chooses formats and partitioning.
    ///
    /// This also runs once before any task, without side files, so that a mistake is refused at once.
    /// Costly work belongs in [`start`](Self::start).
    fn new(setup: &mut Setup<Self>) -> Result<Self>;

    /// Runs before a task's first record or key: the place to load side files and to make counters.
    fn start(&mut self, task: &Task) -> Result {
        let _ = task;
        Ok(())
    }

    /// Turns a record into any number of keys and values.
    fn map(&mut self, record: Record, out: &mut Emitter<Self>) -> Result;

    /// Maps many lines at once, for a job that can do that faster. It must emit what [`map`](Self::map) would for
    /// each line, since the engine calls that one for other formats and when it looks for a bad record.
    #[inline]
    fn map_block(&mut self, lines: Block, out: &mut Emitter<Self>) -> Result {
        out.map_each(self, lines)
    }

    /// Runs after a map task's last record.
    fn end_map(&mut self, out: &mut Emitter<Self>) -> Result {
        let _ = out;
        Ok(())
    }

    /// Turns a key and its values into results. Keys come in ascending order, and values in the order of the input.
    /// By default each key and value is written as it is.
    fn reduce(&mut self, key: Self::Key<'_>, mut values: Values<Self::Value>, out: &mut Output) -> Result {
        values.try_for_each(|value| out.write(&key, value))
    }

    /// Runs after a reduce task's last key.
    fn end_reduce(&mut self, out: &mut Output) -> Result {
        let _ = out;
        Ok(())
    }
}
