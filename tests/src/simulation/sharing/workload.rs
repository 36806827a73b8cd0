//! Draws a cluster, its users and their jobs.

use std::collections::BTreeMap;

use chunkmill_mapreduce_master::schedule::{MapSpec, PhaseSpec, SchedulingPolicy};
use chunkmill_mapreduce_protocol::labels::Labels;
use chunkmill_mapreduce_protocol::link::WorkerRegistration;
use chunkmill_mapreduce_protocol::resources::Resources;
use chunkmill_mapreduce_state::Attempts;
use chunkmill_mapreduce_state::ids::{JobId, TaskKind};
use fastrand::Rng;

const GIB: u64 = 1 << 30;
const PLAIN: Resources = Resources { cores: 1, memory_bytes: GIB, gpus: 0 };
const USERS: [&str; 3] = ["ada", "bob", "cy"];
const VISITOR: &str = "visitor";
/// Jobs arrive until then.
pub const ARRIVALS_MS: u64 = 60_000;
const ENDLESS_MAPS: u32 = 4000;
const VISIT_EVERY_MS: u64 = 20_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JobKind {
    /// It has more maps than a run can finish.
    Endless,
    Finite,
    /// A few short tasks, of a user who has no others.
    Small,
}

#[derive(Clone)]
pub struct Job {
    pub kind: JobKind,
    pub arrives_ms: u64,
    pub maps: u32,
    pub reducers: u32,
    /// Its tasks take from half of this to all of it.
    pub task_ms: u64,
    pub policy: SchedulingPolicy,
}

pub struct Workload {
    /// All tasks ask for the same, and fit everywhere. Only then is there an obvious right share.
    pub is_uniform: bool,
    pub workers: Vec<WorkerRegistration>,
    pub weights: BTreeMap<String, u32>,
    /// A job's number is its index here.
    pub jobs: Vec<Job>,
}

impl Workload {
    pub fn draw(rng: &mut Rng) -> Self {
        let is_uniform = rng.bool();
        let workers = (0..rng.u32(1..=5)).map(|_| draw_worker(rng, is_uniform)).collect();
        let users = &USERS[..rng.usize(1..=USERS.len())];
        let weights = users.iter().chain([&VISITOR]).map(|&name| (name.to_owned(), rng.u32(1..=3))).collect();
        let mut workload = Self { is_uniform, workers, weights, jobs: Vec::new() };
        for user in users {
            for kind in [JobKind::Endless, JobKind::Endless, JobKind::Finite] {
                if rng.u8(..4) > 0 {
                    workload.add_job(rng, user, kind);
                }
            }
        }
        for arrives_ms in (VISIT_EVERY_MS / 2..ARRIVALS_MS).step_by(VISIT_EVERY_MS as usize) {
            let (maps, reducers, policy) = (rng.u32(1..=3), rng.u32(..=2), policy(VISITOR));
            workload.jobs.push(Job { kind: JobKind::Small, arrives_ms, maps, reducers, task_ms: 400, policy });
        }
        workload
    }

    fn add_job(&mut self, rng: &mut Rng, owner: &str, kind: JobKind) {
        let mut policy = policy(owner);
        // A job below one that never ends would rightly never run.
        policy.priority = if kind == JobKind::Finite { rng.i32(0..=1) } else { rng.i32(-1..=0) };
        if !self.is_uniform {
            let model = &self.workers[rng.usize(..self.workers.len())];
            match rng.u8(..6) {
                0 => policy.demand.cores = rng.u32(1..=model.slots),
                1 => policy.demand.memory_bytes = rng.u64(1..=model.memory_bytes / GIB) * GIB,
                2 | 3 => policy.demand.gpus = rng.u32(1..=2).min(model.gpus),
                4 => policy.required_labels = model.labels.clone(),
                _ => {}
            }
        }
        let (maps, reducers) =
            if kind == JobKind::Finite { (rng.u32(1..=6), rng.u32(..=2)) } else { (ENDLESS_MAPS, 0) };
        let task_ms = rng.choice([4000, 20_000, 40_000]).unwrap_or_default();
        self.jobs.push(Job { kind, arrives_ms: rng.u64(..ARRIVALS_MS), maps, reducers, task_ms, policy });
    }

    /// Whether tasks are alike, and there is a slot for each user.
    pub fn can_be_even(&self) -> bool {
        self.is_uniform && self.slots() as usize >= self.weights.len()
    }

    pub fn slots(&self) -> u32 {
        self.workers.iter().map(|worker| worker.slots).sum()
    }
}

fn draw_worker(rng: &mut Rng, is_uniform: bool) -> WorkerRegistration {
    let slots = rng.u32(1..=4);
    let mut worker = WorkerRegistration { slots, memory_bytes: u64::from(slots) * 2 * GIB, ..Default::default() };
    if !is_uniform {
        worker.gpus = rng.u32(..=3);
        worker.labels = Labels([("zone".to_owned(), rng.u8(..2).to_string())].into());
    }
    worker
}

fn policy(owner: &str) -> SchedulingPolicy {
    SchedulingPolicy {
        owner: owner.to_owned(),
        priority: 0,
        demand: PLAIN,
        requires_memory: true,
        required_labels: Labels::default(),
        owner_is_admin: false,
        max_attempts: 1,
        backup_tasks: false,
        deadline: None,
        expect_finished_attempts: false,
        resumed: false,
    }
}

impl Job {
    pub fn phase(&self, job: JobId) -> PhaseSpec {
        let map = |number: u32| MapSpec { bytes: 1, hosts: Vec::new(), split_key: number.into(), committed: None };
        PhaseSpec {
            job,
            description_serial: 0,
            kind: TaskKind::Map,
            maps: (0..self.maps).map(map).collect(),
            maps_to_load: 0,
            reducers: self.reducers,
            reduces_done: Vec::new(),
            attempts: Attempts::default(),
            policy: self.policy.clone(),
        }
    }
}
