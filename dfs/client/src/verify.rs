//! Has a node re-read one of its replicas.

use std::time::Duration;

use chunkmill_common::rpc::RpcError;
use chunkmill_dfs_protocol::status::ChunkLocation;
use chunkmill_dfs_protocol::transfer::{ChunkProtocol, ChunkRequest, VerifyResult};
use chunkmill_dfs_state::{ChunkId, NodeAddress};

use crate::Client;

const VERIFY_TIMEOUT: Duration = Duration::from_secs(120);

impl Client {
    /// Has a node re-read its replica. One that is out of reach is bad.
    pub(crate) async fn verify_replica(
        &self,
        node: &NodeAddress,
        chunk: ChunkId,
        location: &ChunkLocation,
    ) -> VerifyResult {
        let Some(ticket) = location.ticket.clone() else { return VerifyResult::Bad };
        let request = ChunkRequest::Verify { chunk, ticket };
        let verify = || self.masters.endpoint().call::<ChunkProtocol>(node.address, &request, VERIFY_TIMEOUT);
        let answer = match verify().await {
            // The connection may have been to the node's previous run.
            Err(RpcError::Lost { .. }) => verify().await,
            other => other,
        };
        answer.unwrap_or(VerifyResult::Bad)
    }
}
