//! Making sure of one replica before others of a live chunk are deleted, since a replica that is listed as good may
//! have rotted unnoticed.

use std::collections::BTreeSet;

use chunkmill_dfs_protocol::{Heartbeat, NodeCommand};
use chunkmill_dfs_state::{ChunkId, Fate, Namespace};

use super::Leader;
use super::nodes::NodeIndex;
use super::verdict::ReplicaSummary;

/// A node re-reads one replica at a time, and a reader's complaint must not wait behind thousands.
const VERIFICATIONS_PER_NODE: usize = 32;

/// The replicas that one node is to re-read, so that their chunks can be trimmed.
#[derive(Default)]
pub(super) struct VerificationQueue {
    wanted: BTreeSet<ChunkId>,
    /// These go before any that are wanted later, so that checks which fail again and again hold up no others.
    due: BTreeSet<ChunkId>,
    sent: BTreeSet<ChunkId>,
}

impl VerificationQueue {
    fn covers(&self, chunk: ChunkId) -> bool {
        [&self.wanted, &self.due, &self.sent].iter().any(|chunks| chunks.contains(&chunk))
    }

    pub fn issue_commands(&mut self) -> Vec<NodeCommand> {
        if self.due.is_empty() {
            std::mem::swap(&mut self.due, &mut self.wanted);
        }
        let free = VERIFICATIONS_PER_NODE - self.sent.len();
        let chunks: Vec<ChunkId> = std::iter::from_fn(|| self.due.pop_first()).take(free).collect();
        self.sent.extend(&chunks);
        chunks.into_iter().map(|chunk| NodeCommand::Verify { chunk }).collect()
    }
}

impl Leader {
    /// The node whose replica has been re-read since the chunk came to have a surplus. That replica stays.
    pub(super) fn verified_holder(&self, chunk: ChunkId, summary: &ReplicaSummary) -> Option<NodeIndex> {
        self.verified_on.get(&chunk).copied().filter(|node| summary.staying().any(|other| other == *node))
    }

    /// Has one good replica re-read, but not that on `except`.
    pub(super) fn request_verification(&mut self, chunk: ChunkId, summary: &ReplicaSummary, except: Option<NodeIndex>) {
        let keepers: Vec<NodeIndex> = summary.staying().filter(|node| Some(*node) != except).collect();
        if !summary.good.iter().any(|node| self.nodes[*node].verifications.covers(chunk))
            && let Some(node) = self.rng.choice(keepers)
        {
            self.nodes[node].verifications.wanted.insert(chunk);
        }
    }

    /// Closes the checks that a node is no longer at, and returns their chunks. One that failed, or whose order or
    /// outcome was lost, proves nothing, and another node is asked.
    pub(super) fn end_verifications(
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
            } else if let Fate::Live { target, .. } = namespace.fate(chunk)
                && let summary = self.replica_summary(chunk)
                && summary.good.len() + summary.quarantined.len() > target.into()
            {
                self.request_verification(chunk, &summary, Some(index));
            }
        }
        ended
    }
}
