//! The limits that the nodes' replicas and free space put on compaction. It never replaces a chunk with one that has
//! fewer replicas.

use std::cmp::Reverse;

use chunkmill_dfs_state::{ChunkId, ChunkState, DfsState};

use crate::decisions::Leader;

/// New chunks are not made smaller than this for lack of space.
const MIN_REWRITE_BYTES: u64 = 1 << 20;

impl Leader {
    /// The number of nodes that could take a new chunk of this length.
    pub fn nodes_with_space_for(&self, length: u32) -> usize {
        self.nodes.up().filter(|(_, node)| node.takes_replicas() && node.has_space_for(length)).count()
    }

    /// The replicas that would be deleted with a chunk, counting those on nodes that may yet return.
    pub fn copies_at_stake(&self, dfs: &DfsState, chunk: ChunkId) -> usize {
        let ChunkState::Live { target, .. } = dfs.namespace().chunk_state(chunk) else { return 0 };
        let summary = self.replica_summary(chunk);
        (summary.readable().count() + summary.awaited.len()).min(target.into())
    }

    /// Whether a chunk can be read, and `writable_nodes` nodes are enough to give its bytes as many replicas as they
    /// have now.
    pub fn can_rewrite(&self, dfs: &DfsState, chunk: ChunkId, writable_nodes: usize) -> bool {
        self.replica_summary(chunk).readable().next().is_some() && self.copies_at_stake(dfs, chunk) <= writable_nodes
    }

    /// How long a new chunk should be at most. A cluster that is nearly full wins its space back in small steps.
    pub(crate) fn max_rewrite_bytes(&self, dfs: &DfsState) -> u32 {
        let writable_nodes = self.nodes.up().filter(|(_, node)| node.takes_replicas());
        let mut free_spaces: Vec<u64> = writable_nodes.map(|(_, node)| node.free_bytes).collect();
        free_spaces.sort_by_key(|free| Reverse(*free));
        let free = free_spaces.into_iter().take(dfs.settings().replicas.into()).min().unwrap_or(0);
        (free / 2).max(MIN_REWRITE_BYTES).min(dfs.settings().chunk_size.into()) as u32
    }
}
