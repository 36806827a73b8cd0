//! The job history: every attempt, with the end of what it printed. It is kept in sled and is disposable. It is neither
//! replicated nor safe from a power cut, and a fault in it never stops a job.

mod database;
mod timelines;

use std::collections::HashMap;
use std::ops::Bound;
use std::path::Path;
use std::sync::{Arc, Mutex};

use chunkmill_mapreduce_master::history::log_budget::within_budget;
use chunkmill_mapreduce_protocol::link::AttemptOutcome;
use chunkmill_mapreduce_protocol::report::AttemptLog;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId, TaskId};
use serde::{Deserialize, Serialize};

use self::database::{HistoryStore, HistoryTrees};
use self::timelines::TimelineStore;

const PAGE_BYTES: usize = 2 << 20;

/// Selects the attempts of some consecutive tasks. The details of failures are given only for a single task.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct AttemptRange {
    pub first: TaskId,
    pub tasks: u32,
    /// How much to give of the end of what each printed.
    pub text_bytes: usize,
}

impl AttemptRange {
    pub fn covers(self, task: TaskId) -> bool {
        task.kind == self.first.kind && task.number.checked_sub(self.first.number).is_some_and(|n| n < self.tasks)
    }
}

pub struct JobHistory {
    pub timelines: TimelineStore,
    store: Arc<HistoryStore>,
    text_bytes: Mutex<HashMap<JobId, usize>>,
}

impl JobHistory {
    /// Opens the history. A database that does not open is started afresh.
    pub fn open(folder: &Path) -> Self {
        let store = Arc::new(HistoryStore::open(folder));
        Self { timelines: TimelineStore::new(store.clone()), store, text_bytes: Mutex::default() }
    }

    pub fn record(&self, attempt: AttemptId, outcome: &AttemptOutcome, log: &AttemptLog) {
        let log =
            within_budget(self.text_bytes.lock().expect("not poisoned").entry(attempt.job).or_default(), outcome, log);
        let key = [
            &prefix(attempt.job, Some(attempt.task))[..],
            &log.started_ms.to_be_bytes(),
            &attempt.serial.to_be_bytes(),
        ];
        let value = serde_json::to_vec(&log).expect("plain fields make JSON");
        self.store.write(|trees| trees.attempts.insert(key.concat(), value));
    }

    /// Attempts in the order of their tasks, and the cursor for more.
    pub fn page(&self, job: JobId, task: Option<TaskId>, after: Option<Vec<u8>>) -> (Vec<AttemptLog>, Option<Vec<u8>>) {
        let prefix = prefix(job, task);
        let start = after.map_or(Bound::Included(prefix.clone()), Bound::Excluded);
        let read = |trees: &HistoryTrees| {
            let (mut logs, mut bytes) = (Vec::new(), 0);
            let entries = trees.attempts.range((start, Bound::Unbounded)).map_while(Result::ok);
            for (key, value) in entries.take_while(|(key, _)| key.starts_with(&prefix)) {
                logs.extend(serde_json::from_slice(&value).ok());
                bytes += value.len();
                if bytes > PAGE_BYTES {
                    return Ok((logs, Some(key.to_vec())));
                }
            }
            Ok((logs, None))
        };
        self.store.read(read).unwrap_or_default()
    }

    /// It stops early rather than outgrow a page. A single task's latest attempts come first, since they say most.
    pub fn attempts_in(&self, job: JobId, range: AttemptRange) -> Vec<AttemptLog> {
        let end = TaskId { number: range.first.number.saturating_add(range.tasks), ..range.first };
        let keys = prefix(job, Some(range.first))..prefix(job, Some(end));
        let read = |trees: &HistoryTrees| {
            let (mut logs, mut bytes) = (Vec::new(), 0);
            let mut values = trees.attempts.range(keys).values();
            while let Some(Ok(value)) = if range.tasks == 1 { values.next_back() } else { values.next() } {
                let Ok(mut log) = serde_json::from_slice::<AttemptLog>(&value) else { continue };
                let cut = log.text.ceil_char_boundary(log.text.len().saturating_sub(range.text_bytes));
                log.text = log.text.split_off(cut);
                if range.tasks > 1 {
                    (log.error, log.failed_input) = (None, None);
                }
                logs.push(log);
                bytes += value.len().saturating_sub(cut).min(range.text_bytes.saturating_add(1 << 10));
                if bytes > PAGE_BYTES {
                    break;
                }
            }
            Ok(logs)
        };
        self.store.read(read).unwrap_or_default()
    }

    pub fn close(&self) {
        self.timelines.store_running();
        self.store.write(|trees| trees.attempts.flush());
    }

    /// Drops the attempts of every job that the job table has forgotten.
    pub fn prune(&self, is_known: impl Fn(JobId) -> bool) {
        self.text_bytes.lock().expect("not poisoned").retain(|&job, _| is_known(job));
        self.timelines.prune(&is_known);
        self.store.write(|HistoryTrees { attempts, .. }| {
            let mut from = Vec::new();
            while let Some((key, _)) = attempts.get_gt(&from)? {
                let Some(job) = job_of(&key) else { break };
                if !is_known(job) {
                    attempts
                        .scan_prefix(prefix(job, None))
                        .keys()
                        .try_for_each(|key| attempts.remove(key?).map(drop))?;
                }
                from = [prefix(job, None), vec![u8::MAX]].concat();
            }
            Ok(())
        });
    }
}

pub(super) fn prefix(job: JobId, task: Option<TaskId>) -> Vec<u8> {
    let task = task.map(|task| [&[task.kind as u8][..], &task.number.to_be_bytes()].concat()).unwrap_or_default();
    [&job.number.to_be_bytes()[..], &job.era.to_be_bytes(), &task].concat()
}

pub(super) fn job_of(key: &[u8]) -> Option<JobId> {
    let (number, rest) = key.split_first_chunk()?;
    Some(JobId { number: u64::from_be_bytes(*number), era: u32::from_be_bytes(*rest.first_chunk()?) })
}
