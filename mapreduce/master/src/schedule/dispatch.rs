//! Assigns tasks to free slots. Jobs are asked in the order of their fair shares, and a map waits briefly for a worker
//! that holds its input (delay scheduling).

use std::time::Duration;

use chunkmill_mapreduce_protocol::link::AttemptPhase;
use chunkmill_mapreduce_state::ids::TaskId;

use super::fair_share::sort_by_turn;
use super::job::ScheduledJob;
use super::locality_queue::Preference;
use super::{Scheduler, SchedulerAction, SchedulerContext, WorkerId};

/// A worker waits about one map's time before it takes a map from its rack, within these bounds.
const LOCALITY_WAIT: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(3)];
const FIRST_LOCALITY_WAIT: Duration = Duration::from_secs(1);

/// A worker looks for a cached input among this many of its next maps. If it looked further, the maps of slow or dead
/// workers would pile up until the job's end, and then have to run far from their input.
const CACHED_WITHIN_MAPS: usize = 8;

/// Whether a map that lacks its input on a worker waits for a better one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Locality {
    Awaited,
    Waived,
}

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
        sort_by_turn(&mut jobs, &self.context, worker);
        let mut are_gpus_reserved = false;
        for place in 0..jobs.len() {
            let (earlier, [job, ..]) = jobs.split_at_mut(place) else { break };
            if are_gpus_reserved && job.policy.demand.gpus > 0 {
                continue;
            }
            if job.has_free_resources(&self.context, worker)
                && job.use_slot(&mut self.context, worker, Locality::Awaited)
            {
                let siblings = earlier.iter_mut().filter(|other| other.owner == job.owner);
                siblings.for_each(|other| other.note_passed_over(&self.context));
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
    pub(super) fn may_start(&self, context: &SchedulerContext) -> bool {
        context.now >= self.not_before && self.awaited.values().all(|&until| context.now >= until)
    }

    fn use_slot(&mut self, context: &mut SchedulerContext, worker: WorkerId, locality: Locality) -> bool {
        let started = if let Some(map) = self.choose_map(context, worker, locality) {
            self.launch(context, self.map_id(map), worker)
        } else if let Some(attempt) = self.ready_reducer(worker) {
            self.advance(context, attempt, AttemptPhase::Running);
            context.actions.push(SchedulerAction::GrantSlot { worker, attempt });
            attempt
        } else {
            return false;
        };
        self.end_starvation(context, started);
        self.note_turn(context, worker);
        true
    }

    /// Starts a task at once on a worker for which it [has one](Self::has_task_for).
    pub(super) fn use_freed_slot(&mut self, context: &mut SchedulerContext, worker: WorkerId) {
        let is_used = self.use_slot(context, worker, Locality::Waived);
        debug_assert!(is_used, "attempts were preempted in vain");
    }

    pub(super) fn waits_for_slot(&self, context: &SchedulerContext) -> bool {
        self.ready > 0 || self.wants_to_map(context)
    }

    pub(super) fn has_task_for(&self, context: &SchedulerContext, worker: WorkerId) -> bool {
        self.has_map_for(context, worker)
            || (self.ready_reducer(worker).is_some() && context.registry.is_attached(worker))
    }

    pub(super) fn wants_to_map(&self, context: &SchedulerContext) -> bool {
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

    fn choose_map(&mut self, context: &SchedulerContext, worker: WorkerId, locality: Locality) -> Option<u32> {
        if !self.wants_to_map(context) {
            self.worker_use(worker).locality_wait_since = None;
            return None;
        }
        let retry = self.retry_for(context, worker);
        if retry.is_some() || !self.gets_fresh_maps(context, worker) {
            return retry;
        }
        if let Some(map) = self.local_map(worker).or_else(|| self.queue.first(Preference::Indifferent)) {
            self.worker_use(worker).locality_wait_since = None;
            return Some(map);
        }
        let waited = context.now - *self.worker_use(worker).locality_wait_since.get_or_insert(context.now);
        let timeout =
            self.map_durations.mean().unwrap_or(FIRST_LOCALITY_WAIT).clamp(LOCALITY_WAIT[0], LOCALITY_WAIT[1]);
        let farther =
            [(Preference::Rack(context.registry.get(worker).rack), timeout), (Preference::Anywhere, timeout * 3 / 2)];
        let is_over = |wait| waited >= wait || locality == Locality::Waived;
        farther.into_iter().filter(|&(_, wait)| is_over(wait)).find_map(|(preference, _)| self.queue.first(preference))
    }

    /// A map's first host may have its input in the page cache.
    fn local_map(&self, worker: WorkerId) -> Option<u32> {
        let local = || self.queue.in_order(Preference::Worker(worker));
        let is_cached = |&map: &u32| self.maps[map as usize].hosts[0].worker == worker;
        local().take(CACHED_WITHIN_MAPS).find(is_cached).or_else(|| local().next())
    }

    fn is_fetching(&self, worker: WorkerId) -> bool {
        let mut attempts = self.worker_uses.get(&worker).into_iter().flat_map(|worker_use| &worker_use.attempts);
        attempts.any(|id| self.attempts[id].phase == AttemptPhase::Shuffling)
    }

    fn wants_reducers(&self, context: &SchedulerContext) -> bool {
        !self.idle_reduces.is_empty() && (self.committed.count() > 0 || self.maps.is_empty()) && self.may_start(context)
    }

    /// Reducers fetch without a slot. A worker gets as many as it can run at once, and one more while plenty are left,
    /// so that the next one's shuffle overlaps the last one's work. Whenever all of those have fetched, it gets another,
    /// up to twice its slots, so that its link does not stand idle.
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
                let capacity = self.capacity_on(context, worker);
                let spare = match self.is_fetching(worker) {
                    true => u32::from(self.idle_reduces.len() > context.registry.attached_count()),
                    false => capacity,
                };
                if self.worker_use(worker).reducers >= capacity + spare {
                    return false;
                }
                let mut idle = self.idle_reduces.iter().map(|&number| TaskId::reduce(number));
                let chosen = idle.find(|&task| self.is_suitable(context, Some(task), worker));
                chosen.map(|task| self.launch(context, task, worker)).is_some()
            });
        }
    }
}
