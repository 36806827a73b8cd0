//! Handles workers that register or die, and runs again the attempts and maps whose work is lost with them.

use std::time::Duration;

use chunkmill_mapreduce_protocol::link::AttemptPhase;
use chunkmill_mapreduce_state::ids::{AttemptId, MapOutputId, TaskId};

use super::job::ScheduledJob;
use super::records::{AttemptRecord, TaskState};
use super::{JobFailureCause, SchedulerAction, SchedulerContext, WorkerId};

/// How long a job waits for one worker to report its finished attempts.
const FINISHED_ATTEMPTS_WAIT: Duration = Duration::from_secs(2);
const MAX_LOSSES_PER_TASK: u32 = 50;

impl ScheduledJob {
    /// Reconciles the attempts that the scheduler expects on a worker with those that the worker has registered.
    pub(super) fn join(
        &mut self,
        context: &mut SchedulerContext,
        worker: WorkerId,
        running: &[(AttemptId, AttemptPhase)],
    ) {
        context.actions.push(SchedulerAction::Open { worker, job: self.id });
        context.has_new_work = true;
        self.announcer.unsubscribe(worker);
        self.fetch_failures.forget(worker);
        (self.worker_use(worker).excluded_until, self.worker_use(worker).unreachable_until) = (None, None);
        let believed = self.worker_use(worker).attempts.clone();
        if self.policy.expect_finished_attempts || !believed.is_empty() {
            self.awaited.insert(worker, context.now + FINISHED_ATTEMPTS_WAIT);
        }
        for &(id, phase) in running {
            if believed.contains(&id) {
                if self.phase_of(worker, id) != Some(phase) {
                    self.advance(context, id, phase);
                }
            } else if self.has(id.task) && self.task(id.task).state == TaskState::Idle {
                self.enter(context, id, AttemptRecord { worker, phase, since: context.now, adopted: true });
                context.actions.push(SchedulerAction::Adopted { worker, attempt: id });
            } else {
                context.actions.push(SchedulerAction::Kill { worker, attempt: id });
                continue;
            }
            if phase == AttemptPhase::Shuffling {
                self.announcer.subscribe(context, worker);
            }
        }
        let gone = believed.into_iter().filter(|id| running.iter().all(|(other, _)| other != id)).collect();
        self.lose_attempts(context, worker, gone, 0);
    }

    pub(super) fn lose_worker(&mut self, context: &mut SchedulerContext, worker: WorkerId) {
        self.announcer.unsubscribe(worker);
        self.awaited.remove(&worker);
        self.fetch_failures.forget(worker);
        let worker_use = self.worker_use(worker);
        let (attempts, outputs) = (worker_use.attempts.iter().copied().collect(), worker_use.held.len() as u32);
        self.lose_attempts(context, worker, attempts, outputs);
        self.lose_outputs_of(context, worker);
    }

    pub(super) fn lose_attempts(
        &mut self,
        context: &mut SchedulerContext,
        worker: WorkerId,
        attempts: Vec<AttemptId>,
        outputs: u32,
    ) {
        for &id in &attempts {
            self.remove(context, id);
            self.count_loss(context, id.task);
            self.requeue(context, id.task);
        }
        if !attempts.is_empty() || outputs > 0 {
            context.actions.push(SchedulerAction::Lost { job: self.id, worker, attempts, outputs });
        }
    }

    /// Runs all of a worker's maps again at once, so that reducers need not find them missing one by one.
    pub(super) fn lose_outputs_of(&mut self, context: &mut SchedulerContext, holder: WorkerId) {
        for map in self.worker_use(holder).held.clone() {
            self.lose_output(context, map);
        }
    }

    pub(super) fn lose_output(&mut self, context: &mut SchedulerContext, map: u32) {
        if self.needs_maps() {
            self.count_loss(context, TaskId::map(map));
        }
        self.requeue(context, TaskId::map(map));
    }

    pub(super) fn lose_named(&mut self, context: &mut SchedulerContext, holder: WorkerId, name: MapOutputId) {
        let Some(map) = self.map_of(name) else { return };
        if self.worker_use(holder).held.contains(&map) && self.committed.digest(map) == Some(name.digest) {
            self.lose_output(context, map);
            self.note_lost_output(context, holder);
        }
    }

    pub(super) fn count_loss(&mut self, context: &SchedulerContext, id: TaskId) {
        self.attempt_counts.lost += 1;
        let task = self.task_mut(id);
        task.lost += u32::from(!context.is_restarting());
        if task.lost > MAX_LOSSES_PER_TASK {
            self.fatal_error.get_or_insert(JobFailureCause::LostTooOften(id));
        }
    }
}
