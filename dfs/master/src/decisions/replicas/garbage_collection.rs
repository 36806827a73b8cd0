//! Which replicas can be deleted: all those of a chunk that no file refers to, and the excess ones of a chunk that is
//! over-replicated.

use chunkmill_dfs_state::{ChunkId, ChunkState, Namespace};

use super::chunk_health::ReplicaSummary;
use crate::decisions::Leader;
use crate::decisions::tables::node_index::NodeIndex;

impl Leader {
    /// Marks the replicas of a chunk that are not needed. [`Self::is_deletable`] is asked again before each is deleted.
    pub(crate) fn queue_deletions(
        &mut self,
        namespace: &Namespace,
        chunk: ChunkId,
        fate: ChunkState,
        summary: &ReplicaSummary,
    ) {
        let stays = |node: &NodeIndex| !summary.leaving.contains(node);
        let verified = self.verified_holder(chunk, summary);
        self.verified_on.remove(&chunk);
        if !self.may_delete(namespace) {
            // Safe mode may begin and end between two ticks, and the replicas that it kept must still be checked again.
            self.rescan.deleting = false;
            return;
        }
        let excess = |node: &NodeIndex| self.is_excess(fate, summary, *node);
        let mut deletable: Vec<NodeIndex> = summary.quarantined.iter().copied().filter(excess).collect();
        let good = summary.good.iter().copied().filter(excess);
        if let ChunkState::Live { .. } = fate {
            // One at a time, since each deletion changes which others are excess. Other things being equal, the fullest
            // node's goes.
            let moved_from = self.balance.source_of(chunk);
            let keep_priority =
                |node: &NodeIndex| (stays(node), moved_from != Some(*node), self.nodes[*node].free_bytes);
            let to_delete = good.filter(|node| Some(*node) != verified).min_by_key(keep_priority);
            deletable.extend(to_delete);
            match verified {
                _ if deletable.is_empty() => {}
                Some(holder) => drop(self.verified_on.insert(chunk, holder)),
                None => return self.request_verification(chunk, summary, to_delete),
            }
        } else {
            deletable.extend(good);
        }
        for node in deletable {
            self.nodes[node].deletable.insert(chunk);
        }
    }

    pub(crate) fn is_deletable(&self, namespace: &Namespace, chunk: ChunkId, node: NodeIndex) -> bool {
        let (fate, summary) = (namespace.chunk_state(chunk), self.replica_summary(chunk));
        let is_safe =
            fate == ChunkState::Dead || self.verified_holder(chunk, &summary).is_some_and(|holder| holder != node);
        self.may_delete(namespace) && is_safe && self.is_excess(fate, &summary, node)
    }

    pub(crate) fn is_excess(&self, fate: ChunkState, summary: &ReplicaSummary, node: NodeIndex) -> bool {
        let quarantined = summary.quarantined.contains(&node);
        if !(quarantined || summary.good.contains(&node)) || summary.copying.contains(&node) {
            return false;
        }
        match fate {
            ChunkState::Dead => true,
            ChunkState::Writing | ChunkState::Foreign => false,
            ChunkState::Live { target, .. } => {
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
