//! Proposes a job's entries to the log, acts on the log's answers, and has a complete job published.

use std::collections::btree_map::Entry::Occupied;

use chunkmill_mapreduce_state::ids::{JobId, TaskKind};
use chunkmill_mapreduce_state::{JobAnswer, JobCommand, JobOutcome, JobRecord};
use chunkmill_state::TooLarge;
use futures_util::{FutureExt, StreamExt};

use super::backend::{CommandError, CoordinatorBackend};
use super::{Awaited, Coordinator};
use crate::schedule::SchedulerEvent;

impl<S: CoordinatorBackend> Coordinator<S> {
    pub(super) fn log(&mut self, job: JobId, awaited: Awaited, command: JobCommand) {
        self.pending.push_back(self.backend.log(command).map(move |answer| (job, awaited, answer)).boxed());
    }

    /// Acts on the log's next answer or the next decision, if one is awaited. Cancelling it loses nothing.
    pub async fn process_log_answer(&mut self) -> bool {
        tokio::select! {
            biased;
            Some((job, awaited, answer)) = self.pending.next() => self.handle_answer(job, awaited, answer),
            Some(job) = self.decisions.planned() => self.log_decision(job),
            else => return false,
        }
        true
    }

    fn handle_answer(&mut self, job: JobId, awaited: Awaited, answer: Result<JobAnswer, CommandError>) {
        match (awaited, answer) {
            (Awaited::Commit(task), Ok(JobAnswer::Rejected)) => self.schedule(SchedulerEvent::Rejected { job, task }),
            (Awaited::Commit(task), Ok(JobAnswer::NameTaken { name, other })) => {
                let other =
                    other.map_or("the command for a file whose result is reused".to_owned(), |it| it.to_string());
                let error = format!(
                    "{task} wrote {name:?} into the output, and {other} took that name too; give each file a name of its own"
                );
                let outcome = JobOutcome::Failed { error, task: Some(task) };
                self.log(job, Awaited::End, JobCommand::End { job, outcome, attempts: None });
                // The job is ending, so it must neither be published nor restarted from the log.
                self.schedule(SchedulerEvent::Rejected { job, task });
            }
            (Awaited::Commit(task), Err(CommandError::TooLarge)) => {
                let error = format!("cannot log the result of {task}: {}", TooLarge);
                let outcome = JobOutcome::Failed { error, task: Some(task) };
                self.log(job, Awaited::End, JobCommand::End { job, outcome, attempts: None });
            }
            (Awaited::Decision, Ok(JobAnswer::Done)) => self.log_decision(job),
            (Awaited::Decision, Err(CommandError::TooLarge)) => {
                let outcome = JobOutcome::failure(format!("cannot log the job's next step: {}", TooLarge));
                self.log(job, Awaited::Decision, JobCommand::End { job, outcome, attempts: None });
            }
            (Awaited::Decision, _) => {
                self.decisions.abandon(job);
                self.log_decision(job);
            }
            (_, Err(CommandError::NotLeader)) => self.restart_from_log(job),
            _ => {}
        }
        if let (Awaited::Commit(_), Occupied(mut count)) = (awaited, self.pending_commits.entry(job)) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
                self.publish(job);
            }
        }
    }

    /// Starts to publish a job, if the scheduler has finished it and the log has answered for all its commits.
    pub(super) fn publish(&mut self, job: JobId) {
        // If the log rejected a commit, the scheduler is running that task again. Restarting from the log would recover
        // the same attempt from its worker, and so on without end.
        let has_maps = self.phases.get(&job).is_some_and(|task_inputs| task_inputs.kind == TaskKind::Map);
        if !has_maps || self.pending_commits.contains_key(&job) || !self.scheduler.is_complete(job) {
            return;
        }
        if self.backend.peek(|table| table.get(job).is_some_and(JobRecord::is_complete)) {
            self.decide(job);
        } else {
            self.restart_from_log(job);
        }
    }

    pub(super) fn decide(&mut self, job: JobId) {
        let attempts = self.scheduler.attempts(job).unwrap_or_default();
        if !self.decisions.is_under_way(job)
            && self.decisions.begin(&self.backend, job, attempts, self.scheduler.slots().max(self.backend.own_slots()))
            && let Some(entry) = self.decisions.next_entry(job)
        {
            self.log(job, Awaited::Decision, entry);
        }
    }

    fn log_decision(&mut self, job: JobId) {
        match self.decisions.next_entry(job) {
            Some(entry) => self.log(job, Awaited::Decision, entry),
            // The job may have come to its next step meanwhile.
            None => {
                self.follow_table(false);
                self.publish(job);
            }
        }
    }
}
