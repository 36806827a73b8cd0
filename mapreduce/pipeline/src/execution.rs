//! Runs the stages as the schedule allows, and reports what happens to them.

use std::pin::pin;
use std::sync::{Mutex, PoisonError};

use chunkmill_mapreduce::{Client, Job, JobReport, JobState};
use chunkmill_mapreduce_client::ClientExt;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::SetOnce;

use crate::error::StageError;
use crate::follow::{self, KillError, SubmitError};
use crate::graph::StageGraph;
use crate::report::{PipelineEvent, PipelineReport, StageOutcome};
use crate::schedule::StageSchedule;

/// Each local job starts a task on every core, so more at once would only take more memory.
const MAX_LOCAL_JOBS: usize = 4;
const MAX_CLUSTER_JOBS: usize = 32;

#[derive(Clone, Debug)]
pub struct NamedJob {
    pub name: String,
    pub job: Job,
}

/// A pipeline that has passed its checks and is ready to run on one client.
#[derive(Debug)]
#[must_use]
pub struct Execution {
    client: Client,
    stages: Vec<NamedJob>,
    graph: StageGraph,
}

#[derive(Clone, Copy)]
enum RunMode {
    Submit,
    DryRun,
}

impl Execution {
    pub(crate) fn new(client: Client, stages: Vec<NamedJob>, graph: StageGraph) -> Self {
        Self { client, stages, graph }
    }

    /// Runs every stage that has changed, and returns when no more can run.
    ///
    /// When `cancel` completes, no further stage starts, the running jobs are killed, and this returns once they have
    /// ended. Dropping the future instead leaves them running. `on_event` holds up the pipeline while it runs.
    pub async fn run(self, cancel: impl Future<Output = ()>, on_event: impl FnMut(PipelineEvent)) -> PipelineReport {
        self.execute(RunMode::Submit, cancel, on_event).await
    }

    /// As [`Self::run`], but only asks whether each stage would run. The stages after one that would run are reported
    /// as blocked, since whether they change depends on its output.
    pub async fn dry_run(
        self,
        cancel: impl Future<Output = ()>,
        on_event: impl FnMut(PipelineEvent),
    ) -> PipelineReport {
        self.execute(RunMode::DryRun, cancel, on_event).await
    }

    async fn execute(
        self,
        mode: RunMode,
        cancel: impl Future<Output = ()>,
        on_event: impl FnMut(PipelineEvent),
    ) -> PipelineReport {
        let Self { client, stages, graph } = self;
        let most_at_once = if client.is_local() { MAX_LOCAL_JOBS } else { MAX_CLUSTER_JOBS };
        let mut schedule = StageSchedule::new(graph, most_at_once);
        let runner = &StageRunner { client, mode, cancelled: SetOnce::new(), on_event: Mutex::new(on_event) };
        let mut cancel = pin!(cancel.map(|()| runner.cancelled.set(())).fuse());
        let mut running = FuturesUnordered::new();
        loop {
            // A cancellation that has already come is seen before anything more starts.
            cancel.as_mut().now_or_never();
            while !runner.cancelled.initialized()
                && let Some(index) = schedule.start_next()
            {
                let stage = &stages[index];
                running.push(async move { (index, runner.run(stage).await) });
            }
            tokio::select! {
                ended = running.next() => match ended {
                    Some((index, outcome)) => schedule.finish(index, outcome),
                    None => break,
                },
                _ = &mut cancel => {}
            }
        }
        let stages = schedule.into_reports(|index| stages[index].name.clone());
        PipelineReport { stages, cancelled: runner.cancelled.initialized() }
    }
}

/// What the running stages share.
struct StageRunner<F> {
    client: Client,
    mode: RunMode,
    cancelled: SetOnce<()>,
    /// The stages run in one task, so the lock is never contended. It lets that task move between threads.
    on_event: Mutex<F>,
}

impl<F: FnMut(PipelineEvent)> StageRunner<F> {
    async fn run(&self, NamedJob { name, job }: &NamedJob) -> StageOutcome {
        let result = match self.mode {
            RunMode::Submit => self.submit_and_follow(name, job.clone()).await,
            RunMode::DryRun => self.ask(job.clone()).await,
        };
        let outcome = result.unwrap_or_else(StageOutcome::Failed);
        self.emit(PipelineEvent::Ended { stage: name, outcome: &outcome });
        outcome
    }

    async fn ask(&self, job: Job) -> Result<StageOutcome, StageError> {
        let would_run = self.client.would_run(job).await.map_err(SubmitError::Failed)?;
        Ok(if would_run { StageOutcome::WouldRun } else { StageOutcome::Unchanged })
    }

    async fn submit_and_follow(&self, stage: &str, job: Job) -> Result<StageOutcome, StageError> {
        let (Some(job), _) = follow::submit(self.client.submit_stage(job), self.cancelled.wait()).await? else {
            return Ok(StageOutcome::Unchanged);
        };
        self.emit(PipelineEvent::Started { stage, job: job.id() });
        let on_report = |report: &JobReport| self.emit(PipelineEvent::Progress { stage, report });
        let on_warning = |message: &str| self.emit(PipelineEvent::Warning { stage, message });
        let report = tokio::select! {
            report = follow::watch(&job, on_report, on_warning) => {
                report.map_err(|error| StageError::Lost { job: job.id().to_owned(), error })?
            }
            () = self.cancelled.wait() => follow::kill(&job).await.map_err(|error| match error {
                KillError::NotTold(error) => StageError::Lost { job: job.id().to_owned(), error },
                KillError::Unconfirmed(error) => StageError::KillUnconfirmed { job: job.id().to_owned(), error },
            })?,
        };
        match report.state {
            JobState::Succeeded => Ok(StageOutcome::Succeeded(report.into())),
            _ => Err(StageError::Job(report.into())),
        }
    }

    fn emit(&self, event: PipelineEvent) {
        self.on_event.lock().unwrap_or_else(PoisonError::into_inner)(event);
    }
}
