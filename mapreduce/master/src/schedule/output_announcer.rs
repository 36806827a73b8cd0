//! Tells workers where map outputs are. Locations go out in shared batches, once to each worker that has reducers, so
//! the number of messages does not grow with M times R.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use chunkmill_mapreduce_protocol::output_locations::{MapOutputLocation, MapOutputLocations};
use chunkmill_mapreduce_state::ids::JobId;

use super::{SchedulerAction, SchedulerContext, WorkerId};

/// The pause between batches, for each worker that is sent them.
const PAUSE_PER_READER: Duration = Duration::from_millis(5);
/// A batch of this many locations is sent without waiting for the pause to end.
const FULL_BATCH: usize = 4096;
/// Past batches are joined up to this size, so that a late reader gets few messages.
const JOINED_BATCH_BYTES: usize = 64 << 10;

pub(super) struct OutputAnnouncer {
    job: JobId,
    /// All that the readers have been sent.
    sent: Vec<MapOutputLocations>,
    pending: Vec<MapOutputLocation>,
    readers: BTreeSet<WorkerId>,
    last_batch: Instant,
}

impl OutputAnnouncer {
    pub fn new(job: JobId, now: Instant) -> Self {
        Self { job, sent: Vec::new(), pending: Vec::new(), readers: BTreeSet::new(), last_batch: now }
    }

    pub fn push(&mut self, location: MapOutputLocation) {
        self.pending.push(location);
    }

    pub fn flush_if_due(&mut self, context: &mut SchedulerContext) {
        let pause = PAUSE_PER_READER * self.readers.len() as u32;
        if context.now >= self.last_batch + pause || self.pending.len() >= FULL_BATCH {
            self.flush(context);
        }
    }

    pub fn flush(&mut self, context: &mut SchedulerContext) {
        for batch in std::mem::take(&mut self.pending).chunks(FULL_BATCH).map(MapOutputLocations::from) {
            self.last_batch = context.now;
            context.actions.extend(self.readers.iter().map(|&worker| self.send(worker, &batch)));
            match self.sent.last_mut().filter(|last| last.encoded_bytes() < JOINED_BATCH_BYTES) {
                Some(last) => *last = last.followed_by(&batch),
                None => self.sent.push(batch),
            }
        }
    }

    /// Brings a worker up to date, and keeps it so.
    pub fn subscribe(&mut self, context: &mut SchedulerContext, worker: WorkerId) {
        if self.readers.insert(worker) {
            context.actions.extend(self.sent.iter().map(|locations| self.send(worker, locations)));
        }
    }

    pub fn unsubscribe(&mut self, worker: WorkerId) {
        self.readers.remove(&worker);
    }

    fn send(&self, worker: WorkerId, locations: &MapOutputLocations) -> SchedulerAction {
        SchedulerAction::OutputLocations { worker, job: self.job, locations: locations.clone() }
    }
}
