//! What the leader does when a reader reports a failed checksum.
//!
//! The fault may be the reader's or the network's, so the leader only has the node verify the replica. If it is
//! corrupt, the node quarantines it and says so in its next replica report.

use chunkmill_dfs_state::ChunkId;

use crate::decisions::Leader;

const SUSPECTS_PER_NODE: usize = 64;

impl Leader {
    /// Has a node check a replica that a reader found bad.
    pub fn suspect(&mut self, chunk: ChunkId, node: &str) {
        if let Some(index) = self.nodes.find(node)
            && self.nodes[index].suspects.len() < SUSPECTS_PER_NODE
        {
            self.nodes[index].suspects.insert(chunk);
        }
    }
}
