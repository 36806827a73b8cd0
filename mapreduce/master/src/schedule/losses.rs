//! Workers that come and go, and the attempts and map outputs that go with them.

use std::time::Duration;

use chunkmill_mapreduce_protocol::link::AttemptPhase;
use chunkmill_mapreduce_state::ids::{AttemptId, OutputName, TaskId};

use super::job::Job;
use super::records::{Attempt, State};
use super::{Action, JobFailureCause, Shared, WorkerId};

/// How long a job waits for one worker's offers.
const OFFERS_WAIT: Duration = Duration::from_secs(2);
const MAX_LOSSES_PER_TASK: u32 = 50;

impl Job {
    /// Squares our picture of a worker with the attempts that it says it has.
    pub(super) fn join(&mut self, shared: &mut Shared, worker: WorkerId, running: &[(AttemptId, AttemptPhase)]) {
        shared.actions.push(Action::Open { worker, job: self.id });
        shared.stirred = true;
        self.feed.unsubscribe(worker);
        self.complaints.forget(worker);
        (self.seat(worker).avoided_until, self.seat(worker).cut_off_until) = (None, None);
        let believed = self.seat(worker).attempts.clone();
        if self.policy.expect_offers || !believed.is_empty() {
            self.awaited.insert(worker, shared.now + OFFERS_WAIT);
        }
        for &(id, phase) in running {
            if believed.contains(&id) {
                if self.step_of(worker, id) != Some(phase) {
                    self.advance(shared, id, phase);
                }
            } else if self.has(id.task) && self.task(id.task).state == State::Idle {
                self.enter(shared, id, Attempt { worker, phase, since: shared.now, adopted: true });
                shared.actions.push(Action::Adopted { worker, attempt: id });
            } else {
                shared.actions.push(Action::Kill { worker, attempt: id });
                continue;
            }
            if phase == AttemptPhase::Shuffling {
                self.feed.subscribe(shared, worker);
            }
        }
        let gone = believed.into_iter().filter(|id| running.iter().all(|(other, _)| other != id)).collect();
        self.lose_attempts(shared, worker, gone, 0);
    }

    pub(super) fn lose_worker(&mut self, shared: &mut Shared, worker: WorkerId) {
        self.feed.unsubscribe(worker);
        self.awaited.remove(&worker);
        self.complaints.forget(worker);
        let seat = self.seat(worker);
        let (attempts, outputs) = (seat.attempts.iter().copied().collect(), seat.held.len() as u32);
        self.lose_attempts(shared, worker, attempts, outputs);
        self.lose_outputs_of(shared, worker);
    }

    pub(super) fn lose_attempts(
        &mut self,
        shared: &mut Shared,
        worker: WorkerId,
        attempts: Vec<AttemptId>,
        outputs: u32,
    ) {
        for &id in &attempts {
            self.remove(shared, id);
            self.count_loss(shared, id.task);
            self.requeue(shared, id.task);
        }
        if !attempts.is_empty() || outputs > 0 {
            shared.actions.push(Action::Lost { job: self.id, worker, attempts, outputs });
        }
    }

    /// All at once, so that reducers need not find them missing one by one.
    pub(super) fn lose_outputs_of(&mut self, shared: &mut Shared, holder: WorkerId) {
        for map in self.seat(holder).held.clone() {
            self.lose_output(shared, map);
        }
    }

    pub(super) fn lose_output(&mut self, shared: &mut Shared, map: u32) {
        if self.needs_maps() {
            self.count_loss(shared, TaskId::map(map));
        }
        self.requeue(shared, TaskId::map(map));
    }

    pub(super) fn lose_named(&mut self, shared: &mut Shared, holder: WorkerId, name: OutputName) {
        let Some(map) = self.map_of(name) else { return };
        if self.seat(holder).held.contains(&map) && self.maps[map as usize].digest == Some(name.digest) {
            self.lose_output(shared, map);
            self.strike(shared, holder);
        }
    }

    pub(super) fn count_loss(&mut self, shared: &Shared, id: TaskId) {
        self.tally.lost += 1;
        let task = self.task_mut(id);
        task.lost += u32::from(!shared.is_restarting());
        if task.lost > MAX_LOSSES_PER_TASK {
            self.fatal_error.get_or_insert(JobFailureCause::LostTooOften(id));
        }
    }
}
