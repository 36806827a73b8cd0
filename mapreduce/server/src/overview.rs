//! What the leader's status pages may know of jobs. Each question passes the checks of the request that a command would
//! send, with the visitor as the caller. Every answer has a bound, however large the job.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use chunkmill_common::codec::Format;
use chunkmill_common::identity::{Identity, Role};
use chunkmill_common::rpc::{Endpoint, NotLeader, Protocol};
use chunkmill_common::task::blocking;
use chunkmill_dfs_master::{AdmissionPermit, Master, RequestClass, Rights};
use chunkmill_dfs_state::Member;
use chunkmill_mapreduce_master::coordinator::CoordinatorInput;
use chunkmill_mapreduce_master::history::timeline::JobTimeline;
use chunkmill_mapreduce_protocol::clock::now_ms;
use chunkmill_mapreduce_protocol::error::JobServiceError;
use chunkmill_mapreduce_protocol::report::{AttemptLog, JobReport};
use chunkmill_mapreduce_protocol::scheduler_status::SchedulerStatus;
use chunkmill_mapreduce_protocol::services::JobRequest;
use chunkmill_mapreduce_protocol::spec::JobSpec;
use chunkmill_mapreduce_protocol::workflow::Workflow;
use chunkmill_mapreduce_state::ids::{JobId, TaskId, TaskKind};
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use chunkmill_mapreduce_state::{Cluster, JobOutcome, JobTable};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::access;
use crate::history::{AttemptRange, JobHistory};
use crate::inbox::Inbox;
pub use crate::job_list::{JobFilter, ListedJob};
use crate::workflows::WorkflowCache;

const HISTORY_WAIT: Duration = Duration::from_secs(1);

/// From the leader to another master, for what that one saw of a job while it led.
pub struct HistoryService;

impl Protocol for HistoryService {
    const FORMAT: Format = Format::protocol("history protocol", *b"CMhi");
    const CALLERS: &'static [Role] = &[Role::Master];
    type Request = (JobId, Option<AttemptRange>);
    type Response = HistoryResponse;
}

/// The attempts if some were asked for, else the timeline.
#[derive(Serialize, Deserialize)]
pub struct HistoryResponse(Option<JobTimeline>, JsonEncoded<Vec<AttemptLog>>);

#[derive(Clone)]
pub struct Overview {
    master: Master<Cluster>,
    endpoint: Endpoint,
    history: Arc<JobHistory>,
    inbox: Inbox,
    workflows: Arc<WorkflowCache>,
}

#[derive(Debug, thiserror::Error)]
pub enum OverviewError {
    #[error(transparent)]
    Refused(#[from] JobServiceError),
    #[error(transparent)]
    NotLeader(#[from] NotLeader),
}

/// The present state of one job, as a member may see it.
pub struct JobView {
    pub report: JobReport,
    pub details: Result<JobDetails, JobServiceError>,
}

/// What is shown only to those who may read a job's logs.
pub struct JobDetails {
    pub id: JobId,
    pub spec: JobSpec,
    pub running: Vec<JsonEncoded<AttemptLog>>,
    /// Absent if no master that is up led while the job ran.
    pub timeline: Option<JobTimeline>,
}

pub struct WorkflowJob {
    pub job: ListedJob,
    pub workflow: Arc<Workflow>,
}

/// Counts over the whole job table.
#[derive(Clone, Copy, Default)]
pub struct JobCounts {
    pub running: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub killed: u64,
    /// Of running jobs.
    pub maps_left: u64,
    pub reduces_left: u64,
}

impl Overview {
    pub(super) fn new(master: Master<Cluster>, endpoint: Endpoint, history: Arc<JobHistory>, inbox: Inbox) -> Self {
        let own = history.clone();
        endpoint.serve::<HistoryService, _>(move |_, (job, range)| read_history(own.clone(), job, range));
        Self { master, endpoint, history, inbox, workflows: Arc::default() }
    }

    /// Every member may list all jobs, so these are no secret.
    pub fn job_counts(&self) -> JobCounts {
        let mut counts = JobCounts::default();
        self.master.log().peek(|cluster| {
            for record in cluster.jobs.all() {
                match record.outcome() {
                    Some(JobOutcome::Succeeded) => counts.succeeded += 1,
                    Some(JobOutcome::Failed { .. }) => counts.failed += 1,
                    Some(_) => counts.killed += 1,
                    None => {
                        let (results, maps) = (&record.results, record.maps().unwrap_or(0));
                        counts.running += 1;
                        counts.maps_left += u64::from(maps.saturating_sub(results.maps_done()));
                        counts.reduces_left += u64::from(record.plan.reducers)
                            .saturating_sub(results.committed_attempts(TaskKind::Reduce).count() as u64);
                    }
                }
            }
        });
        counts
    }

    /// The number of jobs that match, and some of them: the running ones and then the others, each newest first.
    pub async fn jobs(
        &self,
        caller: &Identity,
        filter: JobFilter,
        wanted: Range<usize>,
    ) -> Result<(usize, Vec<ListedJob>), OverviewError> {
        let (member, _permit) = self.admit(caller, &JobRequest::List { after: None }).await?;
        let (table, uptime_ms) = self.snapshot().await?;
        Ok(blocking(move || {
            let mut records = Vec::from_iter(table.all().filter(|record| filter.matches(&member, record)));
            records.sort_by_key(|record| (record.summary.is_some(), Reverse(record.id)));
            let page = records.iter().skip(wanted.start).take(wanted.len());
            (records.len(), page.map(|record| ListedJob::of(&member, record, uptime_ms)).collect())
        })
        .await)
    }

    pub async fn scheduler_status(&self, caller: &Identity) -> Result<SchedulerStatus, OverviewError> {
        let _admitted = self.admit(caller, &JobRequest::SchedulerStatus).await?;
        self.ask(CoordinatorInput::AskStatus).await
    }

    /// What `mapreduce status` tells the caller, and if the caller may read the job's logs, the rest.
    pub async fn job(&self, caller: &Identity, name: &str) -> Result<JobView, OverviewError> {
        let report = JobRequest::Report { job: name.to_owned(), wait: Duration::ZERO };
        let (member, _permit) = self.admit(caller, &report).await?;
        let (record, may_read_logs) = self.master.log().peek(|cluster| {
            access::find(&cluster.jobs, name).map(|record| (record.clone(), check(cluster, &member, &logs_of(name))))
        })?;
        let id = record.id;
        let (report, running) = self.ask(|reply| CoordinatorInput::Ask { job: id, reply }).await?;
        let details = match may_read_logs {
            Ok(()) => {
                let spec = blocking(move || JobSpec::of(&record)).await.map_err(JobServiceError::from)?;
                Ok(JobDetails { id, spec, running, timeline: self.timeline(id).await })
            }
            Err(refusal) => Err(refusal),
        };
        Ok(JobView { report: access::shown_to(&member, report), details })
    }

    /// The jobs of this one's workflow, oldest first. They have one owner, so one check covers them all.
    pub async fn workflow(&self, caller: &Identity, name: &str) -> Result<Vec<WorkflowJob>, OverviewError> {
        let (member, _permit) = self.admit(caller, &logs_of(name)).await?;
        let ((table, uptime_ms), cache, name) = (self.snapshot().await?, self.workflows.clone(), name.to_owned());
        blocking(move || {
            let jobs = cache.jobs_with(&table, access::find(&table, &name)?).into_iter();
            let summary = |record| ListedJob::of(&member, record, uptime_ms);
            Ok(jobs.map(|(record, workflow)| WorkflowJob { job: summary(record), workflow }).collect())
        })
        .await
    }

    /// Makes the checks that the request would get from the job service, and waits for the member's turn.
    async fn admit(
        &self,
        caller: &Identity,
        request: &JobRequest,
    ) -> Result<(Arc<Member>, AdmissionPermit), OverviewError> {
        let leading = self.master.leading().borrow().clone().ok_or_else(|| self.master.log().not_leader())?;
        let member = leading.identify(caller, None).await?.map_err(JobServiceError::Denied)?;
        self.master.log().read(|cluster| check(cluster, &member, request)).await??;
        let permit = leading.admit(&member, RequestClass::Bulk).await;
        Ok((member, permit))
    }

    async fn snapshot(&self) -> Result<(JobTable, u64), NotLeader> {
        let log = self.master.log();
        Ok((log.read(|cluster| cluster.jobs.clone()).await?, log.uptime_ms()))
    }

    async fn ask<T>(&self, question: impl FnOnce(oneshot::Sender<T>) -> CoordinatorInput) -> Result<T, OverviewError> {
        let (reply, answer) = oneshot::channel();
        let coordinator = self.inbox.borrow().clone().ok_or_else(|| self.master.log().not_leader())?;
        let _deposed = coordinator.send(question(reply)).await;
        Ok(answer.await.map_err(|_| self.master.log().not_leader())?)
    }

    async fn timeline(&self, job: JobId) -> Option<JobTimeline> {
        match read_history(self.history.clone(), job, None).await.0 {
            Some(own) => Some(own),
            None => self.ask_others(job, None).await.filter_map(|other| other.0).max_by_key(|seen| seen.resumed_ms),
        }
    }

    /// By task, and then by time.
    pub async fn attempts(&self, job: &JobDetails, range: AttemptRange) -> Vec<AttemptLog> {
        let mut logs = read_history(self.history.clone(), job.id, Some(range)).await.1.into_inner();
        if logs.is_empty() || job.timeline.as_ref().is_none_or(|timeline| timeline.resumed_ms.is_some()) {
            logs.extend(self.ask_others(job.id, Some(range)).await.flat_map(|other| other.1.into_inner()));
        }
        let task = |log: &AttemptLog| log.task.parse::<TaskId>().ok();
        let running = job.running.iter().filter(|log| task(log).is_some_and(|task| range.covers(task)));
        logs.extend(running.map(|log| AttemptLog::clone(log)));
        let key = |log: &AttemptLog| (task(log), log.started_ms, log.node.clone());
        // An attempt may have ended since it was seen to run.
        logs.sort_by_cached_key(key);
        logs.dedup_by_key(|log| key(log));
        logs
    }

    /// The task's attempts that other masters saw while they led.
    pub(super) async fn attempts_elsewhere(&self, job: JobId, task: TaskId) -> impl Iterator<Item = AttemptLog> {
        let range = AttemptRange { first: task, tasks: 1, text_bytes: usize::MAX };
        self.ask_others(job, Some(range)).await.flat_map(|other| other.1.into_inner())
    }

    /// Writes the history out, before the process ends.
    pub fn close(&self) {
        self.history.close();
    }

    async fn ask_others(&self, job: JobId, range: Option<AttemptRange>) -> impl Iterator<Item = HistoryResponse> {
        let (request, mut others) = ((job, range), self.master.log().members());
        others.retain(|master| master.name != self.endpoint.identity().name);
        let calls =
            others.iter().map(|master| self.endpoint.call::<HistoryService>(master.address, &request, HISTORY_WAIT));
        join_all(calls).await.into_iter().flatten()
    }
}

fn logs_of(job: &str) -> JobRequest {
    JobRequest::Logs { job: job.to_owned(), task: None, after: None }
}

fn check(cluster: &Cluster, member: &Member, request: &JobRequest) -> Result<(), JobServiceError> {
    access::check(Rights { member, namespace: cluster.dfs.namespace() }, &cluster.jobs, request)
}

async fn read_history(history: Arc<JobHistory>, job: JobId, range: Option<AttemptRange>) -> HistoryResponse {
    let read = move || match range {
        Some(range) => (None, history.attempts_in(job, range)),
        None => (history.timelines.as_of(job, now_ms()), Vec::new()),
    };
    let (timeline, logs) = tokio::task::spawn_blocking(read).await.unwrap_or_default();
    HistoryResponse(timeline, JsonEncoded::new(logs))
}
