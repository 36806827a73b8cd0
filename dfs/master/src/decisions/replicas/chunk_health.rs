//! Sorts the replicas of one chunk by how far they can be counted on. Every decision about the chunk starts from this.

use chunkmill_dfs_state::ChunkId;

use crate::decisions::Leader;
use crate::decisions::tables::node_index::NodeIndex;
use crate::decisions::tables::nodes::ReplicaAvailability;
use crate::decisions::tables::replica_locations::ReplicaCondition;

/// The nodes that have a chunk, or will.
#[derive(Default)]
pub(crate) struct ReplicaSummary {
    /// Live nodes that have told this leader of a good replica. Only these justify a deletion.
    pub good: Vec<NodeIndex>,
    pub quarantined: Vec<NodeIndex>,
    /// Live nodes that a writer has named, and that have not reported the replica yet.
    pub claimed: Vec<NodeIndex>,
    /// Nodes that had a good replica and may yet return with it.
    pub awaited: Vec<NodeIndex>,
    pub copying: Vec<NodeIndex>,
    /// Those of the nodes above that are being drained. They serve reads, but do not count towards the target.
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
    pub(crate) fn replica_summary(&self, chunk: ChunkId) -> ReplicaSummary {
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
    pub(crate) fn lacks_spread(&self, holders: &[NodeIndex], target: u8) -> bool {
        target > 1 && self.rescan.several_racks && !self.nodes.span_racks(holders.iter().copied())
    }
}
