//! One run of a task process in a fresh folder. An attempt makes several runs if it searches for bad input.

use std::sync::Arc;

use chunkmill_mapreduce_protocol::failure::Failure;
use chunkmill_task::protocol::{Outcome, Selection, SkippedRecord, TaskSpec};
use tokio::runtime::Handle;

use super::run_result::{RunError, RunResult};
use super::setup;
use super::task_server::TaskServer;
use crate::context::AttemptContext;
use crate::disk_reserve::no_space;
use crate::shuffle::ShuffledInput;

pub fn run_once(
    attempt: &AttemptContext,
    number: u32,
    reduce_input: Option<&ShuffledInput>,
    selection: Selection,
) -> Result<RunResult, Failure> {
    run_task(attempt, reduce_input, setup::task(attempt, number, reduce_input, selection))
}

pub fn run_task(
    attempt: &AttemptContext,
    reduce_input: Option<&ShuffledInput>,
    task: TaskSpec,
) -> Result<RunResult, Failure> {
    let log = if task.selection.trial.is_some() { Arc::default() } else { attempt.control.log.clone() };
    let reserve = &attempt.worker.reserve;
    let launch = reserve
        .admit(0, 0)
        .and_then(|()| setup::prepare_folder(attempt, task.attempt))
        .map_err(|error| Failure::io("cannot make the task's folder", &error))?;
    let mut run = TaskServer::new(attempt, reduce_input).run(&launch, task, log)?;
    // Code that fails because the disk is full must not get a good record or file skipped.
    let skips_file = |outcome: &Outcome| outcome.skipped.iter().any(|it| matches!(it, SkippedRecord::File { .. }));
    if run.outcome.as_ref().map_or_else(RunError::may_be_user_code, skips_file) && reserve.is_exhausted() {
        run.outcome = Err(no_space("it failed for lack of disk space").into());
    }
    if run.outcome.is_err() && !run.files.is_empty() {
        Handle::current().block_on(attempt.worker.storage.discard(&attempt.description, attempt.id));
    }
    Ok(run)
}
