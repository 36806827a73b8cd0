//! What follows when an attempt succeeds or fails, or a worker offers what it has.

use std::time::Duration;

use chunkmill_mapreduce_protocol::failure::{Failure, FailureCause};
use chunkmill_mapreduce_protocol::link::{AttemptOutcome, AttemptPhase};
use chunkmill_mapreduce_protocol::output_locations::MapOutputLocation;
use chunkmill_mapreduce_state::ids::{AttemptId, OutputName, TaskId, TaskKind};
use chunkmill_mapreduce_state::{AttemptSuccess, LocalityLevel, TaskOutput};

use super::job::Job;
use super::records::State;
use super::{Action, JobFailureCause, Shared, WorkerId};

/// How often the reduces may start over because a map came out differently.
const MAX_RESTARTS: u32 = 10;

impl Job {
    /// The attempt, if it is one that this scheduler believes to be on this worker. Any other is a voice from the past.
    pub(super) fn step_of(&self, worker: WorkerId, id: AttemptId) -> Option<AttemptPhase> {
        self.attempts.get(&id).filter(|attempt| attempt.worker == worker).map(|attempt| attempt.phase)
    }

    pub(super) fn shuffled(&mut self, shared: &mut Shared, worker: WorkerId, id: AttemptId, bytes: u64) {
        if self.step_of(worker, id) == Some(AttemptPhase::Shuffling) {
            self.task_mut(id.task).bytes = bytes;
            self.advance(shared, id, AttemptPhase::Ready);
        }
    }

    /// `ran` is how long it ran by its worker's clock.
    pub(super) fn ended(
        &mut self,
        shared: &mut Shared,
        worker: WorkerId,
        id: AttemptId,
        outcome: AttemptOutcome,
        ran: Duration,
    ) {
        let Some(attempt) = self.step_of(worker, id).and_then(|_| self.remove(shared, id)) else { return };
        match outcome {
            AttemptOutcome::Succeeded(success) => {
                let bytes = self.task(id.task).bytes;
                let took = if attempt.adopted { ran } else { shared.now - attempt.since };
                self.pace_mut(id.task.kind).record(took, bytes);
                self.note_outrun(shared, id.task, &attempt);
                self.commit(shared, id.task, worker, success, true);
            }
            AttemptOutcome::Failed(Failure { cause: FailureCause::Shuffle, .. }) | AttemptOutcome::Killed => {
                self.count_loss(shared, id.task)
            }
            AttemptOutcome::Failed(Failure { cause: FailureCause::Storage, .. }) if shared.is_restarting() => {
                self.wait_out_restart(shared, id.task);
            }
            AttemptOutcome::Failed(failure) => self.fail(shared, id.task, worker, failure),
        }
        if self.task(id.task).state == State::Active {
            self.requeue(shared, id.task);
        }
    }

    fn fail(&mut self, shared: &Shared, id: TaskId, worker: WorkerId, failure: Failure) {
        self.tally.failed += 1;
        self.note_failure(shared, worker);
        let has_rival = self.attempts_of(id).next().is_some();
        let limit = self.policy.max_attempts as usize;
        let failures = &mut self.task_mut(id).failures;
        failures.push((worker, failure.cause));
        // Trouble that is the node's own earns a few more tries, while nodes are left that have had none.
        let own_fault =
            failures.iter().filter(|(_, cause)| matches!(cause, FailureCause::Task | FailureCause::Storage)).count();
        let ample = shared.roster.attached_count().clamp(limit, limit * 3);
        if failure.cause == FailureCause::Job || (!has_rival && (own_fault >= limit || failures.len() >= ample)) {
            let failures = failures.len() as u32;
            self.fatal_error.get_or_insert(JobFailureCause::Task { task: id, worker, failures, failure });
        }
    }

    /// Makes this success the task's winner, if it is sound. A `fresh` one is logged even if it equals the last.
    fn commit(&mut self, shared: &mut Shared, id: TaskId, worker: WorkerId, success: Box<AttemptSuccess>, fresh: bool) {
        if matches!(success.output, TaskOutput::Reduced { read, .. } if read != self.maps_hash) {
            return;
        }
        for (rival, _) in self.attempts_of(id).collect::<Vec<_>>() {
            self.kill(shared, rival);
        }
        self.set_state(id, State::Done(worker));
        self.note_win(id, worker);
        let known = id.kind != TaskKind::Reduce && self.task(id).logged;
        if id.kind != TaskKind::Reduce {
            shared.stirred |= self.maps_logged == 0;
            self.set_logged(id.number, true);
        }
        let output = success.output.clone();
        if fresh || !known {
            let distance = self.distance(shared, id, worker);
            shared.actions.push(Action::Won { job: self.id, task: id, worker, distance, success });
        }
        if let TaskOutput::MapOutput { name, .. } = output {
            self.gain_output(shared, id, worker, name);
        }
    }

    fn gain_output(&mut self, shared: &mut Shared, id: TaskId, worker: WorkerId, name: OutputName) {
        let differs = self.task(id).digest.is_some_and(|digest| digest != name.digest);
        self.set_digest(id.number, Some(name.digest));
        self.announce(shared, id.number, worker, name);
        if differs {
            self.feed.flush(shared);
            self.restart_reduces(shared, id);
        }
        if self.maps_done as usize == self.maps.len() {
            self.outputs_whole_at = shared.now;
            self.feed.flush(shared);
        }
    }

    fn announce(&mut self, shared: &Shared, map: u32, holder: WorkerId, name: OutputName) {
        self.feed.push(MapOutputLocation { map, name, holder: holder.0, address: shared.roster.get(holder).address });
    }

    /// Reducers that read the map's earlier output would lose or double records beside those that read the new one.
    /// Those still fetching go on: their worker fetches the map again, and what they read is checked at their end.
    fn restart_reduces(&mut self, shared: &mut Shared, map: TaskId) {
        let mut wasted = false;
        for id in (0..self.reduces.len() as u32).map(TaskId::reduce) {
            let fed: Vec<_> =
                self.attempts_of(id).filter(|(_, attempt)| attempt.phase != AttemptPhase::Shuffling).collect();
            wasted |= !fed.is_empty() || matches!(self.task(id).state, State::Done(_));
            fed.into_iter().for_each(|(attempt, _)| self.kill(shared, attempt));
            self.requeue(shared, id);
        }
        self.restarts += u32::from(wasted);
        if self.restarts > MAX_RESTARTS {
            self.fatal_error.get_or_insert(JobFailureCause::Unsteady(map));
        }
    }

    pub(super) fn distance(&self, shared: &Shared, id: TaskId, worker: WorkerId) -> LocalityLevel {
        let (hosts, rack) = (&self.task(id).hosts, shared.roster.get(worker).rack);
        if hosts.is_empty() || hosts.iter().any(|host| host.worker == worker) {
            LocalityLevel::Node
        } else if hosts.iter().any(|host| host.rack == rack) {
            LocalityLevel::Rack
        } else {
            LocalityLevel::Remote
        }
    }

    /// The offers are all that the worker has, so outputs that it was thought to hold besides are lost.
    pub(super) fn take_offers(
        &mut self,
        shared: &mut Shared,
        worker: WorkerId,
        description_serial: u64,
        successes: Vec<AttemptSuccess>,
    ) {
        if description_serial != self.description_serial {
            return;
        }
        let was_awaited = self.awaited.remove(&worker).is_some();
        shared.stirred |= was_awaited;
        let mut missing = self.seat(worker).held.clone();
        let is_welcome = !self.must_vacate(shared, worker);
        for offer in successes.into_iter().filter(|_| is_welcome) {
            let Some(id) = self.task_offered(&offer) else { continue };
            match (self.task(id).state, &offer.output) {
                (State::Done(holder), &TaskOutput::MapOutput { name, .. }) if holder == worker => {
                    missing.remove(&id.number);
                    self.announce(shared, id.number, worker, name);
                }
                (State::Done(holder), TaskOutput::MapOutput { .. }) if !shared.roster.is_attached(holder) => {
                    self.commit(shared, id, worker, Box::new(offer), false);
                }
                (State::Done(_), _) => {}
                _ => self.commit(shared, id, worker, Box::new(offer), false),
            }
        }
        missing.into_iter().for_each(|map| self.lose_output(shared, map));
        if was_awaited && self.awaited.is_empty() {
            self.feed.flush(shared);
        }
    }

    /// A version of a map other than the one that reducers may have read is of no use.
    fn task_offered(&self, offer: &AttemptSuccess) -> Option<TaskId> {
        let TaskOutput::MapOutput { name, .. } = offer.output else {
            return Some(offer.attempt.task).filter(|&task| offer.attempt.job == self.id && self.has(task));
        };
        let id = TaskId::map(self.map_of(name)?);
        let fits = self.has(id) && !self.reduces.is_empty();
        (fits && self.task(id).digest.is_none_or(|digest| digest == name.digest)).then_some(id)
    }

    pub(super) fn reject(&mut self, shared: &mut Shared, id: TaskId) {
        if !self.has(id) {
            return;
        }
        if id.kind != TaskKind::Reduce {
            self.set_logged(id.number, false);
        }
        self.count_loss(shared, id);
        self.requeue(shared, id);
    }
}
