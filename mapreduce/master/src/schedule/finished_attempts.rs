//! Handles finished attempts: a success is committed if [`crate::commit`] accepts it, and a failure is retried or fails
//! the job.

use std::time::Duration;

use chunkmill_mapreduce_protocol::failure::{Failure, FailureCause};
use chunkmill_mapreduce_protocol::link::{AttemptOutcome, AttemptPhase};
use chunkmill_mapreduce_protocol::output_locations::MapOutputLocation;
use chunkmill_mapreduce_state::ids::{AttemptId, MapOutputId, TaskId, TaskKind};
use chunkmill_mapreduce_state::{AttemptSuccess, LocalityLevel, TaskOutput};

use super::job::ScheduledJob;
use super::records::TaskState;
use super::{JobFailureCause, SchedulerAction, SchedulerContext, WorkerId};

/// How often the reduces may start over because a map came out differently.
const MAX_RESTARTS: u32 = 10;

impl ScheduledJob {
    /// The attempt's phase, if the scheduler expects it on this worker. A message about any other attempt is stale.
    pub(super) fn phase_of(&self, worker: WorkerId, id: AttemptId) -> Option<AttemptPhase> {
        self.attempts.get(&id).filter(|attempt| attempt.worker == worker).map(|attempt| attempt.phase)
    }

    pub(super) fn shuffled(&mut self, context: &mut SchedulerContext, worker: WorkerId, id: AttemptId, bytes: u64) {
        if self.phase_of(worker, id) == Some(AttemptPhase::Shuffling) {
            self.task_mut(id.task).bytes = bytes;
            self.advance(context, id, AttemptPhase::Ready);
        }
    }

    /// `ran` is how long it ran by its worker's clock.
    pub(super) fn ended(
        &mut self,
        context: &mut SchedulerContext,
        worker: WorkerId,
        id: AttemptId,
        outcome: AttemptOutcome,
        ran: Duration,
    ) {
        let Some(attempt) = self.phase_of(worker, id).and_then(|_| self.remove(context, id)) else { return };
        match outcome {
            AttemptOutcome::Succeeded(success) => {
                let bytes = self.task(id.task).bytes;
                let took = if attempt.adopted { ran } else { context.now - attempt.since };
                self.durations_mut(id.task.kind).record(took, bytes);
                self.note_overtaken(context, id.task, &attempt);
                self.commit(context, id.task, worker, success, true);
            }
            AttemptOutcome::Failed(Failure { cause: FailureCause::Shuffle, .. }) | AttemptOutcome::Killed => {
                self.count_loss(context, id.task)
            }
            AttemptOutcome::Failed(Failure { cause: FailureCause::Storage, .. }) if context.is_restarting() => {
                self.wait_out_restart(context, id.task);
            }
            AttemptOutcome::Failed(failure) => self.fail(context, id.task, worker, failure),
        }
        if self.task(id.task).state == TaskState::Active {
            self.requeue(context, id.task);
        }
    }

    fn fail(&mut self, context: &SchedulerContext, id: TaskId, worker: WorkerId, failure: Failure) {
        self.attempt_counts.failed += 1;
        self.note_failure(context, worker);
        let has_other_attempt = self.attempts_of(id).next().is_some();
        let limit = self.policy.max_attempts as usize;
        let failures = &mut self.task_mut(id).failures;
        failures.push((worker, failure.cause));
        // A failure caused by the node earns a few more attempts, while there are nodes that have not been tried.
        let own_fault =
            failures.iter().filter(|(_, cause)| matches!(cause, FailureCause::Task | FailureCause::Storage)).count();
        let node_fault_limit = context.registry.attached_count().clamp(limit, limit * 3);
        if failure.cause == FailureCause::Job
            || (!has_other_attempt && (own_fault >= limit || failures.len() >= node_fault_limit))
        {
            let failures = failures.len() as u32;
            self.fatal_error.get_or_insert(JobFailureCause::Task { task: id, worker, failures, failure });
        }
    }

    /// Commits a successful attempt, if it is accepted, and kills the task's others. A `fresh` one is logged even if
    /// the task is committed already.
    fn commit(
        &mut self,
        context: &mut SchedulerContext,
        id: TaskId,
        worker: WorkerId,
        success: Box<AttemptSuccess>,
        fresh: bool,
    ) {
        if !self.committed.accepts(&success.output) {
            return;
        }
        for (other, _) in self.attempts_of(id).collect::<Vec<_>>() {
            self.kill(context, other);
        }
        self.set_state(id, TaskState::Done(worker));
        self.note_commit(id, worker);
        let known = id.kind != TaskKind::Reduce && self.committed.is_committed(id.number);
        if id.kind != TaskKind::Reduce {
            context.has_new_work |= self.committed.count() == 0;
            self.committed.set_committed(id.number, true);
        }
        let output = success.output.clone();
        if fresh || !known {
            let locality = self.locality(context, id, worker);
            context.actions.push(SchedulerAction::Commit { job: self.id, task: id, worker, locality, success });
        }
        if let TaskOutput::MapOutput { name, .. } = output {
            self.gain_output(context, id, worker, name);
        }
    }

    fn gain_output(&mut self, context: &mut SchedulerContext, id: TaskId, worker: WorkerId, name: MapOutputId) {
        let differs = self.committed.conflicts_with(id.number, name.digest);
        self.committed.set_digest(id.number, Some(name.digest));
        self.announce(context, id.number, worker, name);
        if differs {
            self.announcer.flush(context);
            self.restart_reduces(context, id);
        }
        if self.maps_done as usize == self.maps.len() {
            self.all_outputs_at = context.now;
            self.announcer.flush(context);
        }
    }

    fn announce(&mut self, context: &SchedulerContext, map: u32, holder: WorkerId, name: MapOutputId) {
        self.announcer.push(MapOutputLocation {
            map,
            name,
            holder: holder.0,
            address: context.registry.get(holder).address,
        });
    }

    /// Reducers that read the map's earlier output would lose or double records beside those that read the new one.
    /// Those still fetching go on: their worker fetches the map again, and what they read is checked at their end.
    fn restart_reduces(&mut self, context: &mut SchedulerContext, map: TaskId) {
        let mut wasted = false;
        for id in (0..self.reduces.len() as u32).map(TaskId::reduce) {
            let fed: Vec<_> =
                self.attempts_of(id).filter(|(_, attempt)| attempt.phase != AttemptPhase::Shuffling).collect();
            wasted |= !fed.is_empty() || matches!(self.task(id).state, TaskState::Done(_));
            fed.into_iter().for_each(|(attempt, _)| self.kill(context, attempt));
            self.requeue(context, id);
        }
        self.restarts += u32::from(wasted);
        if self.restarts > MAX_RESTARTS {
            self.fatal_error.get_or_insert(JobFailureCause::Nondeterministic(map));
        }
    }

    pub(super) fn locality(&self, context: &SchedulerContext, id: TaskId, worker: WorkerId) -> LocalityLevel {
        let (hosts, rack) = (&self.task(id).hosts, context.registry.get(worker).rack);
        if hosts.is_empty() || hosts.iter().any(|host| host.worker == worker) {
            LocalityLevel::Node
        } else if hosts.iter().any(|host| host.rack == rack) {
            LocalityLevel::Rack
        } else {
            LocalityLevel::Remote
        }
    }

    /// Takes over the results that a worker still has. The list is complete, so any other output expected there is
    /// lost.
    pub(super) fn recover_finished_attempts(
        &mut self,
        context: &mut SchedulerContext,
        worker: WorkerId,
        description_serial: u64,
        successes: Vec<AttemptSuccess>,
    ) {
        if description_serial != self.description_serial {
            return;
        }
        let was_awaited = self.awaited.remove(&worker).is_some();
        context.has_new_work |= was_awaited;
        let mut missing = self.worker_use(worker).held.clone();
        let may_use_worker = !self.must_vacate(context, worker);
        for success in successes.into_iter().filter(|_| may_use_worker) {
            let Some(id) = self.task_of_recovered(&success) else { continue };
            match (self.task(id).state, &success.output) {
                (TaskState::Done(holder), &TaskOutput::MapOutput { name, .. }) if holder == worker => {
                    missing.remove(&id.number);
                    self.announce(context, id.number, worker, name);
                }
                (TaskState::Done(holder), TaskOutput::MapOutput { .. }) if !context.registry.is_attached(holder) => {
                    self.commit(context, id, worker, Box::new(success), false);
                }
                (TaskState::Done(_), _) => {}
                _ => self.commit(context, id, worker, Box::new(success), false),
            }
        }
        missing.into_iter().for_each(|map| self.lose_output(context, map));
        if was_awaited && self.awaited.is_empty() {
            self.announcer.flush(context);
        }
    }

    /// The task for which a recovered result can count. Another version of a map than reducers may have read is of no
    /// use.
    fn task_of_recovered(&self, success: &AttemptSuccess) -> Option<TaskId> {
        // A part with an inferred schema may be the very one that was dropped so that its task runs again.
        if success.columns.is_some() {
            return None;
        }
        let TaskOutput::MapOutput { name, .. } = success.output else {
            return Some(success.attempt.task).filter(|&task| success.attempt.job == self.id && self.has(task));
        };
        let id = TaskId::map(self.map_of(name)?);
        let fits = self.has(id) && !self.reduces.is_empty();
        (fits && !self.committed.conflicts_with(id.number, name.digest)).then_some(id)
    }

    pub(super) fn reject(&mut self, context: &mut SchedulerContext, id: TaskId) {
        if !self.has(id) {
            return;
        }
        if id.kind != TaskKind::Reduce {
            self.committed.set_committed(id.number, false);
        }
        self.count_loss(context, id);
        self.requeue(context, id);
    }
}
