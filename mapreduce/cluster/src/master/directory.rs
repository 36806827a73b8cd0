//! Gives workers and racks the small numbers by which the scheduler knows them, and builds its picture of a phase.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use chunkmill_dfs::{ChunkId, NodeAddress};

use super::layout::Layout;
use super::ledger::Winner;
use super::record::JobRecord;
use super::scheduler::{Host, MapShape, Phase, Policy, RackId, WorkerId};
use super::splits::Split;
use crate::ids::{Kind, TaskId};
use crate::link::Made;

#[derive(Default)]
pub struct Directory {
    workers: HashMap<String, WorkerId>,
    names: Vec<String>,
    racks: HashMap<String, RackId>,
}

impl Directory {
    pub fn worker(&mut self, name: &str) -> WorkerId {
        self.workers.get(name).copied().unwrap_or_else(|| {
            let id = WorkerId(self.names.len() as u32);
            self.names.push(name.to_owned());
            self.workers.insert(name.to_owned(), id);
            id
        })
    }

    pub fn host(&mut self, name: &str, rack: &str) -> Host {
        let next = RackId(self.racks.len() as u32);
        let rack = self.racks.get(rack).copied().unwrap_or_else(|| *self.racks.entry(rack.to_owned()).or_insert(next));
        Host { worker: self.worker(name), rack }
    }

    pub fn name(&self, worker: WorkerId) -> &str {
        &self.names[worker.0 as usize]
    }

    /// The nodes that hold about as much of a split as any does.
    pub fn hosts(
        &mut self,
        layout: &Layout,
        split: &Split,
        holders: impl FnOnce(&[ChunkId]) -> Vec<Vec<Arc<NodeAddress>>>,
    ) -> Vec<Host> {
        let mut by_chunk = std::collections::BTreeMap::<_, u64>::new();
        for (extent, bytes) in split.iter().flat_map(|&slice| layout.extents_of(slice)) {
            *by_chunk.entry(extent.chunk).or_default() += bytes;
        }
        let (chunks, shares): (Vec<_>, Vec<_>) = by_chunk.into_iter().unzip();
        let mut held = std::collections::BTreeMap::<_, u64>::new();
        for (nodes, bytes) in holders(&chunks).iter().zip(shares) {
            for Host { worker, rack } in nodes.iter().map(|node| self.host(&node.name, &node.rack)) {
                *held.entry((worker, rack)).or_default() += bytes;
            }
        }
        let most = held.values().copied().max().unwrap_or(0);
        let near_most = held.into_iter().filter(|&(_, bytes)| bytes >= most - most / 4);
        near_most.map(|((worker, rack), _)| Host { worker, rack }).collect()
    }

    /// `hosts` has an entry for each of the layout's tasks.
    pub fn phase(
        &mut self,
        record: &JobRecord,
        layout: &Layout,
        hosts: Vec<Vec<Host>>,
        deadline: Option<Instant>,
        resumed: bool,
    ) -> Phase {
        let digest =
            |winner: &Winner| if let Made::MapOutput { name, .. } = winner.made { Some(name.digest) } else { None };
        let shape = |(number, hosts): (usize, Vec<Host>)| MapShape {
            bytes: layout.tasks[number].iter().map(|slice| slice.bytes()).sum(),
            hosts,
            split_key: layout.split_keys[number],
            winner: (record.ledger.winner(TaskId { kind: layout.kind, number: number as u32 }))
                .map(|winner| (self.worker(&winner.node), digest(winner))),
        };
        let options = &record.spec.options;
        Phase {
            job: record.id,
            brief: layout.brief.serial,
            kind: layout.kind,
            maps: hosts.into_iter().enumerate().map(shape).collect(),
            reducers: if layout.kind == Kind::Plan { 0 } else { record.reducers },
            reduces_done: record.ledger.sound_reduces().map(|(number, ..)| number).collect(),
            attempts: record.ledger.attempts,
            policy: Policy {
                demand: options.demand(record.memory_bytes),
                insists_on_memory: options.memory_limit_bytes.is_some(),
                max_attempts: options.effective_max_attempts(),
                backup_tasks: !options.no_backup_tasks,
                deadline,
                expect_offers: resumed || layout.brief.keeping.is_some(),
                resumed,
            },
        }
    }
}
