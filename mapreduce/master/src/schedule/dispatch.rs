//! Fills free slots: the job that uses the fewest goes first, and its maps go to their data if that can be soon.

use std::time::Duration;

use chunkmill_mapreduce_protocol::link::AttemptPhase;
use chunkmill_mapreduce_state::ids::TaskId;

use super::job::Job;
use super::queue::Line;
use super::{Action, Scheduler, Shared, WorkerId};

/// A worker waits about one map's time before it takes a map from its rack, within these bounds.
const LOCALITY_WAIT: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(3)];
const FIRST_LOCALITY_WAIT: Duration = Duration::from_secs(1);

impl Scheduler {
    pub(super) fn dispatch(&mut self, heard_from: Option<WorkerId>) {
        let everywhere = std::mem::take(&mut self.shared.stirred);
        for job in self.jobs.values_mut() {
            job.feed.flush_if_due(&mut self.shared);
            if job.wants_reducers(&self.shared) {
                let workers =
                    if everywhere { self.shared.roster.attached().collect() } else { Vec::from_iter(heard_from) };
                job.seat_reducers(&mut self.shared, workers);
            }
        }
        // One slot of each worker in turn, so that a small job spreads out.
        let mut workers = if everywhere { self.shared.roster.free().collect() } else { Vec::from_iter(heard_from) };
        while !workers.is_empty() && !self.jobs.is_empty() {
            workers.retain(|&worker| self.fill_slot(worker));
        }
    }

    fn fill_slot(&mut self, worker: WorkerId) -> bool {
        if !self.shared.roster.is_free(worker) {
            return false;
        }
        let mut jobs: Vec<_> = self.jobs.values_mut().collect();
        jobs.sort_by_key(|job| (job.slots_used, !job.reservation.workers.contains(&worker), job.last_turn));
        for job in jobs {
            if job.has_room(&self.shared, worker) && job.use_slot(&mut self.shared, worker) {
                self.shared.turns += 1;
                job.last_turn = self.shared.turns;
                job.note_turn(worker);
                return true;
            }
            if job.reserve(&self.shared, worker) {
                self.shared.reserved.insert(worker);
                break;
            }
        }
        false
    }
}

impl Job {
    fn may_start(&self, shared: &Shared) -> bool {
        shared.now >= self.not_before && self.awaited.values().all(|&until| shared.now >= until)
    }

    fn use_slot(&mut self, shared: &mut Shared, worker: WorkerId) -> bool {
        if let Some(map) = self.choose_map(shared, worker) {
            self.launch(shared, self.map_id(map), worker);
            return true;
        }
        let Some(attempt) = self.ready_reducer(worker) else { return false };
        self.advance(shared, attempt, AttemptPhase::Running);
        shared.actions.push(Action::GrantSlot { worker, attempt });
        true
    }

    fn wants_to_map(&self, shared: &Shared) -> bool {
        self.idle_maps > 0 && self.needs_maps() && self.may_start(shared)
    }

    fn retry_for(&self, shared: &Shared, worker: WorkerId) -> Option<u32> {
        self.retries.iter().copied().find(|&map| self.suits(shared, Some(self.map_id(map)), worker))
    }

    fn gets_fresh_maps(&self, shared: &Shared, worker: WorkerId) -> bool {
        self.suits(shared, None, worker) && !self.leaves_maps_to_others(shared, worker)
    }

    /// Whether the worker would be given a map, if it had room and had waited for one with input there.
    pub(super) fn has_map_for(&self, shared: &Shared, worker: WorkerId) -> bool {
        let has_fresh = self.idle_maps as usize > self.retries.len();
        self.wants_to_map(shared)
            && (self.retry_for(shared, worker).is_some() || (has_fresh && self.gets_fresh_maps(shared, worker)))
    }

    fn choose_map(&mut self, shared: &Shared, worker: WorkerId) -> Option<u32> {
        if !self.wants_to_map(shared) {
            self.seat(worker).wanting_since = None;
            return None;
        }
        let retry = self.retry_for(shared, worker);
        if retry.is_some() || !self.gets_fresh_maps(shared, worker) {
            return retry;
        }
        if let Some(map) = self.queue.first(Line::Worker(worker)).or_else(|| self.queue.first(Line::Homeless)) {
            self.seat(worker).wanting_since = None;
            return Some(map);
        }
        let waited = shared.now - *self.seat(worker).wanting_since.get_or_insert(shared.now);
        let patience = self.map_pace.mean().unwrap_or(FIRST_LOCALITY_WAIT).clamp(LOCALITY_WAIT[0], LOCALITY_WAIT[1]);
        let farther = [(Line::Rack(shared.roster.get(worker).rack), patience), (Line::Anywhere, patience * 3 / 2)];
        farther.into_iter().filter(|&(_, wait)| waited >= wait).find_map(|(line, _)| self.queue.first(line))
    }

    fn wants_reducers(&self, shared: &Shared) -> bool {
        !self.idle_reduces.is_empty() && (self.maps_logged > 0 || self.maps.is_empty()) && self.may_start(shared)
    }

    /// Reducers fetch without a slot. A worker gets as many as it can run at once, and one more while plenty are left,
    /// so that the next one's shuffle overlaps the last one's work.
    fn seat_reducers(&mut self, shared: &mut Shared, mut workers: Vec<WorkerId>) {
        workers.sort_by_cached_key(|worker| {
            let seat = self.seats.get(worker);
            (seat.map_or(0, |seat| seat.reducers), std::cmp::Reverse(seat.map_or(0, |seat| seat.held.len())))
        });
        workers.retain(|&worker| self.can_use(shared, worker));
        while !workers.is_empty() {
            workers.retain(|&worker| {
                let spare = u32::from(self.idle_reduces.len() > shared.roster.attached_count());
                if self.seat(worker).reducers >= self.places_on(shared, worker) + spare {
                    return false;
                }
                let mut idle = self.idle_reduces.iter().map(|&number| TaskId::reduce(number));
                let chosen = idle.find(|&task| self.suits(shared, Some(task), worker));
                chosen.map(|task| self.launch(shared, task, worker)).is_some()
            });
        }
    }
}
