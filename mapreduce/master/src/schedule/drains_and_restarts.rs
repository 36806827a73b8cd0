//! Handles workers that leave on purpose: for good by a drain, or briefly by a restart. Neither counts against a task.

use std::collections::BTreeSet;
use std::time::Duration;

use chunkmill_mapreduce_state::ids::TaskId;

use super::job::ScheduledJob;
use super::worker_registry::WorkerAvailability;
use super::{ClusterConditions, Scheduler, SchedulerAction, SchedulerContext, WorkerId};

/// For this many times `dead-after` after a worker's clean stop, lost attempts do not count towards a task's limit.
const RESTART_GRACE_FACTOR: u32 = 6;
/// How long a job starts nothing after the file system has failed it during a restart.
const STORAGE_PAUSE: Duration = Duration::from_secs(1);

impl Scheduler {
    /// The workers that are being drained and that no job uses.
    pub fn released(&self) -> BTreeSet<WorkerId> {
        let is_used = |worker| self.jobs.values().any(|job| job.depends_on(&self.context, worker));
        self.context.registry.leaving().filter(|&worker| !is_used(worker)).collect()
    }

    pub(super) fn follow(&mut self, conditions: ClusterConditions) {
        let context = &mut self.context;
        (context.dead_after, context.drain_grace) = (conditions.dead_after, conditions.drain_grace);
        context.preempt_after = conditions.preempt_after;
        context.users.set_weights(conditions.weights);
        context.registry.set_drain_states(&conditions.drain_states, context.now);
        context.has_new_work = true;
    }

    /// The worker's attempts run elsewhere at once. Its map outputs are waited for, as after a broken link.
    pub(super) fn handle_clean_stop(&mut self, worker: WorkerId) {
        let context = &mut self.context;
        context.restart_until = context.now + context.dead_after * RESTART_GRACE_FACTOR;
        context.registry.unlink(worker, context.now);
        context.actions.push(SchedulerAction::Disconnect(worker));
        for job in self.jobs.values_mut() {
            job.awaited.remove(&worker);
            let attempts = job.worker_use(worker).attempts.iter().copied().collect();
            job.lose_attempts(context, worker, attempts, 0);
        }
    }
}

impl SchedulerContext {
    pub(super) fn is_restarting(&self) -> bool {
        self.now < self.restart_until
    }
}

impl ScheduledJob {
    fn depends_on(&self, context: &SchedulerContext, worker: WorkerId) -> bool {
        let worker_use = self.worker_uses.get(&worker);
        worker_use.is_some_and(|worker_use| {
            !worker_use.attempts.is_empty() || (self.needs_maps() && !worker_use.held.is_empty())
        }) || self.can_use(context, worker)
    }

    /// Whether the job's time on a worker that is being drained is over.
    pub(super) fn must_vacate(&self, context: &SchedulerContext, worker: WorkerId) -> bool {
        match context.registry.get(worker).availability {
            WorkerAvailability::InService => false,
            WorkerAvailability::Draining { since } => {
                context.now >= since + context.drain_grace && !self.can_use(context, worker)
            }
            WorkerAvailability::Drained => true,
        }
    }

    /// Moves the job's attempts and map outputs off workers whose drain grace is over. Reducers may go on fetching from
    /// them meanwhile.
    pub(super) fn vacate(&mut self, context: &mut SchedulerContext) {
        for worker in Vec::from_iter(context.registry.leaving().filter(|&worker| self.must_vacate(context, worker))) {
            for id in self.worker_use(worker).attempts.clone() {
                self.kill(context, id);
                self.attempt_counts.lost += 1;
                self.requeue(context, id.task);
            }
            for map in self.worker_use(worker).held.clone() {
                self.attempt_counts.lost += u32::from(self.needs_maps());
                self.requeue(context, TaskId::map(map));
            }
        }
    }

    /// The task could not read or write while a node restarts. It is tried again, but not at once.
    pub(super) fn wait_out_restart(&mut self, context: &SchedulerContext, task: TaskId) {
        self.count_loss(context, task);
        self.not_before = self.not_before.max(context.now + STORAGE_PAUSE);
    }
}
