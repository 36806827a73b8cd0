//! Attempts' results as version 1 logged and stored them. It had no side files, so every file is a part file.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use serde::Deserialize;

use crate::ids::{AttemptId, MapOutputsDigest, TaskId};
use crate::json_encoded::JsonEncoded;
use crate::record::ResultCounts;
use crate::{
    AttemptCommit, AttemptSuccess, Attempts, CommittedAttempt, Counters, LocalityLevel, Skipped, TaskOutput,
    TaskResults,
};

#[derive(Deserialize)]
pub struct LoggedCommit {
    task: TaskId,
    node: String,
    locality: LocalityLevel,
    attempt: AttemptId,
    output: TaskOutput,
    counters: Counters,
    skipped: JsonEncoded<Vec<Skipped>>,
    files: Vec<String>,
}

#[derive(Deserialize)]
pub struct StoredResults {
    committed: BTreeMap<TaskId, StoredAttempt>,
    skipped: BTreeMap<TaskId, JsonEncoded<Vec<Skipped>>>,
    counter_indexes: BTreeMap<(String, String), u32>,
    counter_totals: Vec<i64>,
    maps_hash: MapOutputsDigest,
    counts: ResultCounts,
    attempts: AttemptCounts,
}

#[derive(Clone, Copy, Deserialize)]
pub struct AttemptCounts {
    failed: u32,
    lost: u32,
    backup: u32,
}

#[derive(Deserialize)]
struct StoredAttempt {
    serial: u64,
    node: String,
    output: TaskOutput,
    files: Vec<String>,
    locality: LocalityLevel,
    reused: bool,
    counters: Vec<(u32, i64)>,
}

impl LoggedCommit {
    pub fn migrate(self) -> AttemptCommit {
        let Self { task, node, locality, attempt, output, counters, skipped, files } = self;
        let parts = files.len() as u32;
        let success =
            AttemptSuccess { attempt, output, counters, skipped, files, parts, columns: None, staged: Vec::new() };
        AttemptCommit { task, node, locality, success }
    }
}

impl StoredResults {
    pub fn migrate(self) -> TaskResults {
        let Self { committed, skipped, counter_indexes, counter_totals, maps_hash, counts, attempts } = self;
        let committed = BTreeMap::from_iter(committed.into_iter().map(|(task, it)| (task, it.migrate()))).into();
        TaskResults {
            committed,
            skipped,
            counter_indexes,
            counter_totals,
            maps_hash,
            counts,
            attempts: attempts.migrate(),
        }
    }
}

impl AttemptCounts {
    pub fn migrate(self) -> Attempts {
        let Self { failed, lost, backup } = self;
        Attempts { failed, lost, backup, preempted: 0 }
    }
}

impl StoredAttempt {
    fn migrate(self) -> CommittedAttempt {
        let Self { serial, node, output, files, locality, reused, counters } = self;
        CommittedAttempt { serial, node, output, parts: files.len() as u32, files, locality, reused, counters }
    }
}
