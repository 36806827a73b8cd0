//! Describes a phase of a job to the scheduler: what it asks for, and where each map's input lies. A large job is
//! described in steps, so that other jobs and the file system go on meanwhile.

use std::collections::BTreeMap;
use std::time::Duration;

use chunkmill_mapreduce_protocol::spec::JobSpec;
use chunkmill_mapreduce_state::ids::{TaskId, TaskKind};
use chunkmill_mapreduce_state::{JobRecord, Split, TaskOutput};

use super::backend::CoordinatorBackend;
use super::worker_ids::Directory;
use crate::plan::task_inputs::TaskInputs;
use crate::schedule::{Event, Host, MapShape, Phase, Policy};

/// A step ends with the map that brings it to so many pieces of files.
const SLICES_PER_STEP: usize = 1024;

pub struct Preparation {
    pub record: JobRecord,
    pub layout: TaskInputs,
    /// The job ran before, under an earlier leader or this one.
    pub resumed: bool,
    /// How many maps the scheduler has been given.
    described: usize,
}

impl Preparation {
    pub fn new(
        backend: &impl CoordinatorBackend,
        record: JobRecord,
        spec: JobSpec,
        kind: TaskKind,
        resumed: bool,
    ) -> Self {
        let for_workers = (backend.random(), backend.shuffle_ticket(record.id), backend.is_admin(&record.plan.owner));
        let layout = TaskInputs::new(&record, spec, kind, &backend.settings(), for_workers);
        Self { record, layout, resumed, described: 0 }
    }

    pub fn is_done(&self) -> bool {
        self.described == self.layout.tasks.len()
    }

    /// What to tell the scheduler next.
    pub fn step(&mut self, backend: &impl CoordinatorBackend, directory: &mut Directory) -> Event {
        let (is_first, mut maps, mut slices) = (self.described == 0, Vec::new(), 0);
        while !self.is_done() && slices < SLICES_PER_STEP {
            maps.push(self.shape(backend, directory, self.described));
            slices += self.layout.tasks[self.described].len();
            self.described += 1;
        }
        if is_first {
            Event::Begin(Box::new(self.phase(backend, maps)))
        } else {
            Event::Maps { job: self.record.id, maps }
        }
    }

    fn phase(&self, backend: &impl CoordinatorBackend, maps: Vec<MapShape>) -> Phase {
        let Self { record, layout, resumed, .. } = self;
        let options = &layout.description.spec.options;
        let age = Duration::from_millis(backend.uptime_ms().saturating_sub(record.submitted_uptime_ms));
        Phase {
            job: record.id,
            description_serial: layout.description.serial,
            kind: layout.kind,
            maps_to_come: layout.tasks.len() - maps.len(),
            maps,
            reducers: if layout.kind == TaskKind::Plan { 0 } else { record.plan.reducers },
            reduces_done: record.results.valid_reduces().map(|(number, ..)| number).collect(),
            attempts: record.results.attempts,
            policy: Policy {
                demand: options.demand(record.plan.memory_bytes),
                insists_on_memory: options.memory_limit_bytes.is_some(),
                owner_is_admin: layout.description.owner_is_admin,
                max_attempts: options.effective_max_attempts(),
                backup_tasks: !options.no_backup_tasks,
                deadline: options.timeout.and_then(|limit| backend.now().checked_add(limit.saturating_sub(age))),
                expect_offers: *resumed || layout.description.output_cache.is_some(),
                resumed: *resumed,
            },
        }
    }

    fn shape(&self, backend: &impl CoordinatorBackend, directory: &mut Directory, number: usize) -> MapShape {
        let split = &self.layout.tasks[number];
        let winner = self.record.results.committed_attempt(TaskId { kind: self.layout.kind, number: number as u32 });
        MapShape {
            bytes: split.iter().map(|slice| slice.bytes()).sum(),
            hosts: self.hosts(backend, directory, split),
            split_key: self.layout.split_key(number),
            winner: winner.map(|winner| {
                let digest =
                    if let TaskOutput::MapOutput { name, .. } = winner.output { Some(name.digest) } else { None };
                (directory.worker(&winner.node), digest)
            }),
        }
    }

    /// The nodes that hold about as much of a split as any does.
    fn hosts(&self, backend: &impl CoordinatorBackend, directory: &mut Directory, split: &Split) -> Vec<Host> {
        let mut by_chunk = BTreeMap::<_, u64>::new();
        for (extent, bytes) in split.iter().flat_map(|&slice| self.layout.extents_of(slice)) {
            *by_chunk.entry(extent.chunk).or_default() += bytes;
        }
        let (chunks, shares): (Vec<_>, Vec<_>) = by_chunk.into_iter().unzip();
        let mut held = BTreeMap::<_, u64>::new();
        for (nodes, bytes) in backend.holders(&chunks).iter().zip(shares) {
            for Host { worker, rack } in nodes.iter().map(|node| directory.host(&node.name, &node.rack)) {
                *held.entry((worker, rack)).or_default() += bytes;
            }
        }
        let most = held.values().copied().max().unwrap_or(0);
        let near_most = held.into_iter().filter(|&(_, bytes)| bytes >= most - most / 4);
        near_most.map(|((worker, rack), _)| Host { worker, rack }).collect()
    }
}
