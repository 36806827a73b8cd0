//! Keeps the chronicles: those of running jobs in memory, the rest in sled. Like all history, they can be spared.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use chunkmill_common::codec::Format;
use chunkmill_mapreduce_master::history::timeline::{Chronicle, Happening};
use chunkmill_mapreduce_state::ids::JobId;

use super::database::{HistoryStore, Trees};
use super::{job_of, prefix};

const FORMAT: Format = Format::new("job chronicle", *b"CMjc", 1);

pub struct Chronicles {
    open: Mutex<HashMap<JobId, Chronicle>>,
    stored: Arc<HistoryStore>,
}

impl Chronicles {
    pub fn new(stored: Arc<HistoryStore>) -> Self {
        Self { open: Mutex::default(), stored }
    }

    pub fn note(&self, job: JobId, now_ms: u64, happening: Happening) {
        let mut open = self.open();
        match (happening, open.get_mut(&job)) {
            (Happening::Began { resumed, .. }, None) => {
                let earlier = resumed.then(|| self.load(job)).flatten();
                open.entry(job).or_insert(earlier.unwrap_or_default()).note(now_ms, happening);
            }
            (Happening::Closed, _) => open.remove(&job).iter().for_each(|chronicle| self.store(job, chronicle)),
            (Happening::Began { .. }, Some(_)) | (_, None) => {}
            (_, Some(chronicle)) => chronicle.note(now_ms, happening),
        }
    }

    pub fn as_of(&self, job: JobId, now_ms: u64) -> Option<Chronicle> {
        let open = self.open().get(&job).cloned();
        Some(open.or_else(|| self.load(job))?.as_of(now_ms))
    }

    /// Stores those of the running jobs, when this master stops leading.
    pub fn set_aside(&self) {
        self.open().drain().for_each(|(job, chronicle)| self.store(job, &chronicle));
    }

    pub fn prune(&self, is_known: impl Fn(JobId) -> bool) {
        self.stored.write(|Trees { chronicles, .. }| {
            for key in chronicles.iter().keys() {
                let key = key?;
                if !job_of(&key).is_some_and(&is_known) {
                    chronicles.remove(key)?;
                }
            }
            Ok(())
        });
    }

    fn open(&self) -> MutexGuard<'_, HashMap<JobId, Chronicle>> {
        self.open.lock().expect("not poisoned")
    }

    fn load(&self, job: JobId) -> Option<Chronicle> {
        FORMAT.decode(&self.stored.read(|trees| trees.chronicles.get(prefix(job, None)))??).ok()
    }

    fn store(&self, job: JobId, chronicle: &Chronicle) {
        self.stored.write(|trees| trees.chronicles.insert(prefix(job, None), FORMAT.encode(chronicle)));
    }
}
