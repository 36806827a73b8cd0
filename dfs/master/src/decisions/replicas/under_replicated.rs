//! Where a chunk is found to be under-replicated or missing, and is queued for re-replication.

use chunkmill_dfs_state::{ChunkId, ChunkState, Namespace};
use chunkmill_state::WARMED_KEYS;

use super::re_replication::RepairReason;
use crate::decisions::Leader;
use crate::decisions::tables::node_index::NodeIndex;
use crate::decisions::tables::nodes::ReplicaAvailability;

impl Leader {
    pub(crate) fn check_replication_of(&mut self, namespace: &Namespace, chunks: &[ChunkId]) {
        if !self.has_initial_reports {
            return;
        }
        for chunks in chunks.chunks(WARMED_KEYS) {
            namespace.chunks().warm(chunks);
            chunks.iter().for_each(|chunk| self.check_replication(namespace, *chunk));
        }
    }

    /// Drops a chunk's stale records, and queues it for re-replication or for deletions. Called whenever anything about
    /// the chunk may have changed.
    pub(crate) fn check_replication(&mut self, namespace: &Namespace, chunk: ChunkId) {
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
        let (fate, summary) = (namespace.chunk_state(chunk), self.replica_summary(chunk));
        let stays = |node: &NodeIndex| !summary.leaving.contains(node);
        // A copy under way does not count here, since its node may die and leave no trace of it.
        let made = || Vec::from_iter(summary.readable().chain(summary.awaited.iter().copied()).filter(stays));
        let reason = match (fate, summary.readable().count()) {
            (ChunkState::Live { .. }, 0) => Some(RepairReason::Missing),
            (ChunkState::Live { target, .. }, copies) if copies < target.into() => {
                Some(RepairReason::UnderReplicated(copies as u8))
            }
            (ChunkState::Live { target, .. }, _) if self.lacks_spread(&made(), target) => Some(RepairReason::OneRack),
            (ChunkState::Live { target, .. }, _) if summary.readable().filter(stays).count() < target.into() => {
                Some(RepairReason::Leaving)
            }
            _ => None,
        };
        self.repairs.set_reason(chunk, reason);
        self.queue_deletions(namespace, chunk, fate, &summary);
    }
}
