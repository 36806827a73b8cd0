//! Assigns tasks to free slots. The job that uses the fewest slots goes first, and a map waits briefly for a worker
//! that holds its input (delay scheduling).

use std::time::Duration;

use chunkmill_mapreduce_protocol::link::AttemptPhase;
use chunkmill_mapreduce_state::ids::TaskId;

use super::job::ScheduledJob;
use super::locality_queue::Preference;
use super::{Scheduler, SchedulerAction, SchedulerContext, WorkerId};

/// A worker waits about one map's time before it takes a map from its rack, within these bounds.
const LOCALITY_WAIT: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(3)];
const FIRST_LOCALITY_WAIT: Duration = Duration::from_secs(1);

impl Scheduler {
    pub(super) fn dispatch(&mut self, heard_from: Option<WorkerId>) {
        let everywhere = std::mem::take(&mut self.context.has_new_work);
        for job in self.jobs.values_mut() {
            job.announcer.flush_if_due(&mut self.context);
            if job.wants_reducers(&self.context) {
                let workers =
                    if everywhere { self.context.registry.attached().collect() } else { Vec::from_iter(heard_from) };
                job.assign_reducers(&mut self.context, workers);
            }
        }
        // One slot of each worker in turn, so that a small job spreads out.
        let mut workers = if everywhere { self.context.registry.free().collect() } else { Vec::from_iter(heard_from) };
        while !workers.is_empty() && !self.jobs.is_empty() {
            workers.retain(|&worker| self.fill_slot(worker));
        }
    }

    fn fill_slot(&mut self, worker: WorkerId) -> bool {
        if !self.context.registry.is_free(worker) {
            return false;
        }
        let mut jobs: Vec<_> = self.jobs.values_mut().collect();
        jobs.sort_by_key(|job| (job.slots_used, !job.reservation.workers.contains(&worker), job.last_turn));
        let mut are_gpus_reserved = false;
        for job in jobs {
            if are_gpus_reserved && job.policy.demand.gpus > 0 {
                continue;
            }
            if job.has_free_resources(&self.context, worker) && job.use_slot(&mut self.context, worker) {
                self.context.turns += 1;
                job.last_turn = self.context.turns;
                job.note_turn(worker);
                return true;
            }
            if !job.reserve(&self.context, worker) {
                continue;
            }
            // Slots do not stand idle while a task waits for a GPU.
            if job.lacks_gpus(&self.context, worker) {
                are_gpus_reserved = true;
                self.context.reserved_gpus.insert(worker);
            } else {
                self.context.reserved.insert(worker);
                break;
            }
        }
        false
    }
}

impl ScheduledJob {
    fn may_start(&self, context: &SchedulerContext) -> bool {
        context.now >= self.not_before && self.awaited.values().all(|&until| context.now >= until)
    }

    fn use_slot(&mut self, context: &mut SchedulerContext, worker: WorkerId) -> bool {
        if let Some(map) = self.choose_map(context, worker) {
            self.launch(context, self.map_id(map), worker);
            return true;
        }
        let Some(attempt) = self.ready_reducer(worker) else { return false };
        self.advance(context, attempt, AttemptPhase::Running);
        context.actions.push(SchedulerAction::GrantSlot { worker, attempt });
        true
    }

    fn wants_to_map(&self, context: &SchedulerContext) -> bool {
        self.idle_maps > 0 && self.needs_maps() && self.may_start(context)
    }

    fn retry_for(&self, context: &SchedulerContext, worker: WorkerId) -> Option<u32> {
        self.retries.iter().copied().find(|&map| self.is_suitable(context, Some(self.map_id(map)), worker))
    }

    fn gets_fresh_maps(&self, context: &SchedulerContext, worker: WorkerId) -> bool {
        self.is_suitable(context, None, worker) && !self.leaves_maps_to_others(context, worker)
    }

    /// Whether the worker would be given a map, if it had free resources and its locality wait were over.
    pub(super) fn has_map_for(&self, context: &SchedulerContext, worker: WorkerId) -> bool {
        let has_fresh = self.idle_maps as usize > self.retries.len();
        self.wants_to_map(context)
            && (self.retry_for(context, worker).is_some() || (has_fresh && self.gets_fresh_maps(context, worker)))
    }

    fn choose_map(&mut self, context: &SchedulerContext, worker: WorkerId) -> Option<u32> {
        if !self.wants_to_map(context) {
            self.worker_use(worker).locality_wait_since = None;
            return None;
        }
        let retry = self.retry_for(context, worker);
        if retry.is_some() || !self.gets_fresh_maps(context, worker) {
            return retry;
        }
        if let Some(map) =
            self.queue.first(Preference::Worker(worker)).or_else(|| self.queue.first(Preference::Indifferent))
        {
            self.worker_use(worker).locality_wait_since = None;
            return Some(map);
        }
        let waited = context.now - *self.worker_use(worker).locality_wait_since.get_or_insert(context.now);
        let timeout =
            self.map_durations.mean().unwrap_or(FIRST_LOCALITY_WAIT).clamp(LOCALITY_WAIT[0], LOCALITY_WAIT[1]);
        let farther =
            [(Preference::Rack(context.registry.get(worker).rack), timeout), (Preference::Anywhere, timeout * 3 / 2)];
        farther.into_iter().filter(|&(_, wait)| waited >= wait).find_map(|(preference, _)| self.queue.first(preference))
    }

    fn wants_reducers(&self, context: &SchedulerContext) -> bool {
        !self.idle_reduces.is_empty() && (self.committed.count() > 0 || self.maps.is_empty()) && self.may_start(context)
    }

    /// Reducers fetch without a slot. A worker gets as many as it can run at once, and one more while plenty are left,
    /// so that the next one's shuffle overlaps the last one's work.
    fn assign_reducers(&mut self, context: &mut SchedulerContext, mut workers: Vec<WorkerId>) {
        workers.sort_by_cached_key(|worker| {
            let worker_use = self.worker_uses.get(worker);
            (
                worker_use.map_or(0, |worker_use| worker_use.reducers),
                std::cmp::Reverse(worker_use.map_or(0, |worker_use| worker_use.held.len())),
            )
        });
        workers.retain(|&worker| self.can_use(context, worker));
        while !workers.is_empty() {
            workers.retain(|&worker| {
                let spare = u32::from(self.idle_reduces.len() > context.registry.attached_count());
                if self.worker_use(worker).reducers >= self.capacity_on(context, worker) + spare {
                    return false;
                }
                let mut idle = self.idle_reduces.iter().map(|&number| TaskId::reduce(number));
                let chosen = idle.find(|&task| self.is_suitable(context, Some(task), worker));
                chosen.map(|task| self.launch(context, task, worker)).is_some()
            });
        }
    }
}
