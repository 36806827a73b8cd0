//! The replicas that one node is to re-read before other replicas of their chunks are deleted.

use std::collections::BTreeSet;

use chunkmill_dfs_protocol::NodeCommand;
use chunkmill_dfs_state::ChunkId;

/// A node verifies one replica at a time, and one that a reader has reported must not wait behind thousands.
const VERIFICATIONS_PER_NODE: usize = 32;

/// The replicas that one node is to re-read, so that excess replicas of their chunks can be deleted.
#[derive(Default)]
pub(crate) struct VerificationQueue {
    pub wanted: BTreeSet<ChunkId>,
    /// These go before any that are wanted later, so that checks which fail again and again hold up no others.
    due: BTreeSet<ChunkId>,
    pub sent: BTreeSet<ChunkId>,
}

impl VerificationQueue {
    pub fn covers(&self, chunk: ChunkId) -> bool {
        [&self.wanted, &self.due, &self.sent].iter().any(|chunks| chunks.contains(&chunk))
    }

    pub fn issue_commands(&mut self) -> Vec<NodeCommand> {
        if self.due.is_empty() {
            std::mem::swap(&mut self.due, &mut self.wanted);
        }
        let slots = VERIFICATIONS_PER_NODE - self.sent.len();
        let chunks: Vec<ChunkId> = std::iter::from_fn(|| self.due.pop_first()).take(slots).collect();
        self.sent.extend(&chunks);
        chunks.into_iter().map(|chunk| NodeCommand::Verify { chunk }).collect()
    }
}
