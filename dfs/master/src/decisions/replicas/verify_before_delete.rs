//! Has one replica of a live chunk verified before others are deleted, since a replica that is listed as good may have
//! become corrupt unnoticed.

use chunkmill_dfs_protocol::Heartbeat;
use chunkmill_dfs_state::{ChunkId, ChunkState, Namespace};

use super::chunk_health::ReplicaSummary;
use crate::decisions::Leader;
use crate::decisions::tables::node_index::NodeIndex;

impl Leader {
    /// The node whose replica has been re-read since the chunk became over-replicated. That replica stays.
    pub(crate) fn verified_holder(&self, chunk: ChunkId, summary: &ReplicaSummary) -> Option<NodeIndex> {
        self.verified_on.get(&chunk).copied().filter(|node| summary.staying().any(|other| other == *node))
    }

    /// Has one good replica re-read, but not that on `except`.
    pub(crate) fn request_verification(&mut self, chunk: ChunkId, summary: &ReplicaSummary, except: Option<NodeIndex>) {
        let keepers: Vec<NodeIndex> = summary.staying().filter(|node| Some(*node) != except).collect();
        if !summary.good.iter().any(|node| self.nodes[*node].verifications.covers(chunk))
            && let Some(node) = self.rng.choice(keepers)
        {
            self.nodes[node].verifications.wanted.insert(chunk);
        }
    }

    /// Ends the verifications that a node no longer lists as running, and returns their chunks. If one failed, or its
    /// command or result was lost, another node is asked.
    pub(crate) fn end_verifications(
        &mut self,
        namespace: &Namespace,
        index: NodeIndex,
        heartbeat: &Heartbeat,
    ) -> Vec<ChunkId> {
        let sent = &mut self.nodes[index].verifications.sent;
        let ended: Vec<ChunkId> = sent.extract_if(.., |chunk| !heartbeat.verifying.contains(chunk)).collect();
        for &chunk in &ended {
            if heartbeat.verified.contains(&chunk) {
                self.verified_on.insert(chunk, index);
            } else if let ChunkState::Live { target, .. } = namespace.chunk_state(chunk)
                && let summary = self.replica_summary(chunk)
                && summary.good.len() + summary.quarantined.len() > target.into()
            {
                self.request_verification(chunk, &summary, Some(index));
            }
        }
        ended
    }
}
