//! Simulates the leader's compactor, and its search for moved bytes after a restore, one step at a time. The compaction
//! plans and origin tables are the real ones.

use std::collections::{BTreeMap, VecDeque};

use chunkmill_dfs::ChunkId;
use chunkmill_dfs_master::{RestoreSearch, Rewrite, plan_compaction};
use chunkmill_dfs_protocol::origin_table::OriginTable;
use chunkmill_dfs_protocol::{Allocation, RewriteCommand};
use chunkmill_dfs_state::{ChangeOutcome, CompactionStep, DfsCommand, WriteId};

use super::node::index_at;
use super::{Checked, Event, World};

/// The present leader's unfinished compaction and search work.
#[derive(Default)]
pub(super) struct Compactor {
    planned: Vec<Rewrite>,
    copying: Option<(WriteId, Rewrite)>,
    steps: VecDeque<CompactionStep>,
    search: RestoreSearch,
    search_steps: VecDeque<CompactionStep>,
}

impl Compactor {
    pub fn is_idle(&self) -> bool {
        self.planned.is_empty() && self.copying.is_none() && self.steps.is_empty() && self.search_steps.is_empty()
    }
}

impl World {
    pub(super) fn compact(&mut self) -> Checked {
        let pause_ms = self.rng.u64(1..if self.masters.compactor.is_idle() { 800 } else { 100 });
        self.after(pause_ms, Event::Compact);
        let (dfs, compactor) = (self.masters.log.machine(), &mut self.masters.compactor);
        let Some(leader) = &self.masters.leader else { return Ok(()) };
        if let Some(step) = compactor.steps.pop_front() {
            self.take_step(step);
        } else if let Some((write, rewrite)) = compactor.copying.take() {
            let command = rewrite.command(write);
            let steps = self.copy(&command)?.map(|table_length| rewrite.into_steps(command.chunk, table_length));
            self.count(if steps.is_some() { "compacted chunk" } else { "failed compaction" });
            self.masters.compactor.steps.extend(steps.into_iter().flatten().chain([CompactionStep::End(write)]));
            if self.is_fault_phase() && self.rng.u8(..10) == 0 {
                self.back_up();
            }
        } else if let Some(rewrite) = compactor.planned.pop() {
            if let Some(ChangeOutcome::Write(write)) =
                self.take_step(CompactionStep::Begin { copier: "node".to_owned() })
            {
                self.masters.compactor.copying = Some((write, rewrite));
            }
        } else if leader.may_sweep() {
            let (writable_nodes, max_bytes) =
                (leader.nodes_with_space_for(1), self.rng.choice([30, 1 << 16]).unwrap_or_default());
            let can_move = |chunk| leader.can_rewrite(dfs, chunk, writable_nodes);
            compactor.planned = plan_compaction(dfs, max_bytes, can_move).rewrites;
        }
        Ok(())
    }

    /// Applies a step. Returns `None` if it is refused, as it may be in safe mode or after a lease has ended.
    fn take_step(&mut self, step: CompactionStep) -> Option<ChangeOutcome> {
        self.oracle.namespace_changed();
        self.masters.log.apply(self.wall_ms(), None, DfsCommand::Compact(step)).ok()
    }

    fn can_read(&self, node: usize, chunk: ChunkId) -> bool {
        self.nodes[node].is_reachable(self.now_ms) && self.nodes[node].holds(chunk)
    }

    fn origin_table(&self, chunk: ChunkId, length: usize) -> Result<(u32, OriginTable), String> {
        let bytes = &self.contents.0[&chunk];
        OriginTable::decode(&bytes[..length.min(bytes.len())]).map_err(|error| format!("of {chunk}'s table: {error}"))
    }

    /// Does the copier's work. Returns the length of the new table, if enough nodes have stored the chunk.
    fn copy(
        &mut self,
        RewriteCommand { chunk, replicas, sources, tables }: &RewriteCommand,
    ) -> Result<Option<u32>, String> {
        if !sources.iter().all(|source| (0..self.nodes.len()).any(|node| self.can_read(node, source.chunk))) {
            return Ok(None);
        }
        let table_of = |(&chunk, &length): (&ChunkId, &u32)| Ok((chunk, self.origin_table(chunk, length as usize)?));
        let inherited = tables.iter().map(table_of).collect::<Result<BTreeMap<_, _>, String>>()?;
        if !inherited.is_empty() {
            self.count("compacted again");
        }
        let table = OriginTable::new(sources, &inherited).encode();
        let bytes = [&table[..], &self.contents.read(sources)?].concat();
        let (now, wanted) = (self.now(), Allocation::new(*replicas, bytes.len() as u32));
        self.add_chunk(*chunk, bytes);
        let leader = self.masters.leader.as_mut().expect("the compactor is the leader's");
        let Some(Ok(chain)) = leader.allocate(now, self.masters.log.machine(), &wanted) else { return Ok(None) };
        if !chain.iter().all(|node| self.store(index_at(node.address), *chunk)) {
            return Ok(None);
        }
        let leader = self.masters.leader.as_mut().expect("the compactor is the leader's");
        let at_stake = sources.iter().map(|source| leader.copies_at_stake(self.masters.log.machine(), source.chunk));
        if chain.len() < at_stake.max().unwrap_or(0).min((*replicas).into()) {
            return Ok(None);
        }
        leader.note_written_chunk(now, *chunk, &Vec::from_iter(chain.into_iter().map(|node| node.name)));
        Ok(Some(table.len() as u32))
    }

    pub(super) fn search(&mut self) -> Checked {
        let pause_ms = self.rng.u64(1..if self.masters.compactor.search_steps.is_empty() { 800 } else { 100 });
        self.after(pause_ms, Event::Search);
        if let Some(step) = self.masters.compactor.search_steps.pop_front() {
            self.count(match &step {
                CompactionStep::Adopt(_) if self.namespace().in_safe_mode() => "adopted in safe mode",
                CompactionStep::Adopt(_) => "adopted after release",
                CompactionStep::Discard { .. } => "discarded",
                _ => "search ended",
            });
            self.take_step(step);
            return Ok(());
        }
        let dfs = self.masters.log.machine();
        let Some(leader) = self.masters.leader.as_ref().filter(|leader| leader.reports().is_some()) else {
            return Ok(());
        };
        if !dfs.namespace().is_searching() {
            self.masters.compactor.search = RestoreSearch::default();
            return Ok(());
        }
        for chunk in leader.origin_table_chunks_after(dfs, None).0 {
            let is_served =
                leader.table_sources(chunk).0.iter().any(|node| self.can_read(index_at(node.address), chunk));
            if is_served && !self.masters.compactor.search.has_read(chunk) {
                let table = self.origin_table(chunk, usize::MAX)?;
                self.masters.compactor.search.learn(dfs, chunk, table);
            }
        }
        let steps = self.masters.compactor.search.plan(dfs, |chunk| leader.copies(chunk));
        let end = leader.end_of_search(dfs).filter(|_| steps.is_empty());
        self.masters.compactor.search_steps.extend(steps.into_iter().chain(end));
        Ok(())
    }
}
