//! Draining (decommissioning) nodes. Their replicas stay readable but do not count, so each is re-replicated elsewhere
//! and then deleted as excess. This file decides when a drain is over, and reports what blocks it.

use std::collections::{BTreeMap, BTreeSet};

use chunkmill_dfs_protocol::{DrainBlocker, DrainProgress};
use chunkmill_dfs_state::{ChunkId, ChunkState, DfsCommand, DfsState, DrainState, Namespace};

use crate::decisions::Leader;
use crate::decisions::tables::node_index::NodeIndex;
use crate::decisions::tables::nodes::NodeLiveness;

/// The location records scanned, and the replicas checked, in one step of a [`DrainScan`].
const SCANNED_PER_STEP: usize = 64 << 10;
const CHECKED_PER_STEP: usize = 2048;

/// A scan of all the replicas that a draining node still holds, made in steps.
#[derive(Default)]
pub struct DrainScan {
    cursor: Option<ChunkId>,
    bytes: u64,
    moving: u64,
    blockers: BTreeMap<DrainBlocker, u64>,
}

impl Leader {
    /// Brings the node table up to date with the drains and the forgotten nodes in the log.
    pub(crate) fn follow_drains(&mut self, dfs: &DfsState) {
        self.followed = (dfs.nodes().known().len(), dfs.nodes().drain_states().clone());
        for index in self.nodes.indices() {
            let node = &mut self.nodes[index];
            let departure = dfs.nodes().drain_states().get(&node.address.name).copied();
            if std::mem::replace(&mut node.departure, departure).is_some() != departure.is_some() {
                self.rescan.rescan_node(index);
            }
            node.forgotten = !dfs.nodes().known().contains_key(&node.address.name);
            if node.forgotten && node.liveness != NodeLiveness::Lost {
                if !node.is_dead() {
                    self.declare_dead(index);
                }
                self.declare_lost(index);
            }
        }
    }

    /// Call this before using the leader between two ticks, so that its answers reflect every applied entry. It is
    /// quick if no node has joined or left, and no drain has begun or ended.
    pub(crate) fn catch_up(&mut self, dfs: &DfsState) {
        if self.followed.0 != dfs.nodes().known().len() || self.followed.1 != *dfs.nodes().drain_states() {
            self.follow_drains(dfs);
        }
    }

    /// Records which draining nodes no running job uses.
    pub fn set_unused_by_jobs(&mut self, nodes: BTreeSet<String>) {
        self.released = nodes;
    }

    /// Whether a node whose drain was cancelled has yet to hear of that.
    pub(crate) fn is_reopening(&self, name: &str) -> bool {
        self.nodes
            .find(name)
            .map(|index| &self.nodes[index])
            .is_some_and(|node| node.is_up() && node.stays() && !node.takes_replicas())
    }

    /// The entry to log if a drain or balancing has ended. Call this just after a tick.
    pub fn proposal(&self, dfs: &DfsState, jobs_run: bool) -> Option<DfsCommand> {
        let mut draining =
            dfs.nodes().drain_states().iter().filter(|(_, departure)| **departure == DrainState::Draining);
        let drained = draining.find(|(name, _)| {
            self.nodes
                .find(name)
                .is_some_and(|index| self.holds_nothing_needed(index) && !self.is_used_by_jobs(index, jobs_run))
        });
        drained.map(|(name, _)| DfsCommand::Drained(name.clone())).or(self.balance.finished().map(DfsCommand::Balanced))
    }

    fn is_used_by_jobs(&self, index: NodeIndex, jobs_run: bool) -> bool {
        jobs_run && self.nodes[index].is_up() && !self.released.contains(&self.nodes[index].address.name)
    }

    fn holds_nothing_needed(&self, index: NodeIndex) -> bool {
        let node = &self.nodes[index];
        if node.stays() {
            return false;
        }
        if node.is_dead() {
            // This leader may never have had the node's report, so the node is drained only if no chunk at all lacks
            // replicas.
            return self.locations_complete() && !self.rescan.is_scanning() && self.chunks_lacking_replicas() == 0;
        }
        node.is_up() && node.reported && node.closed && self.locations.count_on(index) == 0
    }

    fn chunks_lacking_replicas(&self) -> u64 {
        self.repairs.missing + self.repairs.under_replicated
    }

    /// The node's drain state now. A node that was drained while it was down may be back with replicas.
    pub(crate) fn departure_of(&self, index: NodeIndex) -> Option<DrainState> {
        let node = &self.nodes[index];
        match node.departure {
            Some(_) if node.is_up() && self.locations.count_on(index) > 0 => Some(DrainState::Draining),
            departure => departure,
        }
    }

    /// Takes one step of a scan, and returns its result after the last.
    pub(crate) fn scan_drain(
        &self,
        namespace: &Namespace,
        name: &str,
        jobs_run: bool,
        scan: &mut DrainScan,
    ) -> Option<DrainProgress> {
        let Some(index) = self.nodes.find(name) else { return Some(DrainProgress::default()) };
        let departure = self.departure_of(index);
        if departure != Some(DrainState::Draining) {
            return Some(DrainProgress { departure, ..DrainProgress::default() });
        }
        let mut checked = 0;
        for (scanned, (chunk, replicas)) in self.locations.after(scan.cursor.as_ref()).enumerate() {
            if replicas.iter().any(|replica| replica.node == index) {
                checked += 1;
                self.count_replica(namespace, chunk, index, scan);
            }
            if checked == CHECKED_PER_STEP || scanned == SCANNED_PER_STEP {
                scan.cursor = Some(chunk);
                return None;
            }
        }
        // A write may be acknowledged before the node has reported its replicas.
        self.locations.claimed_on(index).for_each(|chunk| self.count_replica(namespace, chunk, index, scan));
        let DrainScan { bytes, mut moving, mut blockers, .. } = std::mem::take(scan);
        if self.nodes[index].is_dead() {
            // Nothing can be copied from a dead node, so its drain waits only for re-replication from the others.
            moving = self.repairs.copies_under_way();
            blockers.retain(|blocker, _| matches!(blocker, DrainBlocker::TooFewNodes { .. } | DrainBlocker::NoSpace));
            blockers.extend(Some((DrainBlocker::Down, self.chunks_lacking_replicas())).filter(|(_, count)| *count > 0));
        } else if self.is_used_by_jobs(index, jobs_run) {
            blockers.insert(DrainBlocker::Jobs, 0);
        }
        Some(DrainProgress { departure, bytes, moving, blockers: blockers.into_iter().collect() })
    }

    fn count_replica(&self, namespace: &Namespace, chunk: ChunkId, holder: NodeIndex, scan: &mut DrainScan) {
        let fate = namespace.chunk_state(chunk);
        if let ChunkState::Live { length, .. } = fate {
            scan.bytes += u64::from(length);
        }
        match self.blocker(namespace, chunk, fate, holder) {
            Some(blocker) => *scan.blockers.entry(blocker).or_default() += 1,
            None => scan.moving += 1,
        }
    }

    fn blocker(
        &self,
        namespace: &Namespace,
        chunk: ChunkId,
        fate: ChunkState,
        holder: NodeIndex,
    ) -> Option<DrainBlocker> {
        let undeletable = namespace.in_safe_mode().then_some(DrainBlocker::SafeMode);
        let (length, target) = match fate {
            ChunkState::Live { length, target } => (length, target),
            ChunkState::Writing => return undeletable.or(Some(DrainBlocker::OpenWrite)),
            ChunkState::Dead | ChunkState::Foreign => return undeletable,
        };
        let summary = self.replica_summary(chunk);
        if !summary.copying.is_empty() {
            return None;
        }
        let counted = summary.counted();
        let lacks_spread = self.lacks_spread(&counted, target);
        if counted.len() >= target.into() && !lacks_spread {
            let is_away = |node: &NodeIndex| *node != holder && self.nodes[*node].is_dead();
            let waits = !self.is_excess(fate, &summary, holder) && summary.awaited.iter().any(is_away);
            return undeletable.or(waits.then_some(DrainBlocker::AbsentHolder));
        }
        let staying = || self.nodes.up().filter(|(_, node)| node.stays());
        let mut vacant: Vec<NodeIndex> =
            staying().map(|(index, _)| index).filter(|index| !counted.contains(index)).collect();
        if counted.len() >= target.into() {
            self.narrow_to_other_racks(&mut vacant, &counted);
        }
        if summary.readable().next().is_none() {
            Some(DrainBlocker::Damaged)
        } else if vacant.is_empty() {
            Some(DrainBlocker::TooFewNodes { copies: target, nodes: staying().count() as u32 })
        } else if vacant.iter().all(|node| self.nodes[*node].free_bytes < u64::from(length)) {
            Some(DrainBlocker::NoSpace)
        } else {
            self.repairs.has_failed(chunk).then_some(DrainBlocker::CopiesFail)
        }
    }
}
