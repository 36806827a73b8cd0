//! An external sort: records gather in a buffer, which is spilled as sorted runs whenever it is full.
//!
//! When it spills depends only on the records, and merges are stable, so the same records give the same bytes.

use std::fs::File;

use super::buffer::{SortBuffer, SortedRun};
use super::merge::Merge;
use super::record::ShuffleRecord;
use super::reduce_input::ReduceInput;
use super::run::{Run, RunWriter};
use crate::error::Result;
use crate::limits::MAX_EMITTED_BYTES;
use crate::protocol::{Fault, Product};
use crate::task::Task;

pub(crate) struct Sorter {
    task: Task,
    pub limit_bytes: usize,
    buffer: SortBuffer,
    spills: Option<RunWriter>,
    /// For each partition, its runs in the order of spilling.
    runs: Vec<Vec<Run>>,
}

impl Sorter {
    pub fn new(task: &Task, partitions: u32, limit_bytes: usize) -> Self {
        let runs = vec![Vec::new(); partitions as usize];
        Self { task: task.clone(), limit_bytes, buffer: SortBuffer::new(partitions, limit_bytes), spills: None, runs }
    }

    #[inline]
    pub fn partitions(&self) -> u32 {
        self.runs.len() as u32
    }

    #[inline(always)]
    pub fn push(&mut self, partition: u32, record: &ShuffleRecord) -> Result<(), Fault> {
        while !self.try_push(partition, record)? {
            self.task.clone().in_engine(|| self.spill())?;
        }
        Ok(())
    }

    /// Adds the record and returns true, unless the buffer is full.
    #[inline(always)]
    pub fn try_push(&mut self, partition: u32, record: &ShuffleRecord) -> Result<bool, Fault> {
        if partition >= self.partitions() || record.sort.len() + record.payload.len() > MAX_EMITTED_BYTES {
            return Err(self.refuse(partition, *record));
        }
        Ok(self.buffer.try_push(partition, record, self.limit_bytes))
    }

    /// Hands the buffered records over in order, in place of spilling them, unless there are none.
    pub fn drain_buffer<E>(&mut self, take: impl FnOnce(&mut SortedRun) -> Result<(), E>) -> Result<(), E> {
        if !self.buffer.is_empty() {
            take(&mut self.buffer.sorted())?;
            self.buffer.clear();
        }
        Ok(())
    }

    #[cold]
    fn refuse(&self, partition: u32, record: ShuffleRecord) -> Fault {
        let (partitions, bytes) = (self.partitions(), record.sort.len() + record.payload.len());
        self.task.fail(Fault::Code(if partition >= partitions {
            format!("the partitioner chose partition {partition} of {partitions}; they are numbered from 0")
        } else {
            format!("a key and value of {bytes} bytes were emitted, and the limit is {} MiB", MAX_EMITTED_BYTES >> 20)
        }))
    }

    #[cold]
    fn spill(&mut self) -> Result<(), Fault> {
        let writer = match &mut self.spills {
            Some(writer) => writer,
            None => self.spills.insert(RunWriter::temporary(&self.task)?),
        };
        let mut sorted = self.buffer.sorted();
        for (partition, runs) in (0..).zip(&mut self.runs) {
            sorted.copy_to(writer, partition)?;
            let (run, segment) = writer.end_run()?;
            self.task.count("task", "spilled_bytes", segment.bytes as i64);
            runs.extend((segment.bytes > 0).then_some(run));
        }
        self.buffer.clear();
        writer.flush()
    }

    /// Gives the buffer's memory up to the merge.
    fn spill_all(&mut self) -> Result<(), Fault> {
        if !self.buffer.is_empty() {
            self.spill()?;
        }
        self.buffer = SortBuffer::new(0, 0);
        Ok(())
    }

    /// Writes one segment for each partition.
    pub fn into_map_output(mut self, file: File) -> Result<Product, Fault> {
        if self.spills.is_some() {
            self.spill_all()?;
        }
        let mut writer = RunWriter::new(&self.task, file);
        let mut sorted = self.buffer.sorted();
        let mut segments = Vec::with_capacity(self.runs.len());
        for (partition, runs) in (0..).zip(self.runs) {
            sorted.copy_to(&mut writer, partition)?;
            if !runs.is_empty() {
                Merge::open(&self.task, runs)?.copy_to(&mut writer)?;
            }
            segments.push(writer.end_run()?.1);
        }
        writer.flush()?;
        Ok(Product::MapOutput { segments, digest: writer.digest() })
    }

    /// Visits the records of a sorter that has one partition, in order. It spills nothing if it has not had to.
    pub fn visit_sorted(mut self, mut visit: impl FnMut(ShuffleRecord) -> Result) -> Result {
        if self.spills.is_none() {
            let mut sorted = self.buffer.sorted();
            return std::iter::from_fn(|| sorted.next_record()).try_for_each(|(_, record)| visit(record));
        }
        let mut merged = self.into_merged()?;
        while let Some(record) = merged.next_record()? {
            visit(record)?;
        }
        Ok(())
    }

    /// The records of a sorter that has one partition.
    pub fn into_merged(mut self) -> Result<ReduceInput, Fault> {
        self.spill_all()?;
        ReduceInput::open(&self.task, self.runs.into_iter().flatten())
    }
}
