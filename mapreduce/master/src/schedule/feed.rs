//! Tells workers where map outputs lie. Places go out in shared batches, once to each worker that has reducers,
//! so the number of messages does not grow with M times R.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use chunkmill_mapreduce_protocol::output_locations::{MapOutputLocation, MapOutputLocations};
use chunkmill_mapreduce_state::ids::JobId;

use super::{Action, Shared, WorkerId};

/// The pause between batches, for each worker that is sent them.
const PAUSE_PER_READER: Duration = Duration::from_millis(5);
/// So many places do not wait for the pause to end.
const FULL_BATCH: usize = 4096;
/// Past batches are joined up to this size, so that a late reader gets few messages.
const VOLUME_BYTES: usize = 64 << 10;

pub(super) struct Feed {
    job: JobId,
    /// All that the readers have been sent.
    told: Vec<MapOutputLocations>,
    pending: Vec<MapOutputLocation>,
    readers: BTreeSet<WorkerId>,
    last_batch: Instant,
}

impl Feed {
    pub fn new(job: JobId, now: Instant) -> Self {
        Self { job, told: Vec::new(), pending: Vec::new(), readers: BTreeSet::new(), last_batch: now }
    }

    pub fn push(&mut self, location: MapOutputLocation) {
        self.pending.push(location);
    }

    pub fn flush_if_due(&mut self, shared: &mut Shared) {
        let pause = PAUSE_PER_READER * self.readers.len() as u32;
        if shared.now >= self.last_batch + pause || self.pending.len() >= FULL_BATCH {
            self.flush(shared);
        }
    }

    pub fn flush(&mut self, shared: &mut Shared) {
        for batch in std::mem::take(&mut self.pending).chunks(FULL_BATCH).map(MapOutputLocations::from) {
            self.last_batch = shared.now;
            shared.actions.extend(self.readers.iter().map(|&worker| self.tell(worker, &batch)));
            match self.told.last_mut().filter(|last| last.encoded_bytes() < VOLUME_BYTES) {
                Some(last) => *last = last.followed_by(&batch),
                None => self.told.push(batch),
            }
        }
    }

    /// Brings a worker up to date, and keeps it so.
    pub fn subscribe(&mut self, shared: &mut Shared, worker: WorkerId) {
        if self.readers.insert(worker) {
            shared.actions.extend(self.told.iter().map(|locations| self.tell(worker, locations)));
        }
    }

    pub fn unsubscribe(&mut self, worker: WorkerId) {
        self.readers.remove(&worker);
    }

    fn tell(&self, worker: WorkerId, locations: &MapOutputLocations) -> Action {
        Action::OutputLocations { worker, job: self.job, locations: locations.clone() }
    }
}
