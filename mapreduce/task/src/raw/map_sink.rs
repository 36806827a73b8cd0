//! Where a map task puts what it emits.

use crate::error::Result;
use crate::output::Output;
use crate::protocol::{Fault, Product};
use crate::shuffle::{ShuffleRecord, SortedRun, Sorter};
use crate::task::{EngineCounter, Task};

/// Combines a whole sorted buffer, and emits the results, in any order, into the sink that it is given.
pub type RunCombiner = Box<dyn FnMut(&mut SortedRun, &mut MapSink) -> Result + Send>;

/// The output of one map task.
pub struct MapSink {
    task: Task,
    sorter: Sorter,
    /// The combiner, and the sink that takes its results.
    combiner: Option<(RunCombiner, Box<MapSink>)>,
    direct: Option<Output>,
    emitted: EngineCounter,
    discards: bool,
}

impl MapSink {
    pub(crate) fn shuffling(task: &Task, partitions: u32) -> Self {
        Self::new(task, Sorter::new(task, partitions, task.budget().bytes), "map_output_records")
    }

    pub(crate) fn writing_to(task: &Task, output: Output) -> Self {
        Self { direct: Some(output), ..Self::shuffling(task, 0) }
    }

    fn new(task: &Task, sorter: Sorter, counter: &str) -> Self {
        let (emitted, discards) = (task.engine_counter(counter), task.is_trial());
        Self { task: task.clone(), sorter, combiner: None, direct: None, emitted, discards }
    }

    /// The part file of a job without reducers, which is written in place of emitting.
    #[inline]
    pub fn direct(&mut self) -> Option<&mut Output> {
        self.direct.as_mut()
    }

    /// The number of reduce tasks.
    #[inline]
    pub fn partitions(&self) -> u32 {
        self.sorter.partitions()
    }

    /// Combines each full buffer before it is spilled. It must be set before the first record.
    pub fn set_combiner(&mut self, combiner: RunCombiner) {
        let limit_bytes = self.share_memory();
        let sorter = Sorter::new(&self.task, self.partitions(), limit_bytes);
        self.combiner = Some((combiner, Box::new(Self::new(&self.task, sorter, "combine_output_records"))));
    }

    /// Halves the sink's memory, and returns the size of the other half.
    pub(crate) fn share_memory(&mut self) -> usize {
        self.sorter.limit_bytes /= 2;
        self.sorter.limit_bytes
    }

    /// Undoes [`share_memory`](Self::share_memory).
    pub(crate) fn reclaim_memory(&mut self) {
        self.sorter.limit_bytes *= 2;
    }

    /// Adds a record for the reduce task `partition`; see [`ShuffleRecord`].
    #[inline]
    pub fn emit(&mut self, partition: u32, sort: &[u8], group_len: usize, payload: &[u8]) -> Result {
        assert!(group_len <= sort.len(), "a group is a prefix of the sort bytes");
        self.emitted.add(1);
        self.store(partition, &ShuffleRecord { sort, group_len, payload })
    }

    /// Counts records that were combined before they came to be stored.
    #[inline]
    pub(crate) fn count_emitted(&mut self, records: usize) {
        self.emitted.add(records);
    }

    #[inline(always)]
    pub(crate) fn store(&mut self, partition: u32, record: &ShuffleRecord) -> Result {
        if self.discards || self.sorter.try_push(partition, record)? {
            return Ok(());
        }
        self.store_when_full(partition, *record)
    }

    #[cold]
    fn store_when_full(&mut self, partition: u32, record: ShuffleRecord) -> Result {
        self.combine()?;
        Ok(self.sorter.push(partition, &record)?)
    }

    fn combine(&mut self) -> Result {
        let Some((combiner, combined)) = &mut self.combiner else { return Ok(()) };
        self.sorter.drain_buffer(|run| self.task.in_engine(|| combiner(run, combined)))
    }

    /// Ends a map of a job without reducers.
    pub(crate) fn finish_direct(mut self) -> Result<Product> {
        let output = self.direct.take().ok_or(Fault::Worker)?;
        let (records, product) = output.commit(Vec::new())?;
        self.emitted.add(records);
        Ok(product)
    }

    /// Ends a map of a job with reducers.
    pub(crate) fn into_sorter(mut self) -> Result<Sorter> {
        self.combine()?;
        Ok(self.combiner.map_or(self.sorter, |(_, combined)| combined.sorter))
    }
}
