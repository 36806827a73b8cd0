//! Carries out the leader's orders. Copies are paced and checks run one at a time, which leaves room for users.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use chunkmill_common::task::lock;
use chunkmill_dfs_client::ChunkFetch;
use chunkmill_dfs_protocol::NodeCommand;
use chunkmill_dfs_state::{ChunkId, NodeAddress};
use futures_util::future::join_all;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::NodeContext;
use crate::chain::BackgroundWriter;
use crate::watchdog::hanging;

const COPIES_AT_ONCE: usize = 2;
/// For each copy. Together they take under two thirds of a gigabit link.
const COPY_BYTES_PER_SECOND: u32 = 36 << 20;

pub(super) struct CommandExecutor {
    node: Arc<NodeContext>,
    /// The leader bounds how many copies it orders of one node.
    running: JoinSet<()>,
    copy_slots: Arc<Semaphore>,
}

impl CommandExecutor {
    pub fn new(node: Arc<NodeContext>) -> Self {
        Self { node, running: JoinSet::new(), copy_slots: Arc::new(Semaphore::new(COPIES_AT_ONCE)) }
    }

    /// Returns once the replicas to be deleted have left the store, and their files too unless that outlasts `timeout`.
    pub async fn execute(&mut self, commands: Vec<NodeCommand>, timeout: Duration) {
        while self.running.try_join_next().is_some() {}
        let mut to_delete = Vec::new();
        for command in commands {
            match command {
                NodeCommand::Delete { chunk } => to_delete.push(chunk),
                NodeCommand::Verify { chunk } => drop(self.running.spawn(verify(self.node.clone(), chunk))),
                NodeCommand::Copy { chunk, length, sources } => {
                    self.running.spawn(copy(self.node.clone(), self.copy_slots.clone(), chunk, length, sources));
                }
            }
        }
        let mut moves = Vec::new();
        for (disk, chunks) in self.node.store.unlist(&to_delete) {
            let (store, (done, moved)) = (self.node.store.clone(), oneshot::channel());
            moves.push(moved);
            self.running.spawn_blocking(move || {
                let files = store.move_aside(disk, &chunks);
                let _not_awaited = done.send(());
                store.discard(disk, &files);
            });
        }
        let _still_moving = tokio::time::timeout(timeout, join_all(moves)).await;
    }
}

async fn verify(node: Arc<NodeContext>, chunk: ChunkId) {
    let is_whole = node.check(chunk).await;
    lock(&node.store.reporter).check_ended(chunk, is_whole);
    if is_whole {
        node.store.news.notify_one();
    }
}

/// A failure is not news for an early heartbeat, which spaces out the leader's retries.
async fn copy(node: Arc<NodeContext>, slots: Arc<Semaphore>, chunk: ChunkId, length: u32, sources: Vec<NodeAddress>) {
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
    let mut writer = BackgroundWriter::new(node.store.clone(), chunk);
    let mut due = Instant::now();
    while let Some(piece) = fetch.next().await.map_err(io::Error::other)? {
        due = Instant::now().max(due + Duration::from_secs(1) * piece.length() / COPY_BYTES_PER_SECOND);
        writer = writer.push(piece).await?;
        tokio::time::sleep_until(due).await;
    }
    writer.seal().await
}
