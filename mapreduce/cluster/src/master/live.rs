//! Adds what running attempts have counted so far to a job's report.

use std::collections::HashSet;

use super::record::JobRecord;
use crate::ids::Kind;
use crate::link::Progress;
use crate::report::{Attempts, JobReport};

/// A task counts once: by its winner if it has one, else by its oldest attempt.
pub fn report(record: &JobRecord, now_ms: u64, attempts: Option<Attempts>, running: &[&Progress]) -> JobReport {
    let mut report = record.report(now_ms);
    if record.ending.is_some() {
        return report;
    }
    report.attempts = attempts.unwrap_or(report.attempts);
    let mut seen = HashSet::new();
    for progress in running {
        let task = progress.attempt.task;
        if task.kind == Kind::Plan || record.ledger.winner(task).is_some() || !seen.insert(task) {
            continue;
        }
        for (group, values) in &progress.counters {
            for (name, &value) in values {
                let total = report.counters.entry(group.clone()).or_default().entry(name.clone()).or_default();
                *total = total.wrapping_add(value);
            }
        }
    }
    report
}
