//! The scheduler's record of one job, and the bookkeeping as its attempts start and end.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use chunkmill_mapreduce_protocol::cache_keys;
use chunkmill_mapreduce_protocol::link::AttemptPhase;
use chunkmill_mapreduce_state::Attempts;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId, MapsHash, OutputName, TaskId, TaskKind};

use super::complaints::Complaints;
use super::feed::Feed;
use super::queue::Queue;
use super::records::{Attempt, Seat, State, Task};
use super::room::Reservation;
use super::stragglers::Pace;
use super::{Action, JobFailureCause, MapShape, Phase, Policy, Shared, WorkerId};

/// How long after a change of leader a job waits for workers to come with what they have.
const REJOIN_GRACE: Duration = Duration::from_millis(300);

pub(super) struct Job {
    pub id: JobId,
    pub description_serial: u64,
    pub kind: TaskKind,
    pub policy: Policy,
    pub began: Instant,
    pub maps: Vec<Task>,
    /// While there are any, the phase has not begun.
    pub maps_to_come: usize,
    pub reduces: Vec<Task>,
    pub maps_by_key: BTreeMap<u128, u32>,
    pub attempts: BTreeMap<AttemptId, Attempt>,
    pub seats: BTreeMap<WorkerId, Seat>,

    pub queue: Queue,
    /// Idle maps that have failed. They go first, so that a job that cannot succeed ends soon.
    pub retries: Vec<u32>,
    pub idle_maps: u32,
    pub idle_reduces: BTreeSet<u32>,
    pub maps_logged: u32,
    pub maps_done: u32,
    pub reduces_done: u32,
    pub slots_used: u32,
    /// Among jobs that use as many slots, the one that has waited longest is served.
    pub last_turn: u64,
    pub shuffling: u32,
    pub reservation: Reservation,
    /// Since when no worker at hand has been able to run its tasks.
    pub unfit_since: Option<Instant>,

    pub maps_hash: MapsHash,
    pub feed: Feed,
    /// When the last missing map output came.
    pub outputs_whole_at: Instant,
    /// How often the reduces have started over because a map came out differently.
    pub restarts: u32,
    pub complaints: Complaints,
    /// Workers whose offers have not come, and until when each holds the job up.
    pub awaited: BTreeMap<WorkerId, Instant>,
    pub not_before: Instant,
    pub map_pace: Pace,
    pub reduce_pace: Pace,
    pub tally: Attempts,
    pub fatal_error: Option<JobFailureCause>,
    pub announced: bool,
}

impl Job {
    pub fn new(shared: &mut Shared, phase: Phase) -> Self {
        let (now, maps) = (shared.now, phase.maps.len() + phase.maps_to_come);
        let mut job = Self {
            id: phase.job,
            description_serial: phase.description_serial,
            kind: phase.kind,
            policy: phase.policy,
            began: now,
            maps: Vec::with_capacity(maps),
            maps_to_come: maps,
            reduces: (0..phase.reducers).map(|_| Task::default()).collect(),
            maps_by_key: BTreeMap::new(),
            attempts: BTreeMap::new(),
            seats: BTreeMap::new(),
            queue: Queue::default(),
            retries: Vec::new(),
            idle_maps: maps as u32,
            idle_reduces: (0..phase.reducers).collect(),
            maps_logged: 0,
            maps_done: 0,
            reduces_done: 0,
            slots_used: 0,
            last_turn: 0,
            shuffling: 0,
            reservation: Reservation::default(),
            unfit_since: None,
            maps_hash: MapsHash::default(),
            feed: Feed::new(phase.job, now),
            outputs_whole_at: now,
            restarts: 0,
            complaints: Complaints::default(),
            awaited: BTreeMap::new(),
            not_before: now,
            map_pace: Pace::default(),
            reduce_pace: Pace::default(),
            tally: phase.attempts,
            fatal_error: None,
            announced: false,
        };
        for number in phase.reduces_done {
            job.set_state(TaskId::reduce(number), State::Done(WorkerId(0)));
        }
        job.add_maps(shared, phase.maps);
        job
    }

    pub fn add_maps(&mut self, shared: &mut Shared, maps: Vec<MapShape>) {
        self.maps_to_come -= maps.len();
        for (shape, number) in maps.into_iter().zip(self.maps.len() as u32..) {
            self.maps_by_key.insert(shape.split_key, number);
            self.maps.push(Task { bytes: shape.bytes, hosts: shape.hosts.into(), ..Task::default() });
            let Some((worker, digest)) = shape.winner else {
                self.queue.insert(number, &self.maps[number as usize].hosts);
                continue;
            };
            self.set_state(self.map_id(number), State::Done(worker));
            self.set_digest(number, digest);
            self.set_logged(number, true);
            shared.roster.expect(worker, shared.now);
        }
        if self.policy.resumed {
            self.not_before = shared.now + REJOIN_GRACE;
        }
    }

    /// The map for which an output of this name can stand.
    pub fn map_of(&self, name: OutputName) -> Option<u32> {
        let (split_key, bound_to) = cache_keys::unbind(name.split_key);
        self.maps_by_key.get(&split_key).copied().filter(|&map| bound_to.is_none_or(|only| only == map))
    }

    pub fn map_id(&self, number: u32) -> TaskId {
        TaskId { kind: self.kind, number }
    }

    /// Whether a task that a worker names belongs to this phase.
    pub fn has(&self, id: TaskId) -> bool {
        let count = if id.kind == TaskKind::Reduce { self.reduces.len() } else { self.maps.len() };
        (id.kind == TaskKind::Reduce || id.kind == self.kind) && id.index() < count
    }

    pub fn task(&self, id: TaskId) -> &Task {
        if id.kind == TaskKind::Reduce { &self.reduces[id.index()] } else { &self.maps[id.index()] }
    }

    pub fn task_mut(&mut self, id: TaskId) -> &mut Task {
        if id.kind == TaskKind::Reduce { &mut self.reduces[id.index()] } else { &mut self.maps[id.index()] }
    }

    pub fn seat(&mut self, worker: WorkerId) -> &mut Seat {
        self.seats.entry(worker).or_default()
    }

    pub fn attempts_of(&self, task: TaskId) -> impl Iterator<Item = (AttemptId, Attempt)> {
        let id = |serial| AttemptId { job: self.id, task, serial };
        self.attempts.range(id(0)..=id(u64::MAX)).map(|(&id, &attempt)| (id, attempt))
    }

    pub fn is_complete(&self) -> bool {
        self.maps_logged as usize == self.maps.len() && self.reduces_done as usize == self.reduces.len()
    }

    /// Lost outputs are made again only while some reducer has yet to fetch.
    pub fn needs_maps(&self) -> bool {
        (self.maps_logged as usize) < self.maps.len() || !self.idle_reduces.is_empty() || self.shuffling > 0
    }

    /// The one place where a task's state changes, with all that is counted by it.
    pub fn set_state(&mut self, id: TaskId, state: State) {
        let old = std::mem::replace(&mut self.task_mut(id).state, state);
        let change = |is: fn(State) -> bool| i32::from(is(state)) - i32::from(is(old));
        let (idle, done) = (change(|s| s == State::Idle), change(|s| matches!(s, State::Done(_))));
        if id.kind == TaskKind::Reduce {
            self.reduces_done = self.reduces_done.wrapping_add_signed(done);
            match state {
                State::Idle => self.idle_reduces.insert(id.number),
                _ => self.idle_reduces.remove(&id.number),
            };
            return;
        }
        self.idle_maps = self.idle_maps.wrapping_add_signed(idle);
        self.maps_done = self.maps_done.wrapping_add_signed(done);
        if old == State::Idle {
            self.retries.retain(|&map| map != id.number);
            self.queue.remove(id.number, &self.maps[id.index()].hosts);
        }
        if let State::Done(worker) = old {
            self.seat(worker).held.remove(&id.number);
        }
        if let (State::Done(worker), false) = (state, self.reduces.is_empty()) {
            self.seat(worker).held.insert(id.number);
        }
    }

    pub fn set_digest(&mut self, map: u32, digest: Option<u64>) {
        if let Some(old) = std::mem::replace(&mut self.maps[map as usize].digest, digest) {
            self.maps_hash.remove(map, old);
        }
        if let Some(new) = digest {
            self.maps_hash.add(map, new);
        }
    }

    pub fn set_logged(&mut self, map: u32, logged: bool) {
        let was = std::mem::replace(&mut self.maps[map as usize].logged, logged);
        self.maps_logged = self.maps_logged + u32::from(logged) - u32::from(was);
    }

    /// Puts a task back in line, unless an attempt of it still runs.
    pub fn requeue(&mut self, shared: &mut Shared, id: TaskId) {
        if self.attempts_of(id).next().is_some() || self.task(id).state == State::Idle {
            return;
        }
        self.set_state(id, State::Idle);
        shared.stirred = true;
        match id.kind {
            TaskKind::Reduce => {}
            _ if self.task(id).failures.is_empty() => self.queue.insert(id.number, &self.maps[id.index()].hosts),
            _ => self.retries.push(id.number),
        }
    }

    pub fn launch(&mut self, shared: &mut Shared, task: TaskId, worker: WorkerId) {
        let attempt = AttemptId { job: self.id, task, serial: shared.next_serial };
        shared.next_serial = shared.next_serial.wrapping_add(1);
        let number = self.task(task).started;
        let phase = if task.kind == TaskKind::Reduce { AttemptPhase::Shuffling } else { AttemptPhase::Running };
        self.enter(shared, attempt, Attempt { worker, phase, since: shared.now, adopted: false });
        shared.actions.push(Action::Start { worker, attempt, number });
    }

    pub fn enter(&mut self, shared: &mut Shared, id: AttemptId, attempt: Attempt) {
        self.task_mut(id.task).started += 1;
        self.set_state(id.task, State::Active);
        self.insert(shared, id, attempt);
        if attempt.phase == AttemptPhase::Shuffling {
            self.feed.subscribe(shared, attempt.worker);
        }
    }

    pub fn advance(&mut self, shared: &mut Shared, id: AttemptId, phase: AttemptPhase) {
        if let Some(attempt) = self.remove(shared, id) {
            self.insert(shared, id, Attempt { phase, since: shared.now, adopted: false, ..attempt });
        }
    }

    fn insert(&mut self, shared: &mut Shared, id: AttemptId, attempt: Attempt) {
        self.attempts.insert(id, attempt);
        let seat = self.seat(attempt.worker);
        seat.attempts.insert(id);
        seat.reducers += u32::from(id.task.kind == TaskKind::Reduce);
        self.shuffling += u32::from(attempt.phase == AttemptPhase::Shuffling);
        if attempt.phase == AttemptPhase::Running {
            self.slots_used += self.policy.demand.cores;
            shared.roster.occupy(attempt.worker, self.policy.demand);
        }
    }

    pub fn remove(&mut self, shared: &mut Shared, id: AttemptId) -> Option<Attempt> {
        let attempt = self.attempts.remove(&id)?;
        let seat = self.seat(attempt.worker);
        seat.attempts.remove(&id);
        seat.reducers -= u32::from(id.task.kind == TaskKind::Reduce);
        self.shuffling -= u32::from(attempt.phase == AttemptPhase::Shuffling);
        if attempt.phase == AttemptPhase::Running {
            self.slots_used -= self.policy.demand.cores;
            shared.roster.release(attempt.worker, self.policy.demand);
        }
        Some(attempt)
    }

    pub fn kill(&mut self, shared: &mut Shared, id: AttemptId) {
        if let Some(Attempt { worker, .. }) = self.remove(shared, id) {
            shared.actions.push(Action::Kill { worker, attempt: id });
            shared.stirred = true;
        }
    }

    pub fn kill_all(&mut self, shared: &mut Shared) {
        for id in self.attempts.keys().copied().collect::<Vec<_>>() {
            self.kill(shared, id);
            self.requeue(shared, id.task);
        }
    }
}
