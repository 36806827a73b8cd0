//! Carries out the scheduler's actions, as commands to workers, log entries and events on a job's timeline.

use chunkmill_mapreduce_protocol::link::{AttemptOutcome, WorkerCommand};
use chunkmill_mapreduce_state::{AttemptCommit, JobCommand};

use super::backend::CoordinatorBackend;
use super::{Awaited, Coordinator, failure_message};
use crate::history::timeline::TimelineEvent;
use crate::schedule::{SchedulerAction, SchedulerEvent, WorkerId};

impl<S: CoordinatorBackend> Coordinator<S> {
    pub(super) fn schedule(&mut self, event: SchedulerEvent) {
        let mut complete = Vec::new();
        for action in self.scheduler.handle(self.backend.now(), event) {
            self.record_on_timeline(&action);
            complete.extend(if let SchedulerAction::Complete(job) = action { Some(job) } else { None });
            self.act(action);
        }
        // This may tell the scheduler more, so it comes after all that the scheduler has asked for.
        complete.into_iter().for_each(|job| self.publish(job));
    }

    fn record_on_timeline(&self, action: &SchedulerAction) {
        let (job, event) = match *action {
            SchedulerAction::Start { worker, attempt, .. } => {
                (attempt.job, TimelineEvent::Started { attempt, node: self.worker_ids.name(worker) })
            }
            SchedulerAction::Adopted { worker, attempt } => {
                (attempt.job, TimelineEvent::Adopted { attempt, node: self.worker_ids.name(worker) })
            }
            SchedulerAction::GrantSlot { attempt, .. } => (attempt.job, TimelineEvent::SlotGranted(attempt)),
            SchedulerAction::Kill { attempt, .. } => {
                (attempt.job, TimelineEvent::Ended { attempt, outcome: &AttemptOutcome::Killed })
            }
            SchedulerAction::Lost { job, worker, ref attempts, outputs } => {
                (job, TimelineEvent::WorkerLost { node: self.worker_ids.name(worker), attempts, outputs })
            }
            _ => return,
        };
        self.backend.record_event(job, event);
    }

    fn act(&mut self, action: SchedulerAction) {
        match action {
            SchedulerAction::Open { worker, job } => {
                self.send(worker, WorkerCommand::Open(self.phases[&job].description.clone()))
            }
            SchedulerAction::Start { worker, attempt, number } => {
                let task_input = self.phases[&attempt.job].task_input(attempt.task);
                self.send(worker, WorkerCommand::Start { attempt, number, task_input });
            }
            SchedulerAction::GrantSlot { worker, attempt } => self.send(worker, WorkerCommand::GrantSlot(attempt)),
            SchedulerAction::Kill { worker, attempt } => {
                self.live.forget(attempt);
                self.send(worker, WorkerCommand::Kill(attempt));
            }
            SchedulerAction::OutputLocations { worker, job, locations } => {
                self.send(worker, WorkerCommand::OutputLocations { job, locations })
            }
            SchedulerAction::Adopted { .. } | SchedulerAction::Complete(_) => {}
            SchedulerAction::Lost { attempts, .. } => {
                attempts.into_iter().for_each(|attempt| self.live.forget(attempt))
            }
            SchedulerAction::Disconnect(worker) => drop(self.links.remove(&worker)),
            SchedulerAction::Commit { job, task, worker, locality, success } => {
                let commit = Box::new(AttemptCommit {
                    task,
                    node: self.worker_ids.name(worker).to_owned(),
                    locality,
                    success: *success,
                });
                let attempts = self.scheduler.attempts(job).unwrap_or_default();
                *self.pending_commits.entry(job).or_default() += 1;
                self.log(job, Awaited::Commit(task), JobCommand::CommitAttempt { job, commit, attempts });
            }
            SchedulerAction::Fail { job, fatal_error, attempts } => {
                let options = &self.phases[&job].description.spec.options;
                let outcome =
                    failure_message::explain(fatal_error, options, &self.worker_ids, self.backend.trash_bytes());
                self.log(job, Awaited::End, JobCommand::End { job, outcome, attempts: Some(attempts) });
            }
        }
    }

    /// A command for a worker with no link is dropped. The worker's next registration shows what it missed.
    pub(super) fn send(&self, worker: WorkerId, command: WorkerCommand) {
        if let Some((_, commands)) = self.links.get(&worker) {
            let _link_broken = commands.send(command);
        }
    }
}
