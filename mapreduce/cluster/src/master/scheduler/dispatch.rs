//! Fills free slots: the job that uses the fewest goes first, and its maps go to their data if that can be soon.

use std::time::Duration;

use super::job::{Job, State};
use super::queue::Line;
use super::{Action, Scheduler, Shared, WorkerId};
use crate::ids::TaskId;
use crate::link::Step;

/// A worker waits about one map's time before it takes a map from its rack, within these bounds.
const LOCALITY_WAIT: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(3)];
const FIRST_LOCALITY_WAIT: Duration = Duration::from_secs(1);

impl Scheduler {
    pub(super) fn dispatch(&mut self, heard_from: Option<WorkerId>) {
        let everywhere = std::mem::take(&mut self.shared.stirred);
        for job in self.jobs.values_mut() {
            job.feed.flush_if_due(&mut self.shared);
            if job.wants_reducers(&self.shared) {
                let workers = if everywhere { self.shared.roster.attached() } else { Vec::from_iter(heard_from) };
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
        jobs.sort_by_key(|job| (job.slots_used, job.last_turn));
        let Some(job) = jobs.into_iter().find_map(|job| job.use_slot(&mut self.shared, worker).then_some(job)) else {
            return false;
        };
        self.shared.turns += 1;
        job.last_turn = self.shared.turns;
        true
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
        let here = self.seats.get(&worker).into_iter().flat_map(|seat| &seat.attempts);
        let Some(attempt) = here.copied().find(|id| self.attempts[id].step == Step::Ready) else { return false };
        self.advance(shared, attempt, Step::Running);
        shared.actions.push(Action::Proceed { worker, attempt });
        true
    }

    fn choose_map(&mut self, shared: &Shared, worker: WorkerId) -> Option<u32> {
        if self.idle_maps == 0 || !self.needs_maps() || !self.may_start(shared) {
            self.seat(worker).wanting_since = None;
            return None;
        }
        let retry = self.retries.iter().copied().find(|&map| self.suits(shared, Some(self.map_id(map)), worker));
        if retry.is_some() || !self.suits(shared, None, worker) || self.leaves_maps_to_others(shared, worker) {
            return retry;
        }
        if let Some(map) = self.pop(Line::Worker(worker)).or_else(|| self.pop(Line::Homeless)) {
            self.seat(worker).wanting_since = None;
            return Some(map);
        }
        let waited = shared.now - *self.seat(worker).wanting_since.get_or_insert(shared.now);
        let patience = self.map_pace.mean().unwrap_or(FIRST_LOCALITY_WAIT).clamp(LOCALITY_WAIT[0], LOCALITY_WAIT[1]);
        let farther = [(Line::Rack(shared.roster.get(worker).rack), patience), (Line::Anywhere, patience * 3 / 2)];
        farther.into_iter().filter(|&(_, wait)| waited >= wait).find_map(|(line, _)| self.pop(line))
    }

    fn pop(&mut self, line: Line) -> Option<u32> {
        let maps = &self.maps;
        self.queue.pop(line, |map| maps[map as usize].state == State::Idle && maps[map as usize].failures.is_empty())
    }

    fn wants_reducers(&self, shared: &Shared) -> bool {
        !self.idle_reduces.is_empty() && (self.maps_logged > 0 || self.maps.is_empty()) && self.may_start(shared)
    }

    /// Reducers fetch without a slot. A worker gets one for each of its slots, and one more while plenty are left,
    /// so that the next one's shuffle overlaps the last one's work.
    fn seat_reducers(&mut self, shared: &mut Shared, mut workers: Vec<WorkerId>) {
        workers.sort_by_cached_key(|worker| {
            let seat = self.seats.get(worker);
            (seat.map_or(0, |seat| seat.reducers), std::cmp::Reverse(seat.map_or(0, |seat| seat.held.len())))
        });
        while !workers.is_empty() {
            workers.retain(|&worker| {
                let spare = u32::from(self.idle_reduces.len() > shared.roster.attached_count());
                if self.seat(worker).reducers >= shared.roster.get(worker).slots + spare {
                    return false;
                }
                let mut idle = self.idle_reduces.iter().map(|&number| TaskId::reduce(number));
                let chosen = idle.find(|&task| self.suits(shared, Some(task), worker));
                chosen.map(|task| self.launch(shared, task, worker)).is_some()
            });
        }
    }
}
