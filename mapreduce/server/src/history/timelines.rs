//! Stores the jobs' timelines: those of running jobs in memory, the rest in sled. Like all history, they are
//! disposable.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use chunkmill_common::codec::Format;
use chunkmill_mapreduce_master::history::timeline::{JobTimeline, TimelineEvent};
use chunkmill_mapreduce_state::ids::JobId;

use super::database::{HistoryStore, HistoryTrees};
use super::{job_of, prefix};

const FORMAT: Format = Format::new("job timeline", *b"CMjc", 1);

pub struct TimelineStore {
    open: Mutex<HashMap<JobId, JobTimeline>>,
    stored: Arc<HistoryStore>,
}

impl TimelineStore {
    pub fn new(stored: Arc<HistoryStore>) -> Self {
        Self { open: Mutex::default(), stored }
    }

    pub fn note(&self, job: JobId, now_ms: u64, event: TimelineEvent) {
        let mut open = self.open();
        match (event, open.get_mut(&job)) {
            (TimelineEvent::Began { resumed, .. }, None) => {
                let earlier = resumed.then(|| self.load(job)).flatten();
                open.entry(job).or_insert(earlier.unwrap_or_default()).note(now_ms, event);
            }
            (TimelineEvent::Closed, _) => open.remove(&job).iter().for_each(|timeline| self.store(job, timeline)),
            (TimelineEvent::Began { .. }, Some(_)) | (_, None) => {}
            (_, Some(timeline)) => timeline.note(now_ms, event),
        }
    }

    pub fn as_of(&self, job: JobId, now_ms: u64) -> Option<JobTimeline> {
        let open = self.open().get(&job).cloned();
        Some(open.or_else(|| self.load(job))?.as_of(now_ms))
    }

    /// Stores those of the running jobs, when this master stops leading.
    pub fn store_running(&self) {
        self.open().drain().for_each(|(job, timeline)| self.store(job, &timeline));
    }

    pub fn prune(&self, is_known: impl Fn(JobId) -> bool) {
        self.stored.write(|HistoryTrees { timelines, .. }| {
            for key in timelines.iter().keys() {
                let key = key?;
                if !job_of(&key).is_some_and(&is_known) {
                    timelines.remove(key)?;
                }
            }
            Ok(())
        });
    }

    fn open(&self) -> MutexGuard<'_, HashMap<JobId, JobTimeline>> {
        self.open.lock().expect("not poisoned")
    }

    fn load(&self, job: JobId) -> Option<JobTimeline> {
        FORMAT.decode(&self.stored.read(|trees| trees.timelines.get(prefix(job, None)))??).ok()
    }

    fn store(&self, job: JobId, timeline: &JobTimeline) {
        self.stored.write(|trees| trees.timelines.insert(prefix(job, None), FORMAT.encode(timeline)));
    }
}
