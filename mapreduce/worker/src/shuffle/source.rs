//! Reads one partition of this worker's map outputs, for a reducer here or elsewhere. An output that is missing or
//! damaged is reported lost at once, since no retry would find it. Every method blocks.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use chunkmill_mapreduce_state::ids::MapOutputId;
use tokio::sync::Semaphore;

use super::block::BLOCK_BYTES;
use super::segment_checker::SegmentChecker;
use crate::context::{AttemptContext, WorkerContext};
use crate::map_outputs::{MapOutputStore, StoredSegment, is_output_damaged};
use crate::state::OpenJob;

/// Bounds the descriptors and the memory that merges take, however many jobs run.
static MERGING: Semaphore = Semaphore::const_new(4);

#[derive(Clone)]
pub struct SegmentSource {
    pub worker: Arc<WorkerContext>,
    /// Keeps the job's folders while they are read and merged.
    pub job: Arc<OpenJob>,
    pub outputs: Arc<MapOutputStore>,
    pub partition: u32,
}

impl SegmentSource {
    /// A reducer's partition, on its own worker.
    pub fn of(attempt: &AttemptContext) -> Self {
        let (worker, job, outputs) = (attempt.worker.clone(), attempt.job.clone(), attempt.outputs.clone());
        Self { worker, job, outputs, partition: attempt.id.task.number }
    }

    /// As [`Self::locate`], for a reducer's fetch. That may make a merge due, which then runs in the background.
    pub fn begin_fetch(&self, names: &[MapOutputId], maps_have_ended: bool) -> Vec<StoredSegment> {
        self.outputs.note_fetch(names);
        while let Ok(turn) = MERGING.try_acquire()
            && let Some(merge) = self.outputs.next_merge(maps_have_ended)
        {
            let source = self.clone();
            tokio::task::spawn_blocking(move || {
                let (_turn, mut next) = (turn, Some(merge));
                while let Some(merge) = next {
                    source.outputs.merge(merge).into_iter().for_each(|name| source.lose(name));
                    next = source.outputs.next_merge(maps_have_ended);
                }
            });
        }
        self.locate(names)
    }

    /// The segments that are found, in the order in which they are best read.
    pub fn locate(&self, names: &[MapOutputId]) -> Vec<StoredSegment> {
        let (found, lost) = self.outputs.locate(names, self.partition);
        lost.into_iter().for_each(|name| self.lose(name));
        found
    }

    pub fn lose(&self, name: MapOutputId) {
        self.outputs.remove(name);
        self.worker.report_lost_output(self.job.id, name);
    }

    /// Hands the segments on in full blocks, until `take` returns false or a file cannot be read. Neighbours in a file
    /// are read at once. Returns, for each segment that was read whole, whether it is intact.
    pub fn read(&self, segments: &[StoredSegment], mut take: impl FnMut(Vec<u8>) -> bool) -> Vec<bool> {
        let mut checker = SegmentChecker::new(segments.iter().map(|stored| stored.segment).collect());
        let (mut left, mut block) = (segments.iter().map(|stored| stored.segment.bytes).sum::<u64>(), Vec::new());
        let mut read_neighbours = |neighbours: &[StoredSegment]| {
            let start = neighbours[0].start;
            let mut range = start..start + neighbours.iter().map(|stored| stored.segment.bytes).sum::<u64>();
            if range.is_empty() {
                return Ok(true);
            }
            let file = File::open(&neighbours[0].file.path)?;
            while !range.is_empty() {
                if block.is_empty() {
                    block.reserve_exact(left.min(BLOCK_BYTES as u64) as usize);
                }
                let (filled, length) = (block.len(), (range.end - range.start).min((BLOCK_BYTES - block.len()) as u64));
                block.resize(filled + length as usize, 0);
                file.read_exact_at(&mut block[filled..], range.start).inspect_err(|_| block.truncate(filled))?;
                checker.update(&block[filled..]);
                (range.start, left) = (range.start + length, left - length);
                if (block.len() == BLOCK_BYTES || left == 0) && !take(std::mem::take(&mut block)) {
                    return Ok(false);
                }
            }
            io::Result::Ok(true)
        };
        let mut outcomes = segments.chunk_by(StoredSegment::is_followed_by).map(&mut read_neighbours);
        if let Some(Err(error)) = outcomes.find(|outcome| !matches!(outcome, Ok(true))) {
            let _last = block.is_empty() || take(block);
            if is_output_damaged(&error) {
                checker.verdicts.push(false);
            }
        }
        let damaged = segments.iter().zip(&checker.verdicts).filter(|(_, is_intact)| !**is_intact);
        damaged.for_each(|(stored, _)| self.lose(stored.name));
        checker.verdicts
    }
}
