//! What a job thinks of each worker, and so where a task should not go.

use std::time::Duration;

use chunkmill_mapreduce_state::ids::TaskId;

use super::job::Job;
use super::records::{Attempt, Move, Seat};
use super::{Shared, WorkerId};

/// Failures in a row, with no success between, after which a worker is avoided. The job does not wait to see whether
/// others do better, since a broken worker fails far faster than a sound one works.
const FAILURES_TO_AVOID: u32 = 3;
const STRIKES_TO_AVOID: u32 = 2;
/// Then the worker gets another chance, so that passing trouble does not shrink the cluster for a long job.
const AVOID_FOR: Duration = Duration::from_secs(60);

impl Job {
    /// A worker that is avoided, or where the task has had trouble, gets it only when no better one is left.
    pub(super) fn suits(&self, shared: &Shared, task: Option<TaskId>, worker: WorkerId) -> bool {
        let (failures, moved) =
            task.map(|id| self.task(id)).map_or((&[][..], None), |task| (&task.failures, task.moved));
        let demerit = |worker| {
            let is_party = moved.is_some_and(|Move { from, holder }| worker == from || worker == holder);
            let troubles = failures.iter().filter(|(at, _)| *at == worker).count() + usize::from(is_party);
            (self.is_cut_off(shared, worker), troubles, self.avoids(shared, worker))
        };
        let own = demerit(worker);
        let is_better = |other| demerit(other) < own && self.can_use(shared, other);
        self.can_use(shared, worker) && (own == (false, 0, false) || !shared.roster.attached().any(is_better))
    }

    /// A worker that has just been outrun would hold the job up again with its next map. It still gets retries and
    /// backups, which have fewer places to go.
    pub(super) fn leaves_maps_to_others(&self, shared: &Shared, worker: WorkerId) -> bool {
        let was_outrun = |worker| {
            self.seats.get(&worker).and_then(|seat: &Seat| seat.outrun_until).is_some_and(|until| shared.now < until)
        };
        was_outrun(worker)
            && shared.roster.attached().any(|other| !was_outrun(other) && self.suits(shared, None, other))
    }

    pub(super) fn note_outrun(&mut self, shared: &Shared, task: TaskId, winner: &Attempt) {
        let earlier = self.attempts_of(task).filter(|(_, rival)| rival.since < winner.since);
        for worker in Vec::from_iter(earlier.map(|(_, rival)| rival.worker)) {
            self.seat(worker).outrun_until = Some(shared.now + AVOID_FOR);
        }
    }

    fn avoids(&self, shared: &Shared, worker: WorkerId) -> bool {
        self.seats.get(&worker).and_then(|seat| seat.avoided_until).is_some_and(|until| shared.now < until)
    }

    pub(super) fn is_cut_off(&self, shared: &Shared, worker: WorkerId) -> bool {
        self.seats.get(&worker).and_then(|seat| seat.cut_off_until).is_some_and(|until| shared.now < until)
    }

    pub(super) fn cut_off(&mut self, shared: &Shared, worker: WorkerId) {
        self.seat(worker).cut_off_until = Some(shared.now + AVOID_FOR);
    }

    fn avoid(&mut self, shared: &Shared, worker: WorkerId) {
        self.seat(worker).avoided_until = Some(shared.now + AVOID_FOR);
    }

    pub(super) fn note_failure(&mut self, shared: &Shared, worker: WorkerId) {
        self.seat(worker).failures_in_a_row += 1;
        if self.seat(worker).failures_in_a_row >= FAILURES_TO_AVOID {
            self.avoid(shared, worker);
        }
    }

    pub(super) fn note_win(&mut self, id: TaskId, winner: WorkerId) {
        self.seat(winner).failures_in_a_row = 0;
        self.task_mut(id).failures.clear();
        self.task_mut(id).moved = None;
    }

    pub(super) fn strike(&mut self, shared: &Shared, worker: WorkerId) {
        self.seat(worker).strikes += 1;
        if self.seat(worker).strikes >= STRIKES_TO_AVOID {
            self.avoid(shared, worker);
        }
    }
}
