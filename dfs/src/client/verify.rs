//! Has a node re-read one of its replicas.

use std::time::Duration;

use chunkmill_common::rpc::RpcError;

use super::Client;
use crate::transfer::{Chunks, Request};
use crate::{ChunkId, ChunkLocation, NodeAddress};

const VERIFY_TIMEOUT: Duration = Duration::from_secs(120);

impl Client {
    /// Has a node re-read its replica. Returns false if that is damaged, gone or out of reach.
    pub(crate) async fn verify_replica(&self, node: &NodeAddress, chunk: ChunkId, location: &ChunkLocation) -> bool {
        let Some(ticket) = location.ticket.clone() else { return false };
        let request = Request::Verify { chunk, ticket };
        let verify = || self.masters.endpoint().call::<Chunks>(node.address, &request, VERIFY_TIMEOUT);
        match verify().await {
            // The connection may have been to the node's previous run.
            Err(RpcError::Lost { .. }) => verify().await == Ok(true),
            other => other == Ok(true),
        }
    }
}
