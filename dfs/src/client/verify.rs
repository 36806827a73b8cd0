//! Having a node re-read a replica.

use super::Client;
use crate::{ChunkId, NodeAddress};

impl Client {
    /// Whether the node found the replica good. With no way yet to reach nodes, none is vouched for.
    pub(super) async fn verify_replica(&self, _node: &NodeAddress, _chunk: ChunkId) -> bool {
        false
    }
}
