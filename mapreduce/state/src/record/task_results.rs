//! The committed attempt of each of a job's tasks, and the sums over them. A new leader resumes the job from here, and
//! each task is counted here exactly once.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use chunkmill_state::{Digest, DigestHasher};
use serde::{Deserialize, Serialize};

use super::committed_attempts::{CommittedAttempt, CommittedAttempts, LocalityLevel};
use crate::ids::{MapOutputsDigest, TaskId, TaskKind};
use crate::json_encoded::JsonEncoded;
use crate::{AttemptSuccess, Attempts, Counters, Locality, Skew, Skipped, TaskOutput, Totals};

/// The most skipped records that a report lists. The job's output holds all of them.
const MAX_LISTED: usize = 10_000;

/// Commits one attempt: its result is the one that counts for the task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AttemptCommit {
    pub task: TaskId,
    pub node: String,
    pub locality: LocalityLevel,
    pub success: AttemptSuccess,
}

/// The committed attempts of one job, and running sums over them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TaskResults {
    pub(crate) committed: CommittedAttempts,
    pub(crate) skipped: BTreeMap<TaskId, JsonEncoded<Vec<Skipped>>>,
    pub(crate) counter_indexes: BTreeMap<(String, String), u32>,
    pub(crate) counter_totals: Vec<i64>,
    pub(crate) maps_hash: MapOutputsDigest,
    pub(crate) counts: ResultCounts,
    pub attempts: Attempts,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ResultCounts {
    plans: u32,
    reused: u32,
    locality: Locality,
    skipped_records: u64,
    skipped_files: u64,
}

impl Digest for TaskResults {
    fn feed(&self, hasher: &mut DigestHasher) {
        hasher.add(&(&self.counts, self.maps_hash, &self.counter_totals, self.attempts));
    }
}

impl TaskResults {
    pub fn committed_attempt(&self, task: TaskId) -> Option<&CommittedAttempt> {
        self.committed.get(task)
    }

    pub fn committed_attempts(&self, kind: TaskKind) -> impl Iterator<Item = (u32, &CommittedAttempt)> {
        self.committed.of_kind(kind)
    }

    /// The counters of one committed attempt.
    pub fn counters_of(&self, committed: &CommittedAttempt) -> Counters {
        let (values, mut counters) = (BTreeMap::from_iter(committed.counters.iter().copied()), Counters::new());
        for ((group, name), index) in &self.counter_indexes {
            if let Some(&value) = values.get(index) {
                counters.entry(group.clone()).or_default().insert(name.clone(), value);
            }
        }
        counters
    }

    /// Whether the task's committed attempt left out a record or a file.
    pub fn has_skipped(&self, task: TaskId) -> bool {
        self.skipped.contains_key(&task)
    }

    /// Commits an attempt, in place of any earlier one of its task.
    pub fn record(&mut self, commit: AttemptCommit, reused: bool) {
        let AttemptCommit { task, node, locality, success } = commit;
        self.remove(task);
        let counters = self.intern(success.counters);
        let (serial, output, files, parts) = (success.attempt.serial, success.output, success.files, success.parts);
        let committed = CommittedAttempt { serial, node, output, files, parts, locality, reused, counters };
        self.count(task, &committed, &success.skipped, 1);
        if !success.skipped.is_empty() {
            self.skipped.insert(task, success.skipped);
        }
        self.committed.insert(task, committed);
    }

    /// Removes a task's committed attempt.
    pub fn remove(&mut self, task: TaskId) -> Option<CommittedAttempt> {
        let committed = self.committed.remove(task)?;
        let skipped = self.skipped.remove(&task);
        self.count(task, &committed, skipped.as_deref().map_or(&[], Vec::as_slice), -1);
        Some(committed)
    }

    fn intern(&mut self, counters: Counters) -> Vec<(u32, i64)> {
        let mut interned = Vec::with_capacity(counters.values().map(BTreeMap::len).sum());
        for (group, values) in counters {
            for (name, value) in values {
                let index = *self.counter_indexes.entry((group.clone(), name)).or_insert_with(|| {
                    self.counter_totals.push(0);
                    self.counter_totals.len() as u32 - 1
                });
                interned.push((index, value));
            }
        }
        interned
    }

    /// Adds a committed attempt to every sum, or subtracts it if the sign is -1.
    fn count(&mut self, task: TaskId, committed: &CommittedAttempt, skipped: &[Skipped], sign: i32) {
        let step = |count: &mut u32| *count = count.wrapping_add_signed(sign);
        if task.kind == TaskKind::Plan {
            return step(&mut self.counts.plans);
        }
        for &(index, value) in &committed.counters {
            let total = &mut self.counter_totals[index as usize];
            *total = total.wrapping_add(value.wrapping_mul(sign.into()));
        }
        for item in skipped {
            let ResultCounts { skipped_files, skipped_records, .. } = &mut self.counts;
            let count = if item.bad_file.is_some() { skipped_files } else { skipped_records };
            *count = count.wrapping_add_signed(sign.into());
        }
        if task.kind == TaskKind::Map {
            step(match committed.locality {
                LocalityLevel::Node => &mut self.counts.locality.node,
                LocalityLevel::Rack => &mut self.counts.locality.rack,
                LocalityLevel::Remote => &mut self.counts.locality.remote,
            });
        }
        if committed.reused {
            step(&mut self.counts.reused);
        }
        match committed.output {
            TaskOutput::MapOutput { name, .. } if sign > 0 => self.maps_hash.add(task.number, name.digest),
            TaskOutput::MapOutput { name, .. } => self.maps_hash.remove(task.number, name.digest),
            _ => {}
        }
    }

    pub fn plans_done(&self) -> u32 {
        self.counts.plans
    }

    pub fn maps_done(&self) -> u32 {
        let Locality { node, rack, remote } = self.counts.locality;
        node + rack + remote
    }

    /// The reduces that read exactly the maps' committed outputs, with their bytes and heavy keys.
    pub fn valid_reduces(&self) -> impl Iterator<Item = (u32, u64, &[(String, u64)])> {
        self.committed_attempts(TaskKind::Reduce).filter_map(|(number, committed)| match &committed.output {
            TaskOutput::Reduced { read, bytes, heavy_keys } if *read == self.maps_hash => {
                Some((number, *bytes, &heavy_keys[..]))
            }
            _ => None,
        })
    }

    pub fn is_complete(&self, maps: u32, reducers: u32) -> bool {
        self.maps_done() == maps && self.valid_reduces().count() == reducers as usize
    }

    pub fn skipped_records(&self) -> u64 {
        self.counts.skipped_records
    }

    pub fn skipped_files(&self) -> u64 {
        self.counts.skipped_files
    }

    pub fn counter_count(&self) -> usize {
        self.counter_totals.len()
    }

    /// The group and name of a counter whose sum over the committed attempts overflows. The stored totals wrap around.
    pub fn overflowed_counter(&self) -> Option<&(String, String)> {
        let mut sums = alloc::vec![0_i128; self.counter_totals.len()];
        for (_, committed) in self.committed_attempts(TaskKind::Map).chain(self.committed_attempts(TaskKind::Reduce)) {
            committed.counters.iter().for_each(|&(index, value)| sums[index as usize] += i128::from(value));
        }
        let overflows = |index: u32| i64::try_from(sums[index as usize]).is_err();
        self.counter_indexes.iter().find(|(_, index)| overflows(**index)).map(|(name, _)| name)
    }

    pub fn totals(&self) -> Totals {
        let mut counters = Counters::new();
        for ((group, name), &index) in &self.counter_indexes {
            counters.entry(group.clone()).or_default().insert(name.clone(), self.counter_totals[index as usize]);
        }
        let skipped = self.skipped.values().flat_map(|items| items.iter().cloned()).take(MAX_LISTED);
        Totals {
            maps_done: self.maps_done(),
            maps_reused: self.counts.reused,
            reduces_done: self.valid_reduces().count() as u32,
            attempts: self.attempts,
            locality: self.counts.locality,
            counters,
            skipped: JsonEncoded::new(skipped.collect()),
        }
    }

    pub fn skew(&self) -> Option<Skew> {
        let (partition, bytes, keys) = self.valid_reduces().min_by_key(|&(_, bytes, _)| core::cmp::Reverse(bytes))?;
        let total: u64 = self.valid_reduces().map(|(_, bytes, _)| bytes).sum();
        // After a combiner, every common key has one record for each map. Keys that all tie show no
        // skew, so they are left out.
        let all_tie = matches!(keys, [first, _, _, .., last] if first.1 == last.1);
        let keys = keys.iter().filter(|_| !all_tie).cloned().collect();
        Some(Skew { partition, bytes, mean_bytes: total / self.valid_reduces().count() as u64, keys })
    }
}
