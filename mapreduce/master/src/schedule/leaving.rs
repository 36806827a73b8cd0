//! Workers that go on purpose: for good by a drain, or for a moment by a restart. Neither counts against a task.

use std::collections::BTreeSet;
use std::time::Duration;

use chunkmill_mapreduce_state::ids::TaskId;

use super::job::Job;
use super::roster::Service;
use super::{Action, Circumstances, Scheduler, Shared, WorkerId};

/// After a clean stop, a worker's absence excuses losses for so many times `dead-after`.
const RESTART_PATIENCE: u32 = 6;
/// How long a job starts nothing after the file system has failed it during a restart.
const STORAGE_PAUSE: Duration = Duration::from_secs(1);

impl Scheduler {
    /// The workers that are being drained and that no job uses.
    pub fn released(&self) -> BTreeSet<WorkerId> {
        let is_used = |worker| self.jobs.values().any(|job| job.depends_on(&self.shared, worker));
        self.shared.roster.leaving().filter(|&worker| !is_used(worker)).collect()
    }

    pub(super) fn follow(&mut self, circumstances: Circumstances) {
        let shared = &mut self.shared;
        (shared.dead_after, shared.drain_grace) = (circumstances.dead_after, circumstances.drain_grace);
        shared.roster.set_departures(&circumstances.departures, shared.now);
        shared.stirred = true;
    }

    /// Its attempts run elsewhere at once. Its map outputs are waited for, as after a broken link.
    pub(super) fn let_stop(&mut self, worker: WorkerId) {
        let shared = &mut self.shared;
        shared.restart_until = shared.now + shared.dead_after * RESTART_PATIENCE;
        shared.roster.unlink(worker, shared.now);
        shared.actions.push(Action::Dismiss(worker));
        for job in self.jobs.values_mut() {
            job.awaited.remove(&worker);
            let attempts = job.seat(worker).attempts.iter().copied().collect();
            job.lose_attempts(shared, worker, attempts, 0);
        }
    }
}

impl Shared {
    pub(super) fn is_restarting(&self) -> bool {
        self.now < self.restart_until
    }
}

impl Job {
    fn depends_on(&self, shared: &Shared, worker: WorkerId) -> bool {
        let seat = self.seats.get(&worker);
        seat.is_some_and(|seat| !seat.attempts.is_empty() || (self.needs_maps() && !seat.held.is_empty()))
            || self.can_use(shared, worker)
    }

    /// Whether the job's time on a worker that is being drained is over.
    pub(super) fn must_vacate(&self, shared: &Shared, worker: WorkerId) -> bool {
        match shared.roster.get(worker).service {
            Service::Staying => false,
            Service::Leaving { since } => shared.now >= since + shared.drain_grace && !self.can_use(shared, worker),
            Service::Left => true,
        }
    }

    /// Has what it runs or keeps on such workers run elsewhere. Reducers may go on fetching from them meanwhile.
    pub(super) fn vacate(&mut self, shared: &mut Shared) {
        for worker in Vec::from_iter(shared.roster.leaving().filter(|&worker| self.must_vacate(shared, worker))) {
            for id in self.seat(worker).attempts.clone() {
                self.kill(shared, id);
                self.tally.lost += 1;
                self.requeue(shared, id.task);
            }
            for map in self.seat(worker).held.clone() {
                self.tally.lost += u32::from(self.needs_maps());
                self.requeue(shared, TaskId::map(map));
            }
        }
    }

    /// The task could not read or write while a node restarts. It is tried again, but not at once.
    pub(super) fn wait_out_restart(&mut self, shared: &Shared, task: TaskId) {
        self.count_loss(shared, task);
        self.not_before = self.not_before.max(shared.now + STORAGE_PAUSE);
    }
}
