//! Describes a phase of a job to the scheduler: what it asks for, and where each map's input lies. A large job is
//! described in steps, so that other jobs and the file system go on meanwhile.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use chunkmill_dfs_protocol::caching_node;
use chunkmill_mapreduce_protocol::spec::JobSpec;
use chunkmill_mapreduce_state::ids::{TaskId, TaskKind};
use chunkmill_mapreduce_state::{JobRecord, Split, TaskOutput};

use super::backend::CoordinatorBackend;
use super::worker_ids::WorkerIds;
use crate::plan::task_inputs::TaskInputs;
use crate::schedule::{MapSpec, PhaseSpec, SchedulerEvent, SchedulingPolicy, WorkerHost};

/// A batch ends with the map that brings it to this many file ranges.
const SLICES_PER_STEP: usize = 1024;

pub struct PhaseLoader {
    pub record: JobRecord,
    pub task_inputs: TaskInputs,
    /// The job ran before, under an earlier leader or this one.
    pub resumed: bool,
    /// How many maps the scheduler has been given.
    described: usize,
}

impl PhaseLoader {
    pub fn new(
        backend: &impl CoordinatorBackend,
        record: JobRecord,
        spec: JobSpec,
        kind: TaskKind,
        resumed: bool,
    ) -> Self {
        let for_workers = (backend.random(), backend.shuffle_ticket(record.id), backend.is_admin(&record.plan.owner));
        let task_inputs = TaskInputs::new(&record, spec, kind, &backend.settings(), for_workers);
        Self { record, task_inputs, resumed, described: 0 }
    }

    pub fn is_done(&self) -> bool {
        self.described == self.task_inputs.tasks.len()
    }

    /// What to tell the scheduler next.
    pub fn step(&mut self, backend: &impl CoordinatorBackend, worker_ids: &mut WorkerIds) -> SchedulerEvent {
        let (is_first, mut maps, mut slices) = (self.described == 0, Vec::new(), 0);
        while !self.is_done() && slices < SLICES_PER_STEP {
            maps.push(self.shape(backend, worker_ids, self.described));
            slices += self.task_inputs.tasks[self.described].len();
            self.described += 1;
        }
        if is_first {
            SchedulerEvent::Begin(Box::new(self.phase(backend, maps)))
        } else {
            SchedulerEvent::Maps { job: self.record.id, maps }
        }
    }

    fn phase(&self, backend: &impl CoordinatorBackend, maps: Vec<MapSpec>) -> PhaseSpec {
        let Self { record, task_inputs, resumed, .. } = self;
        let options = &task_inputs.description.spec.options;
        let age = Duration::from_millis(backend.uptime_ms().saturating_sub(record.submitted_uptime_ms));
        PhaseSpec {
            job: record.id,
            description_serial: task_inputs.description.serial,
            kind: task_inputs.kind,
            maps_to_load: task_inputs.tasks.len() - maps.len(),
            maps,
            reducers: if task_inputs.kind == TaskKind::Plan { 0 } else { record.plan.reducers },
            reduces_done: record.results.valid_reduces().map(|(number, ..)| number).collect(),
            attempts: record.results.attempts,
            policy: SchedulingPolicy {
                owner: record.plan.owner.clone(),
                priority: options.priority.unwrap_or(0),
                demand: options.demand(record.plan.memory_bytes),
                requires_memory: options.memory_limit_bytes.is_some(),
                required_labels: options.require.clone(),
                owner_is_admin: task_inputs.description.owner_is_admin,
                max_attempts: options.effective_max_attempts(),
                backup_tasks: !options.no_backup_tasks,
                deadline: options.timeout.and_then(|limit| backend.now().checked_add(limit.saturating_sub(age))),
                expect_finished_attempts: *resumed || task_inputs.description.output_cache.is_some(),
                resumed: *resumed,
            },
        }
    }

    fn shape(&self, backend: &impl CoordinatorBackend, worker_ids: &mut WorkerIds, number: usize) -> MapSpec {
        let split = &self.task_inputs.tasks[number];
        let committed =
            self.record.results.committed_attempt(TaskId { kind: self.task_inputs.kind, number: number as u32 });
        MapSpec {
            bytes: split.iter().map(|slice| slice.bytes()).sum(),
            hosts: self.hosts(backend, worker_ids, split),
            split_key: self.task_inputs.split_key(number),
            committed: committed.map(|committed| {
                let digest =
                    if let TaskOutput::MapOutput { name, .. } = committed.output { Some(name.digest) } else { None };
                (worker_ids.worker(&committed.node), digest)
            }),
        }
    }

    /// The split's preferred nodes: those that hold at least three quarters as much of it as the best one. The one
    /// that has cached the most of it comes first.
    fn hosts(&self, backend: &impl CoordinatorBackend, worker_ids: &mut WorkerIds, split: &Split) -> Vec<WorkerHost> {
        let mut by_chunk = BTreeMap::<_, u64>::new();
        for (extent, bytes) in split.iter().flat_map(|&slice| self.task_inputs.extents_of(slice)) {
            *by_chunk.entry(extent.chunk).or_default() += bytes;
        }
        let (chunks, shares): (Vec<_>, Vec<_>) = by_chunk.into_iter().unzip();
        let (mut held, mut cached) = (BTreeMap::<_, u64>::new(), BTreeMap::<_, u64>::new());
        for ((nodes, bytes), &chunk) in backend.holders(&chunks).iter().zip(shares).zip(&chunks) {
            for WorkerHost { worker, rack } in nodes.iter().map(|node| worker_ids.host(&node.name, &node.rack)) {
                *held.entry((worker, rack)).or_default() += bytes;
            }
            if let Some(name) = caching_node(chunk, nodes.iter().map(|node| &**node)) {
                *cached.entry(worker_ids.worker(name)).or_default() += bytes;
            }
        }
        let most = held.values().copied().max().unwrap_or(0);
        let near_most = held.into_iter().filter(|&(_, bytes)| bytes >= most - most / 4);
        let mut hosts = Vec::from_iter(near_most.map(|((worker, rack), _)| WorkerHost { worker, rack }));
        hosts.sort_by_key(|host| Reverse(cached.get(&host.worker)));
        hosts
    }
}
