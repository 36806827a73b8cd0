//! What the nodes allow compaction to do. It never trades a chunk for one with fewer copies.

use std::cmp::Reverse;

use chunkmill_dfs_state::{ChunkId, Fate, Namespace};

use super::Leader;

/// New chunks are not made smaller than this for want of room.
const LEAST_ROOM_BYTES: u64 = 1 << 20;

impl Leader {
    /// The nodes that could take a new chunk of this length.
    pub fn takers_of(&self, length: u32) -> usize {
        self.nodes.up().filter(|(_, node)| node.takes_replicas() && node.has_room_for(length)).count()
    }

    /// The copies that would be given up with a chunk, counting those on nodes that may yet return.
    pub fn copies_at_stake(&self, namespace: &Namespace, chunk: ChunkId) -> usize {
        let Fate::Live { target, .. } = namespace.fate(chunk) else { return 0 };
        let census = self.census(chunk);
        (census.readable().count() + census.awaited.len()).min(target.into())
    }

    /// Whether a chunk can be read, and so many nodes are enough to take its bytes.
    pub fn can_rewrite(&self, namespace: &Namespace, chunk: ChunkId, takers: usize) -> bool {
        self.census(chunk).readable().next().is_some() && self.copies_at_stake(namespace, chunk) <= takers
    }

    /// How long a new chunk should be at most. A cluster that is nearly full wins its room back in small steps.
    pub fn rewrite_room(&self, namespace: &Namespace) -> u32 {
        let takers = self.nodes.up().filter(|(_, node)| node.takes_replicas());
        let mut rooms: Vec<u64> = takers.map(|(_, node)| node.free_bytes).collect();
        rooms.sort_by_key(|room| Reverse(*room));
        let room = rooms.into_iter().take(namespace.settings().replicas.into()).min().unwrap_or(0);
        (room / 2).max(LEAST_ROOM_BYTES).min(namespace.settings().chunk_size.into()) as u32
    }
}
