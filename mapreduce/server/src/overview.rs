//! What the leader's status pages may know of jobs. Every answer has a bound, however large the job.

use std::sync::Arc;
use std::time::Duration;

use chunkmill_common::codec::Format;
use chunkmill_common::identity::Role;
use chunkmill_common::rpc::{Endpoint, Protocol};
use chunkmill_dfs_master::Master;
use chunkmill_mapreduce_master::coordinator::CoordinatorInput;
use chunkmill_mapreduce_master::history::timeline::JobTimeline;
use chunkmill_mapreduce_protocol::clock::now_ms;
use chunkmill_mapreduce_protocol::report::{AttemptLog, JobReport, JobReportExt};
use chunkmill_mapreduce_protocol::spec::JobSpec;
use chunkmill_mapreduce_state::ids::{JobId, TaskId, TaskKind};
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use chunkmill_mapreduce_state::{Cluster, JobOutcome};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::history::{AttemptRange, JobHistory};
use crate::inbox::Inbox;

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
}

/// The present state of one job.
pub struct JobView {
    pub id: JobId,
    pub report: JobReport,
    pub spec: JsonEncoded<JobSpec>,
    pub running: Vec<JsonEncoded<AttemptLog>>,
    /// Absent if no master that is up led while the job ran.
    pub timeline: Option<JobTimeline>,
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
        Self { master, endpoint, history, inbox }
    }

    pub fn census(&self) -> JobCounts {
        let mut census = JobCounts::default();
        self.master.log().peek(|cluster| {
            for record in cluster.jobs.all() {
                match record.outcome() {
                    Some(JobOutcome::Succeeded) => census.succeeded += 1,
                    Some(JobOutcome::Failed { .. }) => census.failed += 1,
                    Some(_) => census.killed += 1,
                    None => {
                        let (results, maps) = (&record.results, record.maps().unwrap_or(0));
                        census.running += 1;
                        census.maps_left += u64::from(maps.saturating_sub(results.maps_done()));
                        census.reduces_left += u64::from(record.plan.reducers)
                            .saturating_sub(results.committed_attempts(TaskKind::Reduce).count() as u64);
                    }
                }
            }
        });
        census
    }

    /// The running jobs and then the others, each newest first.
    pub fn jobs(&self, skip: usize, most: usize) -> Vec<JsonEncoded<JobReport>> {
        let uptime_ms = self.master.log().uptime_ms();
        self.master.log().peek(|cluster| {
            let mut records = Vec::from_iter(cluster.jobs.all());
            records.sort_by_key(|record| (record.summary.is_some(), std::cmp::Reverse(record.id)));
            records
                .iter()
                .skip(skip)
                .take(most)
                .map(|record| JsonEncoded::new(JobReport::of(record, uptime_ms)))
                .collect()
        })
    }

    /// Finds nothing once this master has lost the lead.
    pub async fn job(&self, name: &str) -> Option<JobView> {
        let found = |cluster: &Cluster| {
            cluster.jobs.find(name).and_then(|record| Some((record.id, JsonEncoded::new(JobSpec::of(record).ok()?))))
        };
        let (id, spec) = self.master.log().peek(found)?;
        let (reply, answer) = oneshot::channel();
        let coordinator = self.inbox.borrow().clone()?;
        coordinator.send(CoordinatorInput::Ask { job: id, reply }).await.ok()?;
        let (report, running) = answer.await.ok()?;
        let timeline = match read_history(self.history.clone(), id, None).await.0 {
            Some(own) => Some(own),
            None => self.ask_others(id, None).await.filter_map(|other| other.0).max_by_key(|seen| seen.resumed_ms),
        };
        Some(JobView { id, report, spec, running, timeline })
    }

    /// By task, and then by time.
    pub async fn attempts(&self, job: &JobView, range: AttemptRange) -> Vec<AttemptLog> {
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

async fn read_history(history: Arc<JobHistory>, job: JobId, range: Option<AttemptRange>) -> HistoryResponse {
    let read = move || match range {
        Some(range) => (None, history.attempts_in(job, range)),
        None => (history.timelines.as_of(job, now_ms()), Vec::new()),
    };
    let (timeline, logs) = tokio::task::spawn_blocking(read).await.unwrap_or_default();
    HistoryResponse(timeline, JsonEncoded::new(logs))
}
