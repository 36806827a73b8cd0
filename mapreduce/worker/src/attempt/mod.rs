//! One task attempt, from start to outcome: localises the job's files, shuffles if it is a reduce, and then runs the
//! task process, more than once if bad input is to be skipped.

mod bad_record_search;
mod diagnosis;
mod failed_input;
mod output_files;
mod run_result;
mod setup;
mod skipping;
mod success;
mod task_run;
mod task_server;

use chunkmill_mapreduce_protocol::failure::{Failure, FailureCause};
use chunkmill_mapreduce_protocol::link::{AttemptOutcome, AttemptPhase, TaskInput, WorkerUpdate};

use crate::context::AttemptContext;
use crate::gpus::GpuLease;
use crate::shuffle::{self, ShuffledInput};
use crate::{confinement, warm_processes};

pub async fn run(mut attempt: AttemptContext) -> AttemptOutcome {
    let preparing = async { Ok::<_, Failure>((prepare(&attempt).await?, lease_gpus(&attempt).await)) };
    let prepared = attempt.control.unless_killed(preparing).await;
    let work = move || {
        let outcome = match prepared {
            Some(Ok((reduce_input, gpus))) => {
                attempt.gpus = gpus;
                skipping::execute(&attempt, reduce_input.as_ref()).unwrap_or_else(AttemptOutcome::Failed)
            }
            Some(Err(failure)) => AttemptOutcome::Failed(failure),
            None => AttemptOutcome::Killed,
        };
        let outcome =
            if matches!(outcome, AttemptOutcome::Killed) { attempt.control.killed_outcome() } else { outcome };
        add_confinement_hint(&attempt, add_disk_hint(&attempt, outcome))
    };
    let panicked = |panic| AttemptOutcome::Failed(Failure::machine(format!("the worker failed: {panic}")));
    tokio::task::spawn_blocking(work).await.unwrap_or_else(panicked)
}

/// Does all that needs no slot. A reduce then waits until the leader grants it one.
async fn prepare(attempt: &AttemptContext) -> Result<Option<ShuffledInput>, Failure> {
    // The leader sends no such task, but the node does not rely on that.
    if !attempt.description.owner_is_admin
        && attempt.worker.config.confiner.as_ref().is_some_and(|it| it.refuses_users())
    {
        return Err(Failure::machine("this node cannot confine tasks, and so runs only administrators' jobs"));
    }
    let worker = &attempt.worker;
    attempt.job.localize_files(&worker.storage, &worker.reserve, &worker.packages, &attempt.description).await?;
    if !matches!(attempt.task_input, TaskInput::Reduce) {
        return Ok(None);
    }
    let reduce_input = shuffle::gather(attempt).await?;
    let ready = WorkerUpdate::Shuffled { attempt: attempt.id, bytes: reduce_input.bytes() };
    attempt.worker.notify_after(ready, || _ = attempt.control.phase.send_replace(AttemptPhase::Ready));
    drop(attempt.control.phase.subscribe().wait_for(|&phase| phase == AttemptPhase::Running).await);
    Ok(Some(reduce_input))
}

async fn lease_gpus(attempt: &AttemptContext) -> GpuLease {
    match attempt.description.spec.options.gpus.unwrap_or(0) {
        0 => attempt.worker.gpus.empty_lease(),
        count => attempt.worker.gpus.lease(count as usize, &warm_processes::gpus(attempt)).await,
    }
}

fn add_disk_hint(attempt: &AttemptContext, mut outcome: AttemptOutcome) -> AttemptOutcome {
    if let AttemptOutcome::Failed(Failure { cause: FailureCause::Space, message }) = &mut outcome {
        *message += &format!("\n{}", attempt.worker.reserve.describe());
    }
    outcome
}

/// Adds the hint only on a node, since it names a setting that only a node has.
fn add_confinement_hint(attempt: &AttemptContext, mut outcome: AttemptOutcome) -> AttemptOutcome {
    if let AttemptOutcome::Failed(Failure { cause: FailureCause::Task, message }) = &mut outcome
        && attempt.worker.network.is_some()
        // The process's own folder has gone, and lay in this one.
        && let Some(hint) = setup::confinement(attempt, &attempt.job.work).and_then(|it| confinement::hint(&it, message))
    {
        *message += &format!("\n{hint}");
    }
    outcome
}
