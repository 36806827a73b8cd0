//! Limits how much of what a job's tasks print is kept.

use chunkmill_mapreduce_protocol::link::AttemptOutcome;
use chunkmill_mapreduce_protocol::report::AttemptLog;

/// Past this, only the text of a job's failed attempts is kept.
const TEXT_BUDGET_PER_JOB: usize = 32 << 20;

/// The log as it is kept, given the bytes that its job has printed so far.
pub fn within_budget(spent: &mut usize, outcome: &AttemptOutcome, log: &AttemptLog) -> AttemptLog {
    *spent += log.text.len();
    let mut log = log.clone();
    if *spent > TEXT_BUDGET_PER_JOB && !log.text.is_empty() && !matches!(outcome, AttemptOutcome::Failed(_)) {
        log.text = "(not kept: this job's tasks have printed too much)\n".to_owned();
    }
    log
}
