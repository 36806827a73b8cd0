//! Copies a chunk from other nodes to this one when the leader says so, to replace a lost replica or to move one.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use chunkmill_common::task::lock;
use chunkmill_dfs_client::ChunkFetch;
use chunkmill_dfs_state::{ChunkId, NodeAddress};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::NodeContext;
use crate::disk::replica_file::Caching;
use crate::disk::watchdog::hanging;
use crate::transfer::write_chain::BackgroundWriter;

/// The limit for each copy. Together, a node's copies take under two thirds of a gigabit link.
const COPY_BYTES_PER_SECOND: u32 = 36 << 20;

/// Executes one copy command, once one of the `slots` is free.
///
/// A failure does not trigger an early heartbeat, which spaces out the leader's retries.
pub(crate) async fn copy(
    node: Arc<NodeContext>,
    slots: Arc<Semaphore>,
    chunk: ChunkId,
    length: u32,
    sources: Vec<NodeAddress>,
) {
    let _slot = slots.acquire().await;
    let copied = node.store.unless_hung(None, fetch_replica(&node, chunk, length, sources)).await;
    if let Err(error) = copied.unwrap_or_else(|| Err(hanging())) {
        tracing::warn!(%chunk, %error, "cannot copy a chunk");
    }
    lock(&node.store.reporter).copy_ended(chunk);
}

/// The pieces come verified, with the checksums that the chunk's writer computed, and those are what is stored.
async fn fetch_replica(node: &NodeContext, chunk: ChunkId, length: u32, sources: Vec<NodeAddress>) -> io::Result<()> {
    // The leader has put the least busy source first, and damaged ones last.
    let mut fetch = ChunkFetch::from_nodes(node.client.clone(), chunk, 0..length, sources.into());
    let mut writer = BackgroundWriter::new(node.store.clone(), chunk, Caching::Bypass);
    let mut due = Instant::now();
    while let Some(piece) = fetch.next().await.map_err(io::Error::other)? {
        due = Instant::now().max(due + Duration::from_secs(1) * piece.length() / COPY_BYTES_PER_SECOND);
        writer = writer.push(piece).await?;
        tokio::time::sleep_until(due).await;
    }
    writer.seal().await
}
