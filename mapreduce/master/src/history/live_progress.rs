//! The progress that running attempts report on heartbeats, which is added to a running job's report.

use std::collections::BTreeMap;

use chunkmill_mapreduce_protocol::link::AttemptProgress;
use chunkmill_mapreduce_protocol::report::{AttemptLog, JobReport};
use chunkmill_mapreduce_state::JobRecord;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId, TaskId, TaskKind};
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;

/// The latest progress report of each running attempt.
#[derive(Default)]
pub struct LiveProgress(BTreeMap<AttemptId, AttemptProgress>);

impl LiveProgress {
    pub fn note(&mut self, progress: AttemptProgress) {
        self.0.insert(progress.attempt, progress);
    }

    pub fn forget(&mut self, attempt: AttemptId) {
        self.0.remove(&attempt);
    }

    pub fn logs(&self, job: JobId) -> Vec<JsonEncoded<AttemptLog>> {
        self.of(job).map(|progress| progress.log.clone()).collect()
    }

    /// Adds the running attempts' counters to a report. A task counts once: by its committed attempt if it has one,
    /// else by its oldest running attempt.
    pub fn count_into(&self, report: &mut JobReport, record: &JobRecord) {
        let (mut totals, mut previous) = (BTreeMap::<&str, BTreeMap<&str, i64>>::new(), None);
        for AttemptProgress { attempt: AttemptId { task, .. }, counters, .. } in self.of(record.id) {
            if previous.replace(task) == Some(task)
                || task.kind == TaskKind::Plan
                || record.results.committed_attempt(*task).is_some()
            {
                continue;
            }
            for (group, values) in counters {
                let totals = totals.entry(group).or_default();
                values.iter().for_each(|(name, &value)| add(totals.entry(name).or_default(), value));
            }
        }
        for (group, values) in totals {
            let shown = report.counters.entry(group.to_owned()).or_default();
            values.into_iter().for_each(|(name, value)| add(shown.entry(name.to_owned()).or_default(), value));
        }
    }

    /// By task, and then by age.
    fn of(&self, job: JobId) -> impl Iterator<Item = &AttemptProgress> {
        let first = AttemptId { job, task: TaskId { kind: TaskKind::Plan, number: 0 }, serial: 0 };
        self.0.range(first..).map(|(_, progress)| progress).take_while(move |progress| progress.attempt.job == job)
    }
}

/// A sum that does not fit fails the job at its end.
fn add(total: &mut i64, value: i64) {
    *total = total.saturating_add(value);
}
