//! A node's link in a write chain (HDFS's write pipeline). Each piece goes to the disk and on to the next node at the
//! same time.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use chunkmill_common::rpc::Endpoint;
use chunkmill_common::task::OwnedTask;
use chunkmill_dfs_protocol::caching_node;
use chunkmill_dfs_protocol::ticket::Ticket;
use chunkmill_dfs_protocol::transfer::{ChainFault, ChunkPiece, Downstream, SYNC_TIMEOUT_FACTOR, StoreError};
use chunkmill_dfs_state::{ChunkId, NodeAddress};

use crate::disk::replica_file::Caching;
use crate::store::ReplicaStore;
use crate::store::replica_being_written::ReplicaBeingWritten;

/// Writes one replica, one piece behind its caller.
pub(crate) struct BackgroundWriter(OwnedTask<io::Result<ReplicaBeingWritten>>);

impl BackgroundWriter {
    pub fn new(store: Arc<ReplicaStore>, chunk: ChunkId, caching: Caching) -> Self {
        Self(OwnedTask::blocking(move || store.begin(chunk, caching)))
    }

    pub async fn push(self, piece: ChunkPiece) -> io::Result<Self> {
        let draft = self.0.await?;
        Ok(Self(OwnedTask::blocking(move || draft.append(&piece))))
    }

    pub async fn seal(self) -> io::Result<()> {
        let draft = self.0.await?;
        OwnedTask::blocking(move || draft.seal()).await
    }
}

/// One chunk on its way through this node.
pub(crate) struct ChunkReceiver {
    name: String,
    writer: BackgroundWriter,
    downstream: Option<Downstream>,
    timeout: Duration,
}

impl ChunkReceiver {
    /// `rest` is the chain after this node.
    pub async fn open(
        store: Arc<ReplicaStore>,
        endpoint: &Endpoint,
        chunk: ChunkId,
        ticket: &Ticket,
        rest: &[NodeAddress],
        timeout: Duration,
    ) -> Result<Self, ChainFault> {
        let name = endpoint.identity().name.clone();
        let caching = if caching_node(chunk, ticket.chain()) == Some(&name) { Caching::Keep } else { Caching::Bypass };
        let writer = BackgroundWriter::new(store, chunk, caching);
        let downstream = match rest.split_first() {
            Some(rest) => Some(Downstream::open(endpoint, Some(&name), chunk, ticket, rest, timeout).await?),
            None => None,
        };
        Ok(Self { name, writer, downstream, timeout })
    }

    pub async fn push(mut self, piece: ChunkPiece) -> Result<Self, ChainFault> {
        if let Some(downstream) = &mut self.downstream {
            downstream.push(&piece).await?;
        }
        self.writer = on_disk(&self.name, self.timeout, self.writer.push(piece)).await?;
        Ok(self)
    }

    /// Returns once this node and all after it have synced the chunk.
    pub async fn finish(self) -> Result<(), ChainFault> {
        let here = on_disk(&self.name, self.timeout.saturating_mul(SYNC_TIMEOUT_FACTOR), self.writer.seal());
        let further = async {
            match self.downstream {
                Some(downstream) => downstream.finish().await,
                None => Ok(()),
            }
        };
        tokio::try_join!(further, here).map(drop)
    }
}

/// A disk's timeout is shorter than that of the link to its node, so that the node can report which is slow.
async fn on_disk<T>(node: &str, timeout: Duration, step: impl Future<Output = io::Result<T>>) -> Result<T, ChainFault> {
    let outcome = tokio::time::timeout(timeout - timeout / 5, step).await;
    let cause = match outcome {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => StoreError::Disk(error.into()),
        Err(_) => StoreError::DiskTooSlow,
    };
    tracing::warn!(error = %cause, "cannot store a replica");
    Err(ChainFault::Node { node: node.to_owned(), cause })
}
