//! Runs an attempt's task, and runs it again without the bad files and bad records that the job may skip.

use chunkmill_mapreduce_state::SkippedExt;
use std::time::{Duration, Instant};

use chunkmill_mapreduce_protocol::failure::Failure;
use chunkmill_mapreduce_protocol::link::{AttemptOutcome, TaskInput};
use chunkmill_mapreduce_state::Skipped;
use chunkmill_task::protocol::{Fault, Outcome, Phase, Position, Product, RecordPreview, Selection, Work};

use super::bad_record_search::{BadRecordSearch, SearchStep};
use super::run_result::{RunError, RunResult};
use super::task_run::{run_once, run_task};
use super::{diagnosis, failed_input, setup, success};
use crate::context::AttemptContext;
use crate::shuffle::ShuffledInput;

/// How long to search for a script's bad record when none may be skipped, so that the search serves only the error
/// message.
const REPORT_SEARCH_TIME: Duration = Duration::from_secs(5);
/// The search of a script that hangs may take this many task timeouts, since each halving can cost one. So it is made
/// only if the timeout is at most [`REPORT_SEARCH_TIME`].
const REPORT_SEARCH_TIMEOUTS: u32 = 24;
/// Added to the attempt number that a rerun is told, so that it differs from the number of a backup attempt.
const RERUN_NUMBER_OFFSET: u32 = 1000;

/// Blocks until the attempt has an outcome.
pub fn execute(attempt: &AttemptContext, reduce_input: Option<&ShuffledInput>) -> Result<AttemptOutcome, Failure> {
    let mut bad_files: Vec<(u32, Skipped)> = Vec::new();
    loop {
        let mut skip_file_splits: Vec<_> = bad_files.iter().map(|(file_split, _)| *file_split).collect();
        skip_file_splits.sort_unstable();
        let (run, over_budget) = attempt.job.checking_shipped_files(&attempt.description, || {
            run_skipping_records(attempt, reduce_input, skip_file_splits.clone())
        })?;
        let error = match run.outcome {
            Ok(outcome) => {
                let left_out = bad_files.into_iter().map(|(_, file)| file).collect();
                return success::finish(attempt, reduce_input, outcome, run.used_number, run.files, left_out);
            }
            Err(RunError::Killed) => return Ok(AttemptOutcome::Killed),
            Err(error) => error,
        };
        let bad_file = skippable_file(attempt, &error, bad_files.len())
            .or_else(|| file_of_ended_command(attempt, &error, &run.position, bad_files.len()));
        match (bad_file, &attempt.task_input) {
            // With no split points the file goes whole to one map, which then skips it.
            (Some(_), TaskInput::Scan { .. }) => {
                let uncut =
                    Outcome { product: Product::Cuts(Vec::new()), counters: Default::default(), skipped: Vec::new() };
                return success::finish(attempt, None, uncut, false, Vec::new(), Vec::new());
            }
            (Some(file), _) => bad_files.push(file),
            (None, _) => {
                let is_final = over_budget || attempt.is_last();
                let preview = (is_final && error.may_be_user_code())
                    .then(|| preview_record(attempt, &run.position, over_budget, skip_file_splits))
                    .flatten();
                let input = failed_input::find(attempt, &error, &run.position, over_budget, preview.as_ref());
                attempt.control.failed_input.get_or_init(|| input);
                return Err(diagnosis::explain(attempt, reduce_input, error, &run.position, over_budget, preview));
            }
        }
    }
}

/// The file that made a run fail, if the job may skip it as well as the `skipped` before it.
fn skippable_file(attempt: &AttemptContext, error: &RunError, skipped: usize) -> Option<(u32, Skipped)> {
    let RunError::Fault(
        fault @ (Fault::BadFile { file_split, message } | Fault::BadUnsplitFile { file_split, message }),
    ) = error
    else {
        return None;
    };
    let input = &attempt.inputs().get(*file_split as usize)?.piece;
    // A sample only guides the partitioning, so it can do without a file of which it reads just a part.
    let whole = diagnosis::stands_for_whole_file(input, matches!(fault, Fault::BadUnsplitFile { .. }))
        || matches!(attempt.task_input, TaskInput::Sample { .. });
    let file = Skipped::new(input.path.clone(), 0, None, Some(message.clone()));
    let allowed =
        (skipped as u64) < attempt.description.spec.options.skip_bad_files && skipped < attempt.inputs().len();
    (whole && allowed).then_some((*file_split, file))
}

/// The file on which the command of `--each-file` hung or outgrew its memory, if the job may skip it as well as the
/// `skipped` before it. The task itself skips a file on which the command merely fails.
fn file_of_ended_command(
    attempt: &AttemptContext,
    error: &RunError,
    position: &Position,
    skipped: usize,
) -> Option<(u32, Skipped)> {
    let cause = match error {
        RunError::TimedOut(_) => "the command ran past --task-timeout",
        RunError::OverMemoryLimit { .. } => "the command used more than --memory",
        RunError::OverSharedLimit(overrun) if overrun.is_own_fault() => overrun.what_a_command_did(),
        _ => return None,
    };
    let options = &attempt.description.spec.options;
    let allowed = (skipped as u64) < options.skip_bad_files && skipped < attempt.inputs().len();
    let path = attempt.inputs().get(position.file_split as usize)?.piece.path.clone();
    (options.each_file.is_some() && position.phase == Phase::Script && allowed)
        .then(|| (position.file_split, Skipped::new(path, 0, None, Some(cause.to_owned()))))
}

/// Runs the task until the real run succeeds or cannot. Also returns whether it ended on a record that is proven bad
/// and may not be skipped.
fn run_skipping_records(
    attempt: &AttemptContext,
    reduce_input: Option<&ShuffledInput>,
    skip_file_splits: Vec<u32>,
) -> Result<(RunResult, bool), Failure> {
    let options = &attempt.description.spec.options;
    let started = Instant::now();
    let careful = options.skip_bad_records > 0 || attempt.control.number > 0 || options.effective_max_attempts() == 1;
    let selection = Selection { careful, skip_file_splits: skip_file_splits.clone(), ..Selection::default() };
    let mut run = run_once(attempt, attempt.control.number, reduce_input, selection)?;

    let skipping = attempt.may_skip(&run.position);
    let report_time = match &run.outcome {
        Err(RunError::Fault(_) | RunError::OverMemoryLimit { .. }) => {
            Some(REPORT_SEARCH_TIME.max(started.elapsed() * 4))
        }
        Err(RunError::TimedOut(limit)) if *limit <= REPORT_SEARCH_TIME => Some(*limit * REPORT_SEARCH_TIMEOUTS),
        _ => None,
    };
    let reporting = attempt.is_last() && run.position.phase == Phase::Script && report_time.is_some();
    let searchable = matches!(attempt.task_input, TaskInput::Map { .. } | TaskInput::Sample { .. })
        || matches!(run.position.phase, Phase::Record | Phase::Script);
    // Under `--each-file` the position names the file already.
    if options.each_file.is_some() || !(searchable && (skipping || reporting)) {
        return Ok((run, false));
    }
    let deadline = report_time.filter(|_| !skipping).map(|time| Instant::now() + time);
    // Code that fails only in its first attempt would fail in every rerun that had the same number, and so lose a good
    // record.
    let number = attempt.control.number + if skipping { RERUN_NUMBER_OFFSET } else { 0 };
    let (mut search, mut first_failure) =
        (BadRecordSearch::new(if skipping { options.skip_bad_records } else { 0 }), None);
    loop {
        let next = match &run.outcome {
            Ok(_) => search.on_success(),
            Err(RunError::OverSharedLimit(overrun)) if !overrun.is_own_fault() => return Ok((run, false)),
            Err(error) if error.may_be_user_code() => search.on_failure(&run.position),
            Err(_) => return Ok((run, false)),
        };
        let selection = Selection { skip_file_splits: skip_file_splits.clone(), ..search.selection() };
        // A search for the error message makes only trial runs, so it never gives the task another chance.
        let must_stop = deadline.is_some_and(|deadline| Instant::now() > deadline || selection.trial.is_none());
        match next {
            SearchStep::Done | SearchStep::OverBudget => return Ok((run, next == SearchStep::OverBudget)),
            SearchStep::RunAgain if !must_stop => {}
            SearchStep::RunAgain | SearchStep::NoBadRecord => return Ok((first_failure.unwrap_or(run), false)),
        }
        let previous = std::mem::replace(&mut run, run_once(attempt, number, reduce_input, selection)?);
        first_failure.get_or_insert(previous);
    }
}

/// Fetches the record on which a map failed. The job's program does that, since it alone knows how its files are read.
fn preview_record(
    attempt: &AttemptContext,
    position: &Position,
    proven: bool,
    skip_file_splits: Vec<u32>,
) -> Option<RecordPreview> {
    let record = match position.phase {
        Phase::Record => position.record,
        Phase::Script if proven => position.record.checked_sub(1)?,
        _ => return None,
    };
    let selection = Selection { careful: true, trial: Some(record..record + 1), skip: Vec::new(), skip_file_splits };
    let mut task = setup::task(attempt, attempt.control.number, None, selection);
    task.work = match task.work {
        Work::Map(map) => Work::RecordPreview { file_splits: map.file_splits, is_sample: false },
        Work::Sample { file_splits } => Work::RecordPreview { file_splits, is_sample: true },
        _ => return None,
    };
    let Product::RecordPreview(preview) = run_task(attempt, None, task).ok()?.outcome.ok()?.product else {
        return None;
    };
    Some(preview)
}
