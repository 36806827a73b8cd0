//! Describes a phase of a job to the scheduler: what it asks for, and where each map's input lies. A large job is
//! described in steps, so that other jobs and the file system go on meanwhile.

use std::collections::BTreeMap;
use std::time::Duration;

use chunkmill_mapreduce_protocol::link::Made;
use chunkmill_mapreduce_protocol::spec::JobSpec;
use chunkmill_mapreduce_state::ids::{Kind, TaskId};
use chunkmill_mapreduce_state::{JobRecord, Split};

use super::backend::Site;
use super::worker_ids::Directory;
use crate::plan::task_inputs::Layout;
use crate::schedule::{Event, Host, MapShape, Phase, Policy};

/// A step ends with the map that brings it to so many pieces of files.
const SLICES_PER_STEP: usize = 1024;

pub struct Preparation {
    pub record: JobRecord,
    pub layout: Layout,
    /// The job ran before, under an earlier leader or this one.
    pub resumed: bool,
    /// How many maps the scheduler has been given.
    described: usize,
}

impl Preparation {
    pub fn new(site: &impl Site, record: JobRecord, spec: JobSpec, kind: Kind, resumed: bool) -> Self {
        let for_workers = (site.random(), site.shuffle_ticket(record.id), site.is_admin(&record.plan.owner));
        let layout = Layout::new(&record, spec, kind, &site.settings(), for_workers);
        Self { record, layout, resumed, described: 0 }
    }

    pub fn is_done(&self) -> bool {
        self.described == self.layout.tasks.len()
    }

    /// What to tell the scheduler next.
    pub fn step(&mut self, site: &impl Site, directory: &mut Directory) -> Event {
        let (is_first, mut maps, mut slices) = (self.described == 0, Vec::new(), 0);
        while !self.is_done() && slices < SLICES_PER_STEP {
            maps.push(self.shape(site, directory, self.described));
            slices += self.layout.tasks[self.described].len();
            self.described += 1;
        }
        if is_first {
            Event::Begin(Box::new(self.phase(site, maps)))
        } else {
            Event::Maps { job: self.record.id, maps }
        }
    }

    fn phase(&self, site: &impl Site, maps: Vec<MapShape>) -> Phase {
        let Self { record, layout, resumed, .. } = self;
        let options = &layout.brief.spec.options;
        let age = Duration::from_millis(site.uptime_ms().saturating_sub(record.submitted_uptime_ms));
        Phase {
            job: record.id,
            brief: layout.brief.serial,
            kind: layout.kind,
            maps_to_come: layout.tasks.len() - maps.len(),
            maps,
            reducers: if layout.kind == Kind::Plan { 0 } else { record.plan.reducers },
            reduces_done: record.ledger.sound_reduces().map(|(number, ..)| number).collect(),
            attempts: record.ledger.attempts,
            policy: Policy {
                demand: options.demand(record.plan.memory_bytes),
                insists_on_memory: options.memory_limit_bytes.is_some(),
                owner_is_admin: layout.brief.owner_is_admin,
                max_attempts: options.effective_max_attempts(),
                backup_tasks: !options.no_backup_tasks,
                deadline: options.timeout.and_then(|limit| site.now().checked_add(limit.saturating_sub(age))),
                expect_offers: *resumed || layout.brief.keeping.is_some(),
                resumed: *resumed,
            },
        }
    }

    fn shape(&self, site: &impl Site, directory: &mut Directory, number: usize) -> MapShape {
        let split = &self.layout.tasks[number];
        let winner = self.record.ledger.winner(TaskId { kind: self.layout.kind, number: number as u32 });
        MapShape {
            bytes: split.iter().map(|slice| slice.bytes()).sum(),
            hosts: self.hosts(site, directory, split),
            split_key: self.layout.split_key(number),
            winner: winner.map(|winner| {
                let digest = if let Made::MapOutput { name, .. } = winner.made { Some(name.digest) } else { None };
                (directory.worker(&winner.node), digest)
            }),
        }
    }

    /// The nodes that hold about as much of a split as any does.
    fn hosts(&self, site: &impl Site, directory: &mut Directory, split: &Split) -> Vec<Host> {
        let mut by_chunk = BTreeMap::<_, u64>::new();
        for (extent, bytes) in split.iter().flat_map(|&slice| self.layout.extents_of(slice)) {
            *by_chunk.entry(extent.chunk).or_default() += bytes;
        }
        let (chunks, shares): (Vec<_>, Vec<_>) = by_chunk.into_iter().unzip();
        let mut held = BTreeMap::<_, u64>::new();
        for (nodes, bytes) in site.holders(&chunks).iter().zip(shares) {
            for Host { worker, rack } in nodes.iter().map(|node| directory.host(&node.name, &node.rack)) {
                *held.entry((worker, rack)).or_default() += bytes;
            }
        }
        let most = held.values().copied().max().unwrap_or(0);
        let near_most = held.into_iter().filter(|&(_, bytes)| bytes >= most - most / 4);
        near_most.map(|((worker, rack), _)| Host { worker, rack }).collect()
    }
}
