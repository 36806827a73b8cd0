//! A scheduler with scripted workers, and one method for each thing that can happen to them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub use chunkmill_dfs_state::DrainState;
use chunkmill_mapreduce_protocol::failure::Failure;
pub use chunkmill_mapreduce_protocol::failure::FailureCause;
use chunkmill_mapreduce_protocol::labels::Labels;
use chunkmill_mapreduce_protocol::link::{AttemptOutcome, WorkerRegistration};
pub use chunkmill_mapreduce_protocol::link::{AttemptPhase, WorkerUpdate};
use chunkmill_mapreduce_protocol::resources::Resources;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId, MapOutputId, MapOutputsDigest, TaskId, TaskKind};
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use chunkmill_mapreduce_state::{AttemptSuccess, Attempts, TaskOutput};

pub(super) use crate::schedule::records::TaskState;
use crate::schedule::{ClusterConditions, LinkId, MapSpec, PhaseSpec, RackId, Scheduler, SchedulingPolicy, WorkerHost};
pub use crate::schedule::{JobFailureCause, SchedulerAction, SchedulerEvent, WorkerId};

/// Three workers share a rack.
pub const A: WorkerId = WorkerId(0);
pub const B: WorkerId = WorkerId(1);
pub const C: WorkerId = WorkerId(2);
pub const D: WorkerId = WorkerId(3);
pub const JOB: JobId = JobId { number: 1, era: 0 };
pub const DEAD_AFTER_MS: u64 = 10_000;
pub const GIB: u64 = 1 << 30;
/// For each slot.
pub const WORKER_MEMORY: u64 = 2 * GIB;
pub const GRACE_MS: u64 = 30_000;
pub const PREEMPT_AFTER_MS: u64 = 3000;
const TICK_MS: u64 = 50;

pub fn map(number: u32) -> TaskId {
    TaskId::map(number)
}

pub fn reduce(number: u32) -> TaskId {
    TaskId::reduce(number)
}

pub fn host(worker: WorkerId) -> WorkerHost {
    WorkerHost { worker, rack: RackId(worker.0 / 3) }
}

pub fn label(key: &str, value: &str) -> Labels {
    Labels([(key.to_owned(), value.to_owned())].into())
}

pub fn job_id(number: u64) -> JobId {
    JobId { number, era: 0 }
}

/// A job of this user with more maps than any story finishes, and no backups.
pub fn backlog(number: u64, owner: &str) -> PhaseSpec {
    let mut phase = PhaseSpec { job: job_id(number), ..job(1000, 0) };
    (phase.policy.owner, phase.policy.backup_tasks) = (owner.to_owned(), false);
    phase
}

pub fn job(maps: u32, reducers: u32) -> PhaseSpec {
    let shape = |number: u32| MapSpec { bytes: 1 << 20, hosts: Vec::new(), split_key: number.into(), committed: None };
    let policy = SchedulingPolicy {
        owner: "ada".to_owned(),
        priority: 0,
        demand: Resources { cores: 1, memory_bytes: GIB, gpus: 0 },
        requires_memory: false,
        required_labels: Labels::default(),
        owner_is_admin: false,
        max_attempts: 4,
        backup_tasks: true,
        deadline: None,
        expect_finished_attempts: false,
        resumed: false,
    };
    let (maps, attempts) = ((0..maps).map(shape).collect(), Attempts::default());
    PhaseSpec {
        job: JOB,
        description_serial: 0,
        kind: TaskKind::Map,
        maps,
        maps_to_load: 0,
        reducers,
        reduces_done: Vec::new(),
        attempts,
        policy,
    }
}

/// What becomes of an attempt, and after how many milliseconds in its slot.
pub enum Behaviour {
    Succeeds(u64),
    Fails(u64, FailureCause),
}

#[derive(Clone, Copy)]
struct LiveAttempt {
    worker: WorkerId,
    phase: AttemptPhase,
    since: Instant,
    read: MapOutputsDigest,
}

pub struct Scenario {
    pub now: Instant,
    pub actions: Vec<SchedulerAction>,
    /// Time in slots, over all attempts.
    pub work_ms: u64,
    /// The most attempts that have been in slots together.
    pub most_at_once: usize,
    /// Workers that say so when they join.
    pub refusing_users: Vec<WorkerId>,
    /// What workers have that join from now on.
    pub gpus: u32,
    pub labels: Labels,
    pub scheduler: Scheduler,
    slots: u32,
    pub links: BTreeMap<WorkerId, LinkId>,
    links_made: u64,
    live: BTreeMap<AttemptId, LiveAttempt>,
}

impl Scenario {
    pub fn with_workers(workers: u32) -> Self {
        Self::with_slots(workers, 1)
    }

    pub fn with_slots(workers: u32, slots: u32) -> Self {
        let (now, links, live) = (Instant::now(), BTreeMap::new(), BTreeMap::new());
        let scheduler = Scheduler::new(now, Duration::from_millis(DEAD_AFTER_MS), 0);
        let mut cluster = Self {
            now,
            actions: Vec::new(),
            work_ms: 0,
            most_at_once: 0,
            refusing_users: Vec::new(),
            gpus: 0,
            labels: Labels::default(),
            scheduler,
            slots,
            links,
            links_made: 0,
            live,
        };
        (0..workers).for_each(|worker| cluster.join(WorkerId(worker), &[]));
        cluster
    }

    pub fn submit(mut self, phase: PhaseSpec) -> Self {
        self.handle(SchedulerEvent::Begin(Box::new(phase)));
        self
    }

    pub fn handle(&mut self, event: SchedulerEvent) {
        for action in self.scheduler.handle(self.now, event) {
            match action {
                SchedulerAction::Start { worker, attempt, .. } => {
                    let phase = if attempt.task.kind == TaskKind::Reduce {
                        AttemptPhase::Shuffling
                    } else {
                        AttemptPhase::Running
                    };
                    self.live.insert(
                        attempt,
                        LiveAttempt { worker, phase, since: self.now, read: MapOutputsDigest::default() },
                    );
                }
                SchedulerAction::GrantSlot { attempt, .. } => {
                    self.live
                        .entry(attempt)
                        .and_modify(|live| (live.phase, live.since) = (AttemptPhase::Running, self.now));
                }
                SchedulerAction::Kill { attempt, .. } => drop(self.live.remove(&attempt)),
                _ => {}
            }
            self.actions.push(action);
        }
        self.most_at_once =
            self.most_at_once.max(self.live.values().filter(|live| live.phase == AttemptPhase::Running).count());
    }

    pub fn update_from(&mut self, worker: WorkerId, update: WorkerUpdate) {
        self.handle(SchedulerEvent::WorkerUpdate { worker, link: self.links[&worker], update });
    }

    pub fn wait(&mut self, ms: u64) {
        for _ in 0..ms / TICK_MS {
            self.now += Duration::from_millis(TICK_MS);
            self.work_ms +=
                TICK_MS * self.live.values().filter(|live| live.phase == AttemptPhase::Running).count() as u64;
            self.handle(SchedulerEvent::Tick);
        }
    }

    /// A worker opens a link, and says that it runs these attempts and no others.
    pub fn join(&mut self, worker: WorkerId, running: &[AttemptId]) {
        self.join_with_slots(worker, self.slots, running);
    }

    pub fn join_with_slots(&mut self, worker: WorkerId, slots: u32, running: &[AttemptId]) {
        self.links_made += 1;
        let link = LinkId(self.links_made);
        self.links.insert(worker, link);
        self.live.retain(|_, live| live.worker != worker);
        let live =
            LiveAttempt { worker, phase: AttemptPhase::Running, since: self.now, read: MapOutputsDigest::default() };
        self.live.extend(running.iter().map(|&id| (id, live)));
        let registration = WorkerRegistration {
            slots,
            memory_bytes: u64::from(slots) * WORKER_MEMORY,
            gpus: self.gpus,
            labels: self.labels.clone(),
            refuses_users: self.refusing_users.contains(&worker),
            running: running.iter().map(|&id| (id, AttemptPhase::Running)).collect(),
        };
        self.handle(SchedulerEvent::Joined { host: host(worker), link, address: None, registration });
    }

    pub fn successes(&mut self, worker: WorkerId, successes: &[AttemptSuccess]) {
        self.update_from(
            worker,
            WorkerUpdate::FinishedAttempts { job: JOB, description_serial: 0, successes: successes.to_vec() },
        );
    }

    pub fn detach(&mut self, worker: WorkerId) {
        self.live.retain(|_, live| live.worker != worker);
        self.handle(SchedulerEvent::Detached { worker, link: self.links[&worker] });
    }

    pub fn lose(&mut self, worker: WorkerId) {
        self.live.retain(|_, live| live.worker != worker);
        self.handle(SchedulerEvent::Dead(worker));
    }

    pub fn depart(&mut self, drain_states: &[(WorkerId, DrainState)]) {
        let drain_states = drain_states.iter().copied().collect();
        self.handle(SchedulerEvent::ClusterConditions(ClusterConditions { drain_states, ..usual_conditions() }));
    }

    pub fn set_weight(&mut self, user: &str, weight: u32) {
        let weights = BTreeMap::from([(user.to_owned(), weight)]).into();
        self.handle(SchedulerEvent::ClusterConditions(ClusterConditions { weights, ..usual_conditions() }));
    }

    /// The job's attempts that have a slot, oldest first.
    pub fn running_of(&self, job: JobId) -> Vec<AttemptId> {
        let own = self.live.iter().filter(|(id, live)| id.job == job && live.phase == AttemptPhase::Running);
        let mut own = Vec::from_iter(own.map(|(&id, _)| id));
        own.sort_by_key(|id| id.serial);
        own
    }

    pub fn released(&self) -> Vec<WorkerId> {
        self.scheduler.released().into_iter().collect()
    }

    /// The worker stops as it does on SIGTERM.
    pub fn stop(&mut self, worker: WorkerId) {
        self.live.retain(|_, live| live.worker != worker);
        self.update_from(worker, WorkerUpdate::Stopping);
    }

    /// The task's oldest attempt.
    pub fn attempt(&self, task: TaskId) -> AttemptId {
        *self.live.keys().find(|id| id.task == task).unwrap_or_else(|| panic!("{task} does not run"))
    }

    /// From its oldest attempt to its newest.
    pub fn workers_of(&self, task: TaskId) -> Vec<WorkerId> {
        self.live.iter().filter(|(id, _)| id.task == task).map(|(_, live)| live.worker).collect()
    }

    /// The attempts that have one of the worker's slots.
    pub fn running_on(&self, worker: WorkerId) -> Vec<AttemptId> {
        let here = self.live.iter().filter(|(_, live)| live.worker == worker && live.phase == AttemptPhase::Running);
        here.map(|(&id, _)| id).collect()
    }

    pub(super) fn state_of(&self, task: TaskId) -> TaskState {
        self.scheduler.jobs[&JOB].task(task).state
    }

    pub fn attempt_counts(&self) -> Attempts {
        self.scheduler.attempts(JOB).expect("the job runs")
    }

    /// The reducer has fetched the committed output of every map.
    pub fn shuffle(&mut self, task: TaskId) {
        self.shuffled(self.attempt(task));
    }

    fn shuffled(&mut self, attempt: AttemptId) {
        let live = self.live.get_mut(&attempt).expect("it runs");
        (live.phase, live.read) = (AttemptPhase::Ready, self.scheduler.jobs[&attempt.job].committed.hash());
        let worker = live.worker;
        self.update_from(worker, WorkerUpdate::Shuffled { attempt, bytes: 1 << 20 });
    }

    pub fn finish(&mut self, task: TaskId) -> AttemptSuccess {
        self.succeed(self.attempt(task), 0)
    }

    pub fn finish_as(&mut self, task: TaskId, digest: u64) -> AttemptSuccess {
        self.succeed(self.attempt(task), digest)
    }

    pub fn succeed(&mut self, attempt: AttemptId, digest: u64) -> AttemptSuccess {
        let success = match attempt.task.kind {
            TaskKind::Reduce => reduced(attempt, self.live[&attempt].read),
            _ => mapped(attempt, digest),
        };
        self.end(attempt, AttemptOutcome::Succeeded(Box::new(success.clone())));
        success
    }

    pub fn fail(&mut self, attempt: AttemptId, cause: FailureCause) {
        self.end(attempt, AttemptOutcome::Failed(Failure::new(cause, "it broke")));
    }

    pub fn end(&mut self, attempt: AttemptId, outcome: AttemptOutcome) {
        let worker = self.live.remove(&attempt).expect("it runs").worker;
        self.update_from(worker, ended(attempt, outcome));
    }

    pub fn report_fetch_failure(&mut self, task: TaskId, holder: WorkerId) {
        let attempt = self.attempt(task);
        self.update_from(self.live[&attempt].worker, WorkerUpdate::FetchFailure { attempt, holder: holder.0 });
    }

    /// Runs every attempt to its scripted end until the job has ended, and returns how many milliseconds that took.
    pub fn run(&mut self, behaviour: impl Fn(AttemptId, WorkerId) -> Behaviour) -> u64 {
        let began = self.now;
        while self.scheduler.jobs.get(&JOB).is_some_and(|job| !job.is_complete()) {
            assert!(self.now < began + Duration::from_secs(3600), "the job hangs");
            self.wait(TICK_MS);
            for id in self.live.keys().copied().collect::<Vec<_>>() {
                let Some(&LiveAttempt { worker, phase, since, .. }) = self.live.get(&id) else { continue };
                let (job, age_ms) = (&self.scheduler.jobs[&id.job], (self.now - since).as_millis() as u64);
                match (phase, behaviour(id, worker)) {
                    (AttemptPhase::Shuffling, _) if job.maps_done as usize == job.maps.len() => self.shuffled(id),
                    (AttemptPhase::Running, Behaviour::Succeeds(ms)) if age_ms >= ms => drop(self.succeed(id, 0)),
                    (AttemptPhase::Running, Behaviour::Fails(ms, cause)) if age_ms >= ms => self.fail(id, cause),
                    _ => {}
                }
            }
        }
        (self.now - began).as_millis() as u64
    }

    /// Where the task's attempts were started, in order.
    pub fn starts_of(&self, task: TaskId) -> Vec<WorkerId> {
        self.starts().filter(|(id, _)| id.task == task).map(|(_, worker)| worker).collect()
    }

    pub fn starts(&self) -> impl Iterator<Item = (AttemptId, WorkerId)> {
        self.actions.iter().filter_map(|action| match *action {
            SchedulerAction::Start { attempt, worker, .. } => Some((attempt, worker)),
            _ => None,
        })
    }

    /// The workers of the committed attempts that were sent to the log, in order.
    pub fn commits_of(&self, wanted: TaskId) -> Vec<WorkerId> {
        let committed = self.actions.iter().filter_map(|action| match *action {
            SchedulerAction::Commit { task, worker, .. } if task == wanted => Some(worker),
            _ => None,
        });
        committed.collect()
    }

    /// Where a worker was last told that a map's output lies.
    pub fn location_known_to(&self, reader: WorkerId, task: TaskId) -> Option<WorkerId> {
        self.actions.iter().rev().find_map(|action| match action {
            SchedulerAction::OutputLocations { worker, locations, .. } if *worker == reader => {
                Vec::from_iter(locations.iter())
                    .into_iter()
                    .rfind(|location| location.map == task.number)
                    .map(|location| WorkerId(location.holder))
            }
            _ => None,
        })
    }

    pub fn is_complete(&self) -> bool {
        self.actions.iter().any(|action| matches!(action, SchedulerAction::Complete(JOB)))
    }

    pub fn fatal_error(&self) -> Option<&JobFailureCause> {
        self.actions.iter().find_map(|action| {
            if let SchedulerAction::Fail { fatal_error, .. } = action { Some(fatal_error) } else { None }
        })
    }
}

fn usual_conditions() -> ClusterConditions {
    let [dead_after, drain_grace, preempt_after] =
        [DEAD_AFTER_MS, GRACE_MS, PREEMPT_AFTER_MS].map(Duration::from_millis);
    ClusterConditions { dead_after, drain_grace, preempt_after, ..ClusterConditions::default() }
}

pub fn ended(attempt: AttemptId, outcome: AttemptOutcome) -> WorkerUpdate {
    WorkerUpdate::Ended { attempt, outcome, log: JsonEncoded::new(Default::default()) }
}

pub fn output_name(task: TaskId, digest: u64) -> MapOutputId {
    MapOutputId { split_key: task.number.into(), digest }
}

pub fn mapped(attempt: AttemptId, digest: u64) -> AttemptSuccess {
    success(attempt, TaskOutput::MapOutput { name: output_name(attempt.task, digest), bytes: 1 })
}

pub fn reduced(attempt: AttemptId, read: MapOutputsDigest) -> AttemptSuccess {
    success(attempt, TaskOutput::Reduced { read, bytes: 1, heavy_keys: Vec::new() })
}

fn success(attempt: AttemptId, output: TaskOutput) -> AttemptSuccess {
    AttemptSuccess {
        attempt,
        output,
        counters: BTreeMap::new(),
        skipped: JsonEncoded::new(Vec::new()),
        files: Vec::new(),
        parts: 0,
        columns: None,
        staged: Vec::new(),
    }
}
