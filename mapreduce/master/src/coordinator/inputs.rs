//! What a coordinator is told by workers and asked by clients, and how it passes that on to the scheduler.

use std::net::SocketAddr;

use chunkmill_mapreduce_protocol::link::{AttemptProgress, WorkerCommand, WorkerRegistration, WorkerUpdate};
use chunkmill_mapreduce_protocol::report::{AttemptLog, JobReport, JobReportExt};
use chunkmill_mapreduce_protocol::scheduler_status::{MAX_WAITING_JOBS_LISTED, SchedulerStatus, WaitingJob};
use chunkmill_mapreduce_state::ids::JobId;
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use tokio::sync::{mpsc, oneshot};

use super::backend::CoordinatorBackend;
use super::{Coordinator, wait_message};
use crate::history::timeline::TimelineEvent;
use crate::schedule::{LinkId, SchedulerEvent};

/// A message to the coordinator.
#[derive(Debug)]
pub enum CoordinatorInput {
    Linked {
        link: LinkId,
        node: String,
        rack: String,
        address: Option<SocketAddr>,
        registration: WorkerRegistration,
        commands: CommandSender,
    },
    WorkerUpdate {
        link: LinkId,
        update: WorkerUpdate,
    },
    Unlinked(LinkId),
    Dead(String),
    Progress(Vec<AttemptProgress>),
    /// Asks for a job's report with its running attempts counted in, and for those attempts.
    Ask {
        job: JobId,
        reply: oneshot::Sender<(JobReport, Vec<JsonEncoded<AttemptLog>>)>,
    },
    /// Asks whether an attempt of the job is running on the node.
    RunsOn {
        job: JobId,
        node: String,
        reply: oneshot::Sender<bool>,
    },
    AskStatus(oneshot::Sender<SchedulerStatus>),
}

/// It needs no bound of its own: the scheduler gives a worker no more than its slots and the jobs' tasks call for.
pub type CommandSender = mpsc::UnboundedSender<WorkerCommand>;

impl<S: CoordinatorBackend> Coordinator<S> {
    pub fn handle(&mut self, input: CoordinatorInput) {
        match input {
            CoordinatorInput::Linked { link, node, rack, address, registration, commands } => {
                let host = self.worker_ids.host(&node, &rack);
                self.linked.insert(link.0, host.worker);
                self.links.insert(host.worker, (link, commands));
                self.send(host.worker, WorkerCommand::KeepOnly(self.phases.keys().copied().collect()));
                self.schedule(SchedulerEvent::Joined { host, link, address, registration });
            }
            CoordinatorInput::WorkerUpdate { link, update } => {
                let Some(&worker) = self.linked.get(&link.0) else { return };
                match update {
                    WorkerUpdate::Ended { attempt, ref outcome, ref log } => {
                        self.live.forget(attempt);
                        self.backend.record_attempt(attempt, outcome, log);
                        self.backend.record_event(attempt.job, TimelineEvent::Ended { attempt, outcome });
                    }
                    WorkerUpdate::Shuffled { attempt, bytes } => {
                        self.backend.record_event(attempt.job, TimelineEvent::Shuffled { attempt, bytes });
                    }
                    _ => {}
                }
                self.schedule(SchedulerEvent::WorkerUpdate { worker, link, update });
            }
            CoordinatorInput::Unlinked(link) => {
                let Some(worker) = self.linked.remove(&link.0) else { return };
                self.links.retain(|_, (current, _)| *current != link);
                self.schedule(SchedulerEvent::Detached { worker, link });
            }
            CoordinatorInput::Dead(node) => {
                let worker = self.worker_ids.worker(&node);
                self.schedule(SchedulerEvent::Dead(worker));
            }
            CoordinatorInput::Progress(reports) => {
                for progress in reports.into_iter().filter(|progress| self.scheduler.is_running(progress.attempt)) {
                    let AttemptProgress { attempt, ref counters, .. } = progress;
                    self.backend.record_event(attempt.job, TimelineEvent::Counted { attempt, counters });
                    self.live.note(progress);
                }
            }
            CoordinatorInput::RunsOn { job, node, reply } => {
                let _asker_gone = reply.send(self.scheduler.runs_on(job, self.worker_ids.worker(&node)));
            }
            CoordinatorInput::Ask { job, reply } => {
                if let Some(report) = self.report(job) {
                    let _asker_gone = reply.send((report, self.live.logs(job)));
                }
            }
            CoordinatorInput::AskStatus(reply) => {
                // A weight that has just been set must show.
                self.follow_conditions();
                let _asker_gone = reply.send(self.status());
            }
        }
    }

    fn status(&self) -> SchedulerStatus {
        let waiting = self.scheduler.waiting_jobs().map(|(job, policy, reason)| WaitingJob {
            job: job.to_string(),
            owner: policy.owner.clone(),
            priority: policy.priority,
            waiting_for: wait_message::explain(policy, reason),
        });
        let nodes = self.scheduler.worker_traits().map(|(worker, it)| (self.worker_ids.name(worker).to_owned(), it));
        SchedulerStatus {
            users: self.scheduler.user_shares(),
            waiting: waiting.take(MAX_WAITING_JOBS_LISTED).collect(),
            nodes: nodes.collect(),
        }
    }

    fn report(&self, job: JobId) -> Option<JobReport> {
        let uptime_ms = self.backend.uptime_ms();
        self.backend.peek(|table| {
            let record = table.get(job)?;
            let mut report = JobReport::of(record, uptime_ms);
            if record.summary.is_none() {
                report.attempts = self.scheduler.attempts(job).unwrap_or(report.attempts);
                report.waiting_for =
                    self.scheduler.wait_reason(job).map(|(policy, reason)| wait_message::explain(policy, reason));
                self.live.count_into(&mut report, record);
            }
            Some(report)
        })
    }
}
