//! From a map's keys and values to the engine: through the combining table, or straight to the sort or the output.

use super::partitioner::Partitioner;
use super::{Job, decode_key, pack_payload};
use crate::error::into_fault;
use crate::key::Encoding;
use crate::protocol::{Fault, Stage, Work};
use crate::shuffle::{MapSink, Shuffled, Table};
use crate::{Block, IntoValue, Result, Task};

/// A guess at what the allocator adds to a value on the heap.
const ALLOCATION_BYTES: usize = 32;

/// Takes what a map emits.
pub struct Emitter<'a, J: Job> {
    task: &'a Task,
    sink: &'a mut MapSink,
    state: &'a mut State<J>,
    /// The block being mapped, of which keys are often parts.
    block: &'a [u8],
}

/// What lasts from block to block.
pub(super) struct State<J: Job> {
    table: Option<Table<J::Value>>,
    key: Vec<u8>,
    packer: Packer<J>,
}

/// Gives an encoded key its partition and payload.
struct Packer<J: Job> {
    partitioner: Partitioner<J>,
    payload: Vec<u8>,
}

impl<'a, J: Job> Emitter<'a, J> {
    /// Emits a key and a value. If that fails, so does the task, once the map has returned.
    #[inline(always)]
    pub fn emit(&mut self, key: J::Key<'_>, value: impl IntoValue<J::Value>) {
        let state = &mut *self.state;
        if J::COMBINE.is_some()
            && let Some(table) = &mut state.table
        {
            let value = value.into_value();
            let mut due = std::mem::needs_drop::<J::Value>() && table.add_heap_bytes(state.packer.heap_bytes(&value));
            due |= match key.as_encoded() {
                Some(sort) => table.add(sort, self.block, value),
                None => {
                    key.encode(&mut state.key);
                    table.add(&state.key, &[], value)
                }
            };
            if due {
                self.settle(false);
            }
        } else if let Err(error) = self.pass_on(key, value) {
            self.fail(error);
        }
    }

    /// The running task.
    pub fn task(&self) -> &Task {
        self.task
    }

    pub(super) fn new(task: &'a Task, sink: &'a mut MapSink, state: &'a mut State<J>, block: &'a [u8]) -> Self {
        Self { task, sink, state, block }
    }

    /// Calls [`Job::map`] on each record, leaving its position where the worker finds it.
    #[inline]
    pub(super) fn map_each(&mut self, job: &mut J, block: Block) -> Result {
        let (task, piece) = (self.task, block.piece());
        let vitals = task.vitals();
        vitals.set_stage(Stage::Record);
        for (number, record) in (block.number..).zip(block.records()) {
            vitals.set_record(number, piece, record.offset());
            job.map(record, self)?;
            task.check()?;
        }
        Ok(())
    }

    fn pass_on(&mut self, key: J::Key<'_>, value: impl IntoValue<J::Value>) -> Result {
        if let Some(output) = self.sink.direct() {
            return output.write(key, value);
        }
        self.sink.count_emitted(1);
        let State { key: encoded, packer, .. } = self.state;
        match key.as_encoded() {
            Some(sort) => packer.store(self.sink, sort, sort.len(), &value),
            None => {
                let group_len = key.encode(encoded);
                packer.store(self.sink, encoded, group_len, &value)
            }
        }
    }

    /// Combines the table's batch, and moves its contents on if it is full or this is the `last` time.
    /// A table that filled up in vain is given up for the rest of the task.
    #[inline(never)]
    pub(super) fn settle(&mut self, last: bool) {
        let State { table: Some(table), key, packer } = self.state else { return };
        let mut futile = false;
        let settled = self.task.in_engine(|| {
            // Naming the constant here lets the combiner be inlined.
            self.sink
                .count_emitted(table.settle(|total, value| J::COMBINE.map_or((), |combine| combine(total, value))));
            if !last && table.make_room() {
                return Ok(());
            }
            futile = !last && table.is_futile();
            if futile {
                self.sink.reclaim_memory();
            }
            let (mut copy, mut records) = (Vec::new(), 0);
            table.drain(|sort, value| {
                let grouped = <J::Key<'_> as Encoding>::GROUPED;
                let group_len = if grouped { decode_key::<J>(sort, &mut copy)?.encode(key) } else { sort.len() };
                records += 1;
                packer.store(self.sink, sort, group_len, &value)
            })?;
            self.task.count("task", "combine_output_records", records);
            Ok(())
        });
        if futile || settled.is_err() {
            self.state.table = None;
        }
        if let Err(error) = settled {
            self.fail(error);
        }
    }

    #[cold]
    fn fail(&self, error: crate::Error) {
        self.task.fail(into_fault(error, Fault::Code));
    }
}

impl<J: Job> State<J> {
    pub fn new(task: &Task, sink: &mut MapSink, partitioner: Partitioner<J>) -> Self {
        let shuffles = matches!(task.spec().work, Work::Map(_)) && sink.direct().is_none() && !task.is_trial();
        let table = (J::COMBINE.is_some() && shuffles).then(|| Table::new(sink.share_memory()));
        Self { table, key: Vec::new(), packer: Packer { partitioner, payload: Vec::new() } }
    }
}

impl<J: Job> Packer<J> {
    #[inline]
    fn store(&mut self, sink: &mut MapSink, sort: &[u8], group_len: usize, value: &impl serde::Serialize) -> Result {
        self.payload.clear();
        pack_payload::<J::Value>(value, &mut self.payload)?;
        let partition = self.partitioner.partition(sort, group_len, sink.partitions())?;
        sink.store(partition, &Shuffled { sort, group_len, payload: &self.payload })
    }

    /// An estimate from the encoded size. A value that cannot be encoded fails when the table is drained.
    fn heap_bytes(&mut self, value: &J::Value) -> usize {
        self.payload.clear();
        let _ = pack_payload::<J::Value>(value, &mut self.payload);
        ALLOCATION_BYTES + 2 * self.payload.len()
    }
}
