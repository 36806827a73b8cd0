//! The scheduler's record of one job, and the bookkeeping as its attempts start and end.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use chunkmill_mapreduce_protocol::cache_keys;
use chunkmill_mapreduce_protocol::link::AttemptPhase;
use chunkmill_mapreduce_protocol::resources::Resources;
use chunkmill_mapreduce_state::Attempts;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId, MapOutputId, TaskId, TaskKind};

use super::locality_queue::LocalityQueue;
use super::output_announcer::OutputAnnouncer;
use super::records::{
    AttemptRecord, FetchFailures, PreemptionRecord, Reservation, TaskDurations, TaskRecord, TaskState, WorkerUse,
};
use super::users::UserId;
use super::{JobFailureCause, MapSpec, PhaseSpec, SchedulerAction, SchedulerContext, SchedulingPolicy, WorkerId};
use crate::commit::acceptance::CommittedMaps;

/// How long after a change of leader a job waits for workers to register and report their attempts.
const REJOIN_GRACE: Duration = Duration::from_millis(300);

pub(super) struct ScheduledJob {
    pub id: JobId,
    pub description_serial: u64,
    pub kind: TaskKind,
    pub owner: UserId,
    pub policy: SchedulingPolicy,
    pub began: Instant,
    pub maps: Vec<TaskRecord>,
    /// Maps that are still to be loaded. The phase begins when there are none.
    pub maps_to_load: usize,
    pub reduces: Vec<TaskRecord>,
    pub maps_by_key: BTreeMap<u128, u32>,
    pub attempts: BTreeMap<AttemptId, AttemptRecord>,
    pub worker_uses: BTreeMap<WorkerId, WorkerUse>,

    pub queue: LocalityQueue,
    /// Idle maps that have failed. They go first, so that a job that cannot succeed ends soon.
    pub retries: Vec<u32>,
    pub idle_maps: u32,
    pub idle_reduces: BTreeSet<u32>,
    pub maps_done: u32,
    pub reduces_done: u32,
    /// What its running attempts hold.
    pub held: Resources,
    /// Among jobs that hold as much, the one that has waited longest is served.
    pub last_turn: u64,
    /// Since when it has held nothing, while its owner's turns went to later jobs.
    pub passed_over_since: Option<Instant>,
    pub shuffling: u32,
    /// Reducers that wait for a slot.
    pub ready: u32,
    pub preemption: PreemptionRecord,
    pub reservation: Reservation,
    /// A worker that could run its tasks when that was last checked.
    pub fits_on: Option<WorkerId>,
    /// Since when no available worker has been able to run its tasks.
    pub unfit_since: Option<Instant>,

    pub committed: CommittedMaps,
    pub announcer: OutputAnnouncer,
    /// When the last missing map output came.
    pub all_outputs_at: Instant,
    /// How often the reduces have started over because a map came out differently.
    pub restarts: u32,
    pub fetch_failures: FetchFailures,
    /// Workers that have not yet reported their finished attempts, and until when the job waits for each.
    pub awaited: BTreeMap<WorkerId, Instant>,
    pub not_before: Instant,
    pub map_durations: TaskDurations,
    pub reduce_durations: TaskDurations,
    pub attempt_counts: Attempts,
    pub fatal_error: Option<JobFailureCause>,
    pub announced: bool,
}

impl ScheduledJob {
    pub fn new(context: &mut SchedulerContext, phase: PhaseSpec) -> Self {
        let (now, maps) = (context.now, phase.maps.len() + phase.maps_to_load);
        let mut job = Self {
            id: phase.job,
            description_serial: phase.description_serial,
            kind: phase.kind,
            owner: context.users.id_of(&phase.policy.owner),
            policy: phase.policy,
            began: now,
            maps: Vec::with_capacity(maps),
            maps_to_load: maps,
            reduces: (0..phase.reducers).map(|_| TaskRecord::default()).collect(),
            maps_by_key: BTreeMap::new(),
            attempts: BTreeMap::new(),
            worker_uses: BTreeMap::new(),
            queue: LocalityQueue::default(),
            retries: Vec::new(),
            idle_maps: maps as u32,
            idle_reduces: (0..phase.reducers).collect(),
            maps_done: 0,
            reduces_done: 0,
            held: Resources::default(),
            last_turn: 0,
            passed_over_since: None,
            shuffling: 0,
            ready: 0,
            preemption: PreemptionRecord::default(),
            reservation: Reservation::default(),
            fits_on: None,
            unfit_since: None,
            committed: CommittedMaps::new(maps),
            announcer: OutputAnnouncer::new(phase.job, now),
            all_outputs_at: now,
            restarts: 0,
            fetch_failures: FetchFailures::default(),
            awaited: BTreeMap::new(),
            not_before: now,
            map_durations: TaskDurations::default(),
            reduce_durations: TaskDurations::default(),
            attempt_counts: phase.attempts,
            fatal_error: None,
            announced: false,
        };
        for number in phase.reduces_done {
            job.set_state(TaskId::reduce(number), TaskState::Done(WorkerId(0)));
        }
        job.add_maps(context, phase.maps);
        job
    }

    pub fn add_maps(&mut self, context: &mut SchedulerContext, maps: Vec<MapSpec>) {
        self.maps_to_load -= maps.len();
        for (shape, number) in maps.into_iter().zip(self.maps.len() as u32..) {
            self.maps_by_key.insert(shape.split_key, number);
            self.maps.push(TaskRecord { bytes: shape.bytes, hosts: shape.hosts.into(), ..TaskRecord::default() });
            let Some((worker, digest)) = shape.committed else {
                self.queue.insert(number, &self.maps[number as usize].hosts);
                continue;
            };
            self.set_state(self.map_id(number), TaskState::Done(worker));
            self.committed.set_digest(number, digest);
            self.committed.set_committed(number, true);
            context.registry.expect(worker, context.now);
        }
        if self.policy.resumed {
            self.not_before = context.now + REJOIN_GRACE;
        }
    }

    /// The map for which an output of this name can stand.
    pub fn map_of(&self, name: MapOutputId) -> Option<u32> {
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

    pub fn task(&self, id: TaskId) -> &TaskRecord {
        if id.kind == TaskKind::Reduce { &self.reduces[id.index()] } else { &self.maps[id.index()] }
    }

    pub fn task_mut(&mut self, id: TaskId) -> &mut TaskRecord {
        if id.kind == TaskKind::Reduce { &mut self.reduces[id.index()] } else { &mut self.maps[id.index()] }
    }

    pub fn worker_use(&mut self, worker: WorkerId) -> &mut WorkerUse {
        self.worker_uses.entry(worker).or_default()
    }

    pub fn attempts_of(&self, task: TaskId) -> impl Iterator<Item = (AttemptId, AttemptRecord)> {
        let id = |serial| AttemptId { job: self.id, task, serial };
        self.attempts.range(id(0)..=id(u64::MAX)).map(|(&id, &attempt)| (id, attempt))
    }

    pub fn is_complete(&self) -> bool {
        self.committed.count() as usize == self.maps.len() && self.reduces_done as usize == self.reduces.len()
    }

    /// Lost outputs are made again only while some reducer has yet to fetch.
    pub fn needs_maps(&self) -> bool {
        (self.committed.count() as usize) < self.maps.len() || !self.idle_reduces.is_empty() || self.shuffling > 0
    }

    /// A quick test, which is false only if no task waits for a slot.
    pub fn may_want_slot(&self) -> bool {
        self.ready > 0 || (self.idle_maps > 0 && self.needs_maps())
    }

    /// The one place where a task's state changes, with all that is counted by it.
    pub fn set_state(&mut self, id: TaskId, state: TaskState) {
        let old = std::mem::replace(&mut self.task_mut(id).state, state);
        let change = |is: fn(TaskState) -> bool| i32::from(is(state)) - i32::from(is(old));
        let (idle, done) = (change(|s| s == TaskState::Idle), change(|s| matches!(s, TaskState::Done(_))));
        if id.kind == TaskKind::Reduce {
            self.reduces_done = self.reduces_done.wrapping_add_signed(done);
            match state {
                TaskState::Idle => self.idle_reduces.insert(id.number),
                _ => self.idle_reduces.remove(&id.number),
            };
            return;
        }
        self.idle_maps = self.idle_maps.wrapping_add_signed(idle);
        self.maps_done = self.maps_done.wrapping_add_signed(done);
        if old == TaskState::Idle {
            self.retries.retain(|&map| map != id.number);
            self.queue.remove(id.number, &self.maps[id.index()].hosts);
        }
        if let TaskState::Done(worker) = old {
            self.worker_use(worker).held.remove(&id.number);
        }
        if let (TaskState::Done(worker), false) = (state, self.reduces.is_empty()) {
            self.worker_use(worker).held.insert(id.number);
        }
    }

    /// Queues a task again, unless an attempt of it still runs.
    pub fn requeue(&mut self, context: &mut SchedulerContext, id: TaskId) {
        if self.attempts_of(id).next().is_some() || self.task(id).state == TaskState::Idle {
            return;
        }
        self.set_state(id, TaskState::Idle);
        context.has_new_work = true;
        match id.kind {
            TaskKind::Reduce => {}
            _ if self.task(id).failures.is_empty() => self.queue.insert(id.number, &self.maps[id.index()].hosts),
            _ => self.retries.push(id.number),
        }
    }

    pub fn launch(&mut self, context: &mut SchedulerContext, task: TaskId, worker: WorkerId) -> AttemptId {
        let attempt = AttemptId { job: self.id, task, serial: context.next_serial };
        context.next_serial = context.next_serial.wrapping_add(1);
        let number = self.task(task).started;
        let phase = if task.kind == TaskKind::Reduce { AttemptPhase::Shuffling } else { AttemptPhase::Running };
        self.enter(context, attempt, AttemptRecord { worker, phase, since: context.now, adopted: false });
        context.actions.push(SchedulerAction::Start { worker, attempt, number });
        attempt
    }

    pub fn enter(&mut self, context: &mut SchedulerContext, id: AttemptId, attempt: AttemptRecord) {
        self.task_mut(id.task).started += 1;
        self.set_state(id.task, TaskState::Active);
        self.insert(context, id, attempt);
        if attempt.phase == AttemptPhase::Shuffling {
            self.announcer.subscribe(context, attempt.worker);
        }
    }

    pub fn advance(&mut self, context: &mut SchedulerContext, id: AttemptId, phase: AttemptPhase) {
        if let Some(attempt) = self.remove(context, id) {
            self.insert(context, id, AttemptRecord { phase, since: context.now, adopted: false, ..attempt });
        }
    }

    fn insert(&mut self, context: &mut SchedulerContext, id: AttemptId, attempt: AttemptRecord) {
        self.attempts.insert(id, attempt);
        let worker_use = self.worker_use(attempt.worker);
        worker_use.attempts.insert(id);
        worker_use.reducers += u32::from(id.task.kind == TaskKind::Reduce);
        self.shuffling += u32::from(attempt.phase == AttemptPhase::Shuffling);
        self.ready += u32::from(attempt.phase == AttemptPhase::Ready);
        if attempt.phase == AttemptPhase::Running {
            self.held = self.held.plus(self.policy.demand);
            let owner = context.users.get_mut(self.owner);
            owner.usage = owner.usage.plus(self.policy.usage());
            context.registry.occupy(attempt.worker, self.policy.demand);
        }
    }

    pub fn remove(&mut self, context: &mut SchedulerContext, id: AttemptId) -> Option<AttemptRecord> {
        let attempt = self.attempts.remove(&id)?;
        let worker_use = self.worker_use(attempt.worker);
        worker_use.attempts.remove(&id);
        worker_use.reducers -= u32::from(id.task.kind == TaskKind::Reduce);
        self.shuffling -= u32::from(attempt.phase == AttemptPhase::Shuffling);
        self.ready -= u32::from(attempt.phase == AttemptPhase::Ready);
        if attempt.phase == AttemptPhase::Running {
            self.held = self.held.minus(self.policy.demand);
            self.preemption.slot_time += context.now - attempt.since;
            let owner = context.users.get_mut(self.owner);
            owner.usage = owner.usage.minus(self.policy.usage());
            if owner.rescued == Some(id) {
                (owner.rescued, owner.rescue_ended) = (None, Some(context.now));
            }
            context.registry.release(attempt.worker, self.policy.demand);
        }
        Some(attempt)
    }

    pub fn kill(&mut self, context: &mut SchedulerContext, id: AttemptId) {
        if let Some(AttemptRecord { worker, .. }) = self.remove(context, id) {
            context.actions.push(SchedulerAction::Kill { worker, attempt: id });
            context.has_new_work = true;
        }
    }

    pub fn kill_all(&mut self, context: &mut SchedulerContext) {
        for id in self.attempts.keys().copied().collect::<Vec<_>>() {
            self.kill(context, id);
            self.requeue(context, id.task);
        }
    }
}
