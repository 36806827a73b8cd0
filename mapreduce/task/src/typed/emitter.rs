//! From a map's keys and values to the engine: through the combining table, or straight to the sort or the output.

use super::Job;
use super::partitioner::Partitioner;
use super::payload::{decode_key, is_count, pack_payload, small_count};
use crate::error::{Error, Result};
use crate::key::Encoding;
use crate::protocol::{Fault, Phase, Work, into_fault};
use crate::raw::MapSink;
use crate::record::Block;
use crate::shuffle::{CombineTable, ShuffleRecord};
use crate::task::Task;
use crate::value::IntoValue;

/// A guess at what the allocator adds to a value on the heap.
const ALLOCATION_BYTES: usize = 32;

/// Takes what a map emits.
pub struct Emitter<'a, J: Job> {
    task: &'a Task,
    sink: &'a mut MapSink,
    state: &'a mut EmitterState<J>,
    /// The block being mapped, of which keys are often parts.
    block: &'a [u8],
}

/// What lasts from block to block.
pub(super) struct EmitterState<J: Job> {
    table: Option<CombineTable<J::Value>>,
    key: Vec<u8>,
    encoder: RecordEncoder<J>,
}

/// Gives an encoded key its partition and payload.
struct RecordEncoder<J: Job> {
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
            let mut due = std::mem::needs_drop::<J::Value>() && table.add_heap_bytes(state.encoder.heap_bytes(&value));
            due |= match key.as_encoded() {
                Some(sort) => table.add(sort, self.block, value),
                None => {
                    key.encode(&mut state.key);
                    table.add(&state.key, &[], value)
                }
            };
            if due {
                self.flush_batch(false);
            }
        } else if let Err(error) = self.pass_on(key, value) {
            self.fail(error);
        }
    }

    /// The running task.
    pub fn task(&self) -> &Task {
        self.task
    }

    pub(super) fn new(task: &'a Task, sink: &'a mut MapSink, state: &'a mut EmitterState<J>, block: &'a [u8]) -> Self {
        Self { task, sink, state, block }
    }

    /// Calls [`Job::map`] on each record, leaving its position where the worker finds it.
    #[inline]
    pub(super) fn map_each(&mut self, job: &mut J, block: Block) -> Result {
        let (task, file_split) = (self.task, block.file_split);
        let shared_progress = task.shared_progress();
        shared_progress.set_phase(Phase::Record);
        for (number, record) in (block.number..).zip(block.records()) {
            shared_progress.set_record(number, file_split, record.offset());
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
        let EmitterState { key: encoded, encoder, .. } = self.state;
        let (sort, group_len) = match key.as_encoded() {
            Some(sort) => (sort, sort.len()),
            None => {
                let group_len = key.encode(encoded);
                (encoded.as_slice(), group_len)
            }
        };
        encoder.store(self.sink, sort, group_len, value)
    }

    /// Combines the table's batch, and moves its contents on if it is full or this is the `last` time.
    /// A table that filled up while combining almost nothing is not used for the rest of the task.
    #[inline(never)]
    pub(super) fn flush_batch(&mut self, last: bool) {
        let EmitterState { table: Some(table), key, encoder } = self.state else { return };
        let mut ineffective = false;
        let flushed = self.task.in_engine(|| {
            // Naming the constant here lets the combiner be inlined.
            self.sink.count_emitted(
                table.combine_batch(|total, value| J::COMBINE.map_or((), |combine| combine(total, value))),
            );
            if !last && table.reserve_batch() {
                return Ok(());
            }
            ineffective = !last && table.is_ineffective();
            if ineffective {
                self.sink.reclaim_memory();
            }
            let (mut copy, mut records) = (Vec::new(), 0);
            table.drain(|sort, value| {
                let grouped = <J::Key<'_> as Encoding>::GROUPED;
                let group_len =
                    if grouped { decode_key::<J::Key<'_>>(sort, &mut copy)?.encode(key) } else { sort.len() };
                records += 1;
                encoder.store(self.sink, sort, group_len, value)
            })?;
            self.task.count("task", "combine_output_records", records);
            Ok(())
        });
        if ineffective || flushed.is_err() {
            self.state.table = None;
        }
        if let Err(error) = flushed {
            self.fail(error);
        }
    }

    #[cold]
    fn fail(&self, error: Error) {
        self.task.fail(into_fault(error, Fault::Code));
    }
}

impl<J: Job> EmitterState<J> {
    pub fn new(task: &Task, sink: &mut MapSink, partitioner: Partitioner<J>) -> Self {
        let shuffles = matches!(task.spec().work, Work::Map(_)) && sink.direct().is_none() && !task.is_trial();
        let table = (J::COMBINE.is_some() && shuffles).then(|| CombineTable::new(sink.share_memory()));
        Self { table, key: Vec::new(), encoder: RecordEncoder { partitioner, payload: Vec::new() } }
    }
}

impl<J: Job> RecordEncoder<J> {
    #[inline(always)]
    fn store(&mut self, sink: &mut MapSink, sort: &[u8], group_len: usize, value: impl IntoValue<J::Value>) -> Result {
        let byte;
        let payload = if is_count::<J::Value>() {
            let count = value.into_value();
            byte = small_count(&count);
            if byte.is_some() { byte.as_slice() } else { pack_payload::<J::Value>(&count, &mut self.payload)? }
        } else {
            pack_payload::<J::Value>(&value, &mut self.payload)?
        };
        let partition = self.partitioner.partition(sort, group_len, sink.partitions())?;
        sink.store(partition, &ShuffleRecord { sort, group_len, payload })
    }

    /// An estimate from the encoded size. A value that cannot be encoded fails when the table is drained.
    fn heap_bytes(&mut self, value: &J::Value) -> usize {
        ALLOCATION_BYTES + 2 * pack_payload::<J::Value>(value, &mut self.payload).map_or(0, <[u8]>::len)
    }
}
