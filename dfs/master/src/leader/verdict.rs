//! Judging one chunk: whether it needs another copy, and which of its replicas can go.

use chunkmill_dfs_state::{ChunkId, Fate, Namespace};
use chunkmill_state::WARMED_KEYS;

use super::Leader;
use super::locations::ReplicaCondition;
use super::nodes::{NodeIndex, ReplicaAvailability};
use super::repair::RepairReason;

/// The nodes that have a chunk, or will.
#[derive(Default)]
pub(super) struct ReplicaSummary {
    /// Live nodes that have told this leader of a good replica. Only these justify a deletion.
    pub good: Vec<NodeIndex>,
    pub quarantined: Vec<NodeIndex>,
    /// Live nodes that a writer vouches for.
    pub claimed: Vec<NodeIndex>,
    /// Nodes that had a good replica and may yet return with it.
    pub awaited: Vec<NodeIndex>,
    pub copying: Vec<NodeIndex>,
    /// Those of the above that are being drained. They are read from, and count for nothing.
    pub leaving: Vec<NodeIndex>,
}

impl ReplicaSummary {
    pub fn readable(&self) -> impl Iterator<Item = NodeIndex> {
        self.good.iter().chain(&self.claimed).copied()
    }

    /// The nodes with a good replica that are not being drained.
    pub fn staying(&self) -> impl Iterator<Item = NodeIndex> {
        self.good.iter().copied().filter(|node| !self.leaving.contains(node))
    }

    /// The nodes that count towards the target. A chunk down to one copy does not wait for absent nodes.
    pub fn counted(&self) -> Vec<NodeIndex> {
        let mut counted: Vec<NodeIndex> = self.readable().chain(self.copying.iter().copied()).collect();
        if counted.len() > 1 {
            counted.extend(&self.awaited);
        }
        counted.retain(|node| !self.leaving.contains(node));
        counted
    }
}

impl Leader {
    pub(super) fn replica_summary(&self, chunk: ChunkId) -> ReplicaSummary {
        let mut summary = ReplicaSummary::default();
        for &replica in self.locations.of(chunk) {
            match (self.nodes.availability(replica), replica.condition) {
                (ReplicaAvailability::Present, ReplicaCondition::Good) => summary.good.push(replica.node),
                (ReplicaAvailability::Present, ReplicaCondition::Quarantined) => summary.quarantined.push(replica.node),
                (ReplicaAvailability::Awaited, ReplicaCondition::Good) => summary.awaited.push(replica.node),
                _ => {}
            }
        }
        summary.claimed.extend(self.locations.claimants(chunk).filter(|&node| self.nodes[node].is_up()));
        summary.copying.extend(self.repairs.destinations(chunk).filter(|node| !summary.good.contains(node)));
        let all = summary.readable().chain(summary.awaited.iter().chain(&summary.copying).copied());
        summary.leaving = all.filter(|&node| !self.nodes[node].stays()).collect();
        summary
    }

    /// Whether these nodes share one rack while the cluster offers two.
    pub(super) fn lacks_spread(&self, holders: &[NodeIndex], target: u8) -> bool {
        target > 1 && self.rescan.several_racks && !self.nodes.span_racks(holders.iter().copied())
    }

    pub(super) fn check_replication_of(&mut self, namespace: &Namespace, chunks: &[ChunkId]) {
        if !self.has_initial_reports {
            return;
        }
        for chunks in chunks.chunks(WARMED_KEYS) {
            self.locations.warm(chunks.iter());
            namespace.chunks().warm(chunks);
            chunks.iter().for_each(|chunk| self.check_replication(namespace, *chunk));
        }
    }

    /// Queues whatever a chunk needs. Called whenever anything about it may have changed.
    pub(super) fn check_replication(&mut self, namespace: &Namespace, chunk: ChunkId) {
        if !self.has_initial_reports {
            return;
        }
        while let Some(stale) = self
            .locations
            .of(chunk)
            .iter()
            .find(|replica| self.nodes.availability(**replica) == ReplicaAvailability::Stale)
        {
            self.locations.forget(chunk, stale.node);
        }
        let (fate, summary) = (namespace.fate(chunk), self.replica_summary(chunk));
        let stays = |node: &NodeIndex| !summary.leaving.contains(node);
        // A copy under way does not end the trouble, since its node may die and leave no trace of it.
        let made = || Vec::from_iter(summary.readable().chain(summary.awaited.iter().copied()).filter(stays));
        let reason = match (fate, summary.readable().count()) {
            (Fate::Live { .. }, 0) => Some(RepairReason::Missing),
            (Fate::Live { target, .. }, copies) if copies < target.into() => {
                Some(RepairReason::UnderReplicated(copies as u8))
            }
            (Fate::Live { target, .. }, _) if self.lacks_spread(&made(), target) => Some(RepairReason::OneRack),
            (Fate::Live { target, .. }, _) if summary.readable().filter(stays).count() < target.into() => {
                Some(RepairReason::Leaving)
            }
            _ => None,
        };
        self.repairs.set_reason(chunk, reason);
        let verified_on = self.verified_holder(chunk, &summary);
        self.verified_on.remove(&chunk);
        if !self.may_delete(namespace) {
            // Safe mode may begin and end between two ticks, and what it spared must still be looked at again.
            self.rescan.deleting = false;
            return;
        }
        let excess = |node: &NodeIndex| self.is_excess(fate, &summary, *node);
        let mut deletable: Vec<NodeIndex> = summary.quarantined.iter().copied().filter(excess).collect();
        let good = summary.good.iter().copied().filter(excess);
        if let Fate::Live { .. } = fate {
            // One at a time, since each trim changes which others are spare. Failing a reason, the fullest node's goes.
            let moved_from = self.balance.source_of(chunk);
            let keep_priority =
                |node: &NodeIndex| (stays(node), moved_from != Some(*node), self.nodes[*node].free_bytes);
            let surplus = good.filter(|node| Some(*node) != verified_on).min_by_key(keep_priority);
            deletable.extend(surplus);
            match verified_on {
                _ if deletable.is_empty() => {}
                Some(holder) => drop(self.verified_on.insert(chunk, holder)),
                None => return self.request_verification(chunk, &summary, surplus),
            }
        } else {
            deletable.extend(good);
        }
        for node in deletable {
            self.nodes[node].deletable.insert(chunk);
        }
    }

    pub(super) fn is_deletable(&self, namespace: &Namespace, chunk: ChunkId, node: NodeIndex) -> bool {
        let (fate, summary) = (namespace.fate(chunk), self.replica_summary(chunk));
        let is_safe = fate == Fate::Dead || self.verified_holder(chunk, &summary).is_some_and(|holder| holder != node);
        self.may_delete(namespace) && is_safe && self.is_excess(fate, &summary, node)
    }

    pub(super) fn is_excess(&self, fate: Fate, summary: &ReplicaSummary, node: NodeIndex) -> bool {
        let quarantined = summary.quarantined.contains(&node);
        if !(quarantined || summary.good.contains(&node)) || summary.copying.contains(&node) {
            return false;
        }
        match fate {
            Fate::Dead => true,
            Fate::Writing | Fate::Foreign => false,
            Fate::Live { target, .. } => {
                let others = || summary.staying().filter(|other| *other != node);
                let needs_spread = if summary.leaving.contains(&node) {
                    self.rescan.several_racks
                } else {
                    self.nodes.span_racks(summary.staying())
                };
                let keeps_spread = self.nodes.span_racks(others()) || !needs_spread;
                others().count() >= target.into() && (quarantined || target == 1 || keeps_spread)
            }
        }
    }
}
