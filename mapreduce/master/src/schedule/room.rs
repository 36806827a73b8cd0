//! Whether a job's tasks fit on a worker, and how one with large tasks gets room among many small ones.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use chunkmill_mapreduce_protocol::link::AttemptPhase;
use chunkmill_mapreduce_state::ids::AttemptId;

use super::job::Job;
use super::roster::Service;
use super::{JobFailureCause, NO_WORKERS_FOR, Shared, WorkerId};

/// A job that finds no room keeps one more worker for itself after each such wait, since those that it keeps may be
/// busy with long tasks.
const WIDEN_EVERY: Duration = Duration::from_secs(5);

/// The workers on which a job lets no later job start anything, until its own task fits.
#[derive(Default)]
pub(super) struct Reservation {
    pub workers: BTreeSet<WorkerId>,
    since: Option<Instant>,
}

impl Job {
    fn fits(&self, shared: &Shared, worker: WorkerId) -> bool {
        self.is_large_enough(shared, worker) && (self.policy.owner_is_admin || !shared.roster.get(worker).refuses_users)
    }

    fn is_large_enough(&self, shared: &Shared, worker: WorkerId) -> bool {
        let (offer, policy) = (shared.roster.get(worker).offer, &self.policy);
        offer.cores >= policy.demand.cores
            && (offer.memory_bytes >= policy.demand.memory_bytes || !policy.insists_on_memory)
    }

    /// A worker that is being drained serves only the jobs that no other can run.
    pub(super) fn can_use(&self, shared: &Shared, worker: WorkerId) -> bool {
        let would_do = |other| shared.roster.get(other).service == Service::Staying && self.fits(shared, other);
        let is_in_service = match shared.roster.get(worker).service {
            Service::Staying => true,
            Service::Leaving { .. } => !shared.roster.attached().any(would_do),
            Service::Left => false,
        };
        shared.roster.is_attached(worker) && is_in_service && self.fits(shared, worker)
    }

    /// A task that fits only by not insisting on its memory runs alone.
    pub(super) fn has_room(&self, shared: &Shared, worker: WorkerId) -> bool {
        let (worker, demand) = (shared.roster.get(worker), self.policy.demand);
        worker.busy.cores == 0 || worker.offer.minus(worker.busy).holds(demand) > 0
    }

    /// How many of its tasks the worker can run at once.
    pub(super) fn places_on(&self, shared: &Shared, worker: WorkerId) -> u32 {
        shared.roster.get(worker).offer.holds(self.policy.demand).max(1)
    }

    pub(super) fn ready_reducer(&self, worker: WorkerId) -> Option<AttemptId> {
        let here = self.seats.get(&worker).into_iter().flat_map(|seat| &seat.attempts);
        here.copied().find(|id| self.attempts[id].phase == AttemptPhase::Ready)
    }

    /// Called when the job could start nothing on a worker with a free slot. Says whether it keeps the worker.
    pub(super) fn reserve(&mut self, shared: &Shared, worker: WorkerId) -> bool {
        // A reducer's input is on this very worker.
        if self.ready_reducer(worker).is_some() {
            return true;
        }
        if !self.has_map_for(shared, worker) {
            self.reservation.workers.remove(&worker);
            if self.idle_maps == 0 {
                self.reservation = Reservation::default();
            }
            return false;
        }
        if self.reservation.workers.contains(&worker) || self.has_room(shared, worker) {
            return self.reservation.workers.contains(&worker);
        }
        let mut workers = std::mem::take(&mut self.reservation.workers);
        workers.retain(|&other| self.has_map_for(shared, other));
        let waited = shared.now - *self.reservation.since.get_or_insert(shared.now);
        let earned = 1 + waited.div_duration_f64(WIDEN_EVERY) as usize;
        // One worker is left to the others, so that they never stop altogether.
        let keeps = workers.len() < earned.min(shared.roster.attached_count().saturating_sub(1).max(1));
        workers.extend(keeps.then_some(worker));
        self.reservation.workers = workers;
        if keeps {
            // The wait for room counts as the wait for a map with input here.
            self.seat(worker).wanting_since.get_or_insert(shared.now);
        }
        keeps
    }

    pub(super) fn note_turn(&mut self, worker: WorkerId) {
        self.reservation.workers.remove(&worker);
        self.reservation.since = None;
    }

    /// Fails a job that none of the workers at hand can run. It waits only for one that could, and may come back.
    pub(super) fn check_fit(&mut self, shared: &Shared) {
        let roster = &shared.roster;
        if roster.attached_count() == 0 || roster.attached().any(|worker| self.can_use(shared, worker)) {
            self.unfit_since = None;
            return;
        }
        let in_service = |worker: &WorkerId| roster.get(*worker).service != Service::Left;
        let may_come = self.policy.resumed || roster.all().filter(in_service).any(|worker| self.fits(shared, worker));
        let since = *self.unfit_since.get_or_insert(shared.now);
        // A new leader gives all workers time to find it.
        let deadline = if may_come { since + NO_WORKERS_FOR } else { shared.started + shared.dead_after / 2 };
        if shared.now >= deadline {
            let demand = self.policy.demand;
            let offers = roster.attached().filter(in_service).map(|worker| (worker, roster.get(worker).offer));
            let closest = offers.max_by_key(|(_, offer)| (offer.cores.min(demand.cores), offer.memory_bytes));
            let refusing = roster.attached().filter(in_service).find(|&worker| self.is_large_enough(shared, worker));
            self.fatal_error
                .get_or_insert(refusing.map_or(JobFailureCause::NoFit { closest }, JobFailureCause::Unconfined));
        }
    }
}
