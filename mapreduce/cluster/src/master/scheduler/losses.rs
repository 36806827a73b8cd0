//! Workers that come and go, and the attempts and map outputs that go with them.

use std::time::{Duration, Instant};

use super::job::{Attempt, Job, Move, State};
use super::{Action, Doom, Shared, WorkerId};
use crate::ids::{AttemptId, Kind, OutputName, TaskId};
use crate::link::Step;

/// How long a job waits for one worker's offers.
const OFFERS_WAIT: Duration = Duration::from_secs(2);
const MAX_LOSSES_PER_TASK: u32 = 50;
/// A complaint that is not renewed is forgotten after this.
const COMPLAINT_LIFE: Duration = Duration::from_secs(30);

/// One worker's word that it cannot fetch from another.
pub(super) struct Complaint {
    by: WorkerId,
    first: Instant,
    last: Instant,
}

impl Job {
    /// Squares our picture of a worker with the attempts that it says it has.
    pub(super) fn join(&mut self, shared: &mut Shared, worker: WorkerId, running: &[(AttemptId, Step)]) {
        shared.actions.push(Action::Open { worker, job: self.id });
        shared.stirred = true;
        self.feed.unsubscribe(worker);
        self.complaints.remove(&worker);
        self.seat(worker).avoided_until = None;
        let believed = self.seat(worker).attempts.clone();
        if self.policy.expect_offers || !believed.is_empty() {
            self.awaited.insert(worker, shared.now + OFFERS_WAIT);
        }
        for &(id, step) in running {
            if believed.contains(&id) {
                if self.step_of(worker, id) != Some(step) {
                    self.advance(shared, id, step);
                }
            } else if self.has(id.task) && self.task(id.task).state == State::Idle {
                self.enter(shared, id, Attempt { worker, step, since: shared.now, adopted: true });
            } else {
                shared.actions.push(Action::Kill { worker, attempt: id });
                continue;
            }
            if step == Step::Shuffling {
                self.feed.subscribe(shared, worker);
            }
        }
        for id in believed.into_iter().filter(|id| running.iter().all(|(other, _)| other != id)) {
            self.lose_attempt(shared, id);
        }
    }

    pub(super) fn lose_worker(&mut self, shared: &mut Shared, worker: WorkerId) {
        self.feed.unsubscribe(worker);
        self.awaited.remove(&worker);
        for id in self.seat(worker).attempts.clone() {
            self.lose_attempt(shared, id);
        }
        self.lose_outputs_of(shared, worker);
    }

    fn lose_attempt(&mut self, shared: &mut Shared, id: AttemptId) {
        self.remove(shared, id);
        self.count_loss(id.task);
        self.requeue(shared, id.task);
    }

    /// All at once, so that reducers need not find them missing one by one.
    fn lose_outputs_of(&mut self, shared: &mut Shared, holder: WorkerId) {
        self.complaints.remove(&holder);
        for map in self.seat(holder).held.clone() {
            self.lose_output(shared, map);
        }
    }

    pub(super) fn lose_output(&mut self, shared: &mut Shared, map: u32) {
        if self.needs_maps() {
            self.count_loss(TaskId::map(map));
        }
        self.requeue(shared, TaskId::map(map));
    }

    pub(super) fn lose_named(&mut self, shared: &mut Shared, holder: WorkerId, name: OutputName) {
        let Some(&map) = self.maps_by_key.get(&name.split_key) else { return };
        if self.seat(holder).held.contains(&map) && self.maps[map as usize].digest == Some(name.digest) {
            self.lose_output(shared, map);
            self.strike(shared, holder);
        }
    }

    pub(super) fn count_loss(&mut self, id: TaskId) {
        self.tally.lost += 1;
        let task = self.task_mut(id);
        task.lost += 1;
        if task.lost > MAX_LOSSES_PER_TASK {
            self.doom.get_or_insert(Doom::LostTooOften(id));
        }
    }

    /// One worker's failure to fetch may be its own fault, so it takes two to condemn a holder's outputs.
    /// A worker that stays alone in its complaint has its reducer moved to a third, which brings the second opinion.
    pub(super) fn complaint(&mut self, shared: &mut Shared, by: WorkerId, id: AttemptId, holder: WorkerId) {
        let holds_any = self.seats.get(&holder).is_some_and(|seat| !seat.held.is_empty());
        if self.step_of(by, id) != Some(Step::Shuffling) || id.task.kind != Kind::Reduce || !holds_any {
            return;
        }
        let now = shared.now;
        let complaints = self.complaints.entry(holder).or_default();
        complaints.retain(|complaint| now < complaint.last + COMPLAINT_LIFE);
        let own = complaints.iter().position(|complaint| complaint.by == by);
        let first = own.map_or(now, |index| complaints.swap_remove(index).first);
        complaints.push(Complaint { by, first, last: now });

        let seconded = complaints.len() > 1;
        let overdue = now >= first + shared.dead_after;
        let moved_before = self.task(id.task).moved.is_some();
        if seconded || (overdue && moved_before) {
            self.lose_outputs_of(shared, holder);
            self.avoid(shared, holder);
        } else if overdue {
            self.task_mut(id.task).moved = Some(Move { from: by, holder });
            self.kill(shared, id);
            self.count_loss(id.task);
            self.requeue(shared, id.task);
        }
    }
}
