//! Decides whether a job's tasks fit a worker's cores, memory, GPUs and labels, and reserves workers so that small
//! tasks cannot starve large ones.

use std::time::Duration;

use chunkmill_mapreduce_protocol::link::AttemptPhase;
use chunkmill_mapreduce_protocol::resources::Resources;
use chunkmill_mapreduce_state::ids::AttemptId;

use super::job::ScheduledJob;
use super::records::Reservation;
use super::worker_registry::WorkerAvailability;
use super::{JobFailureCause, NO_WORKERS_FOR, SchedulerContext, WorkerId};

/// A job whose task still cannot start reserves one more worker after each such wait, since those that it has reserved
/// may be busy with long tasks.
const WIDEN_EVERY: Duration = Duration::from_secs(5);

impl ScheduledJob {
    fn fits(&self, context: &SchedulerContext, worker: WorkerId) -> bool {
        self.is_large_enough(context, worker)
            && self.has_labels(context, worker)
            && (self.policy.owner_is_admin || !context.registry.get(worker).refuses_users)
    }

    fn has_labels(&self, context: &SchedulerContext, worker: WorkerId) -> bool {
        let required = &self.policy.required_labels;
        required.is_empty() || context.registry.labels(worker).is_some_and(|labels| labels.satisfy(required))
    }

    fn is_large_enough(&self, context: &SchedulerContext, worker: WorkerId) -> bool {
        let (capacity, policy) = (context.registry.get(worker).capacity, &self.policy);
        capacity.cores >= policy.demand.cores
            && capacity.gpus >= policy.demand.gpus
            && (capacity.memory_bytes >= policy.demand.memory_bytes || !policy.requires_memory)
    }

    /// A worker that is being drained serves only the jobs that no other can run.
    pub(super) fn can_use(&self, context: &SchedulerContext, worker: WorkerId) -> bool {
        let would_do = |other| {
            context.registry.get(other).availability == WorkerAvailability::InService && self.fits(context, other)
        };
        let is_in_service = match context.registry.get(worker).availability {
            WorkerAvailability::InService => true,
            WorkerAvailability::Draining { .. } => !context.registry.attached().any(would_do),
            WorkerAvailability::Drained => false,
        };
        context.registry.is_attached(worker) && is_in_service && self.fits(context, worker)
    }

    /// Whether one more task fits now.
    pub(super) fn has_free_resources(&self, context: &SchedulerContext, worker: WorkerId) -> bool {
        let worker = context.registry.get(worker);
        self.fits_beside(worker.capacity, worker.busy)
    }

    /// A task that is too large for the worker, but has set no memory limit, runs alone.
    pub(super) fn fits_beside(&self, capacity: Resources, busy: Resources) -> bool {
        busy.cores == 0 || capacity.minus(busy).holds(self.policy.demand) > 0
    }

    /// Whether one more task would have to wait for a GPU there.
    pub(super) fn lacks_gpus(&self, context: &SchedulerContext, worker: WorkerId) -> bool {
        let worker = context.registry.get(worker);
        worker.capacity.minus(worker.busy).gpus < self.policy.demand.gpus
    }

    /// How many of its tasks the worker can run at once.
    pub(super) fn capacity_on(&self, context: &SchedulerContext, worker: WorkerId) -> u32 {
        context.registry.get(worker).capacity.holds(self.policy.demand).max(1)
    }

    pub(super) fn ready_reducer(&self, worker: WorkerId) -> Option<AttemptId> {
        let here = self.worker_uses.get(&worker).into_iter().flat_map(|worker_use| &worker_use.attempts);
        here.copied().find(|id| self.attempts[id].phase == AttemptPhase::Ready)
    }

    /// Called when the job could start nothing on a worker with a free slot. Returns whether it reserves the worker.
    pub(super) fn reserve(&mut self, context: &SchedulerContext, worker: WorkerId) -> bool {
        // A reducer's input is on this very worker.
        if self.ready_reducer(worker).is_some() {
            return true;
        }
        if !self.has_map_for(context, worker) {
            self.reservation.workers.remove(&worker);
            if self.idle_maps == 0 {
                self.reservation = Reservation::default();
            }
            return false;
        }
        if self.reservation.workers.contains(&worker) || self.has_free_resources(context, worker) {
            return self.reservation.workers.contains(&worker);
        }
        let mut workers = std::mem::take(&mut self.reservation.workers);
        workers.retain(|&other| self.has_map_for(context, other));
        let waited = context.now - *self.reservation.since.get_or_insert(context.now);
        let earned = 1 + waited.div_duration_f64(WIDEN_EVERY) as usize;
        // One worker is left to the others, so that they never stop altogether.
        let keeps = workers.len() < earned.min(context.registry.attached_count().saturating_sub(1).max(1));
        workers.extend(keeps.then_some(worker));
        self.reservation.workers = workers;
        if keeps {
            // The wait for free resources also counts as the locality wait.
            self.worker_use(worker).locality_wait_since.get_or_insert(context.now);
        }
        keeps
    }

    /// Whether some job keeps what this one's tasks would take of the worker.
    pub(super) fn is_reserved(&self, context: &SchedulerContext, worker: WorkerId) -> bool {
        context.reserved.contains(&worker) || (self.policy.demand.gpus > 0 && context.reserved_gpus.contains(&worker))
    }

    pub(super) fn note_turn(&mut self, context: &mut SchedulerContext, worker: WorkerId) {
        context.turns += 1;
        (self.last_turn, context.users.get_mut(self.owner).last_turn) = (context.turns, context.turns);
        self.reservation.workers.remove(&worker);
        self.reservation.since = None;
    }

    /// Fails a job that no available worker can run. It waits only if a worker that could run it may come back.
    pub(super) fn check_fit(&mut self, context: &SchedulerContext) {
        let registry = &context.registry;
        self.fits_on = self.fits_on.into_iter().chain(registry.attached()).find(|&it| self.can_use(context, it));
        if registry.attached_count() == 0 || self.fits_on.is_some() {
            self.unfit_since = None;
            return;
        }
        let in_service = |worker: &WorkerId| registry.get(*worker).availability != WorkerAvailability::Drained;
        let may_come =
            self.policy.resumed || registry.all().filter(in_service).any(|worker| self.fits(context, worker));
        let since = *self.unfit_since.get_or_insert(context.now);
        // A new leader gives all workers time to find it.
        let deadline = if may_come { since + NO_WORKERS_FOR } else { context.started + context.dead_after / 2 };
        if context.now >= deadline {
            let cause = self.misfit(context, registry.attached().filter(in_service).collect());
            self.fatal_error.get_or_insert(cause);
        }
    }

    /// Why none of these workers can run the job.
    fn misfit(&self, context: &SchedulerContext, in_service: Vec<WorkerId>) -> JobFailureCause {
        let (demand, labelled) = (self.policy.demand, in_service.iter().filter(|&&it| self.has_labels(context, it)));
        if let Some(&refusing) = labelled.clone().find(|&&worker| self.is_large_enough(context, worker)) {
            return JobFailureCause::Unconfined(refusing);
        }
        let capacities = labelled.map(|&worker| (worker, context.registry.get(worker).capacity));
        match capacities.max_by_key(|(_, it)| (it.gpus.min(demand.gpus), it.cores.min(demand.cores), it.memory_bytes)) {
            None if !in_service.is_empty() => JobFailureCause::NoLabels,
            closest => JobFailureCause::NoFit { closest },
        }
    }
}
