//! Tells workers where map outputs lie. Places go out in shared batches, once to each worker that has reducers,
//! so the number of messages does not grow with M times R.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Action, Shared, WorkerId};
use crate::ids::JobId;
use crate::link::OutputPlace;

/// The pause between batches, for each worker that is sent them.
const PAUSE_PER_READER: Duration = Duration::from_millis(5);
const MOST_PLACES_PER_BATCH: usize = 50_000;

pub(super) struct Feed {
    job: JobId,
    batches: Vec<Arc<[OutputPlace]>>,
    pending: Vec<OutputPlace>,
    /// How many batches each has been sent.
    readers: BTreeMap<WorkerId, usize>,
    last_batch: Instant,
}

impl Feed {
    pub fn new(job: JobId, now: Instant) -> Self {
        Self { job, batches: Vec::new(), pending: Vec::new(), readers: BTreeMap::new(), last_batch: now }
    }

    pub fn push(&mut self, place: OutputPlace) {
        self.pending.push(place);
    }

    pub fn flush_if_due(&mut self, shared: &mut Shared) {
        if shared.now >= self.last_batch + PAUSE_PER_READER * self.readers.len() as u32 {
            self.flush(shared);
        }
    }

    pub fn flush(&mut self, shared: &mut Shared) {
        if self.pending.is_empty() {
            return;
        }
        self.last_batch = shared.now;
        self.batches.extend(self.pending.chunks(MOST_PLACES_PER_BATCH).map(Arc::from));
        self.pending.clear();
        for worker in self.readers.keys().copied().collect::<Vec<_>>() {
            self.subscribe(shared, worker);
        }
    }

    /// Brings a worker up to date, and keeps it so.
    pub fn subscribe(&mut self, shared: &mut Shared, worker: WorkerId) {
        let sent = self.readers.insert(worker, self.batches.len()).unwrap_or(0);
        let send = |places: &Arc<[OutputPlace]>| Action::Places { worker, job: self.job, places: places.clone() };
        shared.actions.extend(self.batches[sent..].iter().map(send));
    }

    pub fn unsubscribe(&mut self, worker: WorkerId) {
        self.readers.remove(&worker);
    }
}
