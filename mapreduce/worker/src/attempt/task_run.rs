//! One run of a task, in a new process or in one that an earlier run has left. An attempt makes several runs if it
//! searches for bad input.

use std::ffi::OsString;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use chunkmill_mapreduce_protocol::failure::{Failure, FailureCause};
use chunkmill_task::protocol::{Outcome, Selection, SkippedRecord, TaskSpec};
use tokio::runtime::Handle;

use super::run_result::{RunError, RunResult};
use super::setup;
use super::task_server::TaskServer;
use crate::context::AttemptContext;
use crate::disk_reserve::{no_space, written_bytes};
use crate::process::{self, Console, OutputTail, TaskProcess};
use crate::process_folder::{MAP_OUTPUT, ProcessFolder, cut_off_writers};
use crate::scratch::remove_tree;
use crate::shuffle::ShuffledInput;
use crate::state::JobProcess;
use crate::warm_processes;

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
    mut task: TaskSpec,
) -> Result<RunResult, Failure> {
    let log = if task.selection.trial.is_some() { Arc::default() } else { attempt.control.log.clone() };
    let reserve = &attempt.worker.reserve;
    reserve.admit(0, 0).and_then(|()| remove_tree(&setup::results_folder(attempt))).map_err(no_folder)?;
    let env = setup::environment(attempt, task.attempt);
    let mut process = match reuse_process(attempt, &env, &log) {
        Some(process) => process,
        None => start_process(attempt, env, log)?,
    };
    setup::place_in(&process.folder.path, &mut task);
    let (mut run, is_waiting) = TaskServer::new(attempt, reduce_input).run(&mut process, task)?;
    // Code that fails because the disk is full must not get a good record or file skipped.
    let skips_file = |outcome: &Outcome| outcome.skipped.iter().any(|it| matches!(it, SkippedRecord::File { .. }));
    if run.outcome.as_ref().map_or_else(RunError::may_be_user_code, skips_file) && reserve.is_exhausted() {
        run.outcome = Err(no_space("it failed for lack of disk space").into());
    }
    if run.outcome.is_ok()
        && let Err(error) = take_results(attempt, process, is_waiting)
    {
        run.outcome = Err(Failure::io("cannot take the task's output", &error).into());
    }
    if run.outcome.is_err() && !run.files.is_empty() {
        Handle::current().block_on(attempt.worker.storage.discard(&attempt.description, attempt.id));
    }
    Ok(run)
}

fn no_folder(error: io::Error) -> Failure {
    Failure::io("cannot make the task's folder", &error)
}

fn reuse_process(attempt: &AttemptContext, env: &[(OsString, OsString)], log: &Arc<OutputTail>) -> Option<JobProcess> {
    if !matches!(setup::console(attempt), Console::Captured) {
        return None;
    }
    let mut warm = warm_processes::take(attempt, env)?;
    warm.folder.set_links(&setup::links(attempt), &setup::results_folder(attempt).join("earlier")).ok()?;
    warm.process.print_to(log.clone());
    attempt.control.set_process(Some((warm.folder.path.to_owned(), written_bytes(&[warm.process.pid()]))));
    Some(warm)
}

fn start_process(
    attempt: &AttemptContext,
    env: Vec<(OsString, OsString)>,
    log: Arc<OutputTail>,
) -> Result<JobProcess, Failure> {
    warm_processes::free_gpus(attempt);
    warm_processes::free_memory(&attempt.worker);
    let gpus = attempt.gpus.lock_for_process();
    let folder = ProcessFolder::create(attempt.job.new_process_folder()).map_err(no_folder)?;
    folder.set_links(&setup::links(attempt), &setup::results_folder(attempt)).map_err(no_folder)?;
    let (limiter, demand) = (&attempt.worker.config.limiter, setup::demand(attempt));
    let no_cgroup = |error| Failure::machine(format!("cannot make the task's cgroup: {error}"));
    let limits = limiter.prepare(demand).map_err(no_cgroup)?;
    let launch = setup::launch(attempt, &folder.path, &env, limits.kernel.clone()).map_err(no_folder)?;
    attempt.control.set_process(Some((folder.path.to_owned(), 0)));
    let process = TaskProcess::spawn(&launch, log).map_err(|error| match &launch.console {
        Console::Under(command) => Failure::io(format_args!("cannot start {}", command.join(" ")), &error),
        _ => {
            let why = process::explain_spawn(&error, &launch.program);
            Failure::new(FailureCause::of_io(&error), format!("cannot run the job's program: {why}"))
        }
    })?;
    let watch = limiter.watch(limits, process.handle(), &folder.path, demand);
    let (has_greeted, last_memory_check, _job) = (false, Instant::now(), attempt.job.clone());
    Ok(JobProcess { process, gpus, watch, folder, env, has_greeted, last_memory_check, _job })
}

/// Takes what a run that succeeded has made, and keeps its process if that `is_waiting` for another.
fn take_results(attempt: &AttemptContext, process: JobProcess, is_waiting: bool) -> io::Result<()> {
    let results = setup::results_folder(attempt);
    process.folder.take_results(&results)?;
    attempt.control.set_process(None);
    if !is_waiting {
        return Ok(());
    }
    // The worker adds a footer to the output, which it later trusts.
    if attempt.worker.config.confiner.is_some() {
        cut_off_writers(&results.join(MAP_OUTPUT))?;
    }
    if process.folder.reset(&setup::links(attempt), &results).is_ok() {
        warm_processes::keep(attempt, process);
    }
    Ok(())
}
