//! Carries out the leader's orders. Copies are paced and checks run one at a time, which leaves room for users.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use chunkmill_common::task::lock;
use chunkmill_dfs_client::Fetch;
use chunkmill_dfs_protocol::Order;
use chunkmill_dfs_state::{ChunkId, NodeAddress};
use futures_util::future::join_all;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::Shared;
use crate::chain::Intake;
use crate::watchdog::hanging;

const COPIES_AT_ONCE: usize = 2;
/// For each copy. Together they take under two thirds of a gigabit link.
const COPY_BYTES_PER_SECOND: u32 = 36 << 20;

pub(super) struct Orders {
    node: Arc<Shared>,
    /// The leader bounds how many copies it orders of one node.
    running: JoinSet<()>,
    copy_slots: Arc<Semaphore>,
}

impl Orders {
    pub fn new(node: Arc<Shared>) -> Self {
        Self { node, running: JoinSet::new(), copy_slots: Arc::new(Semaphore::new(COPIES_AT_ONCE)) }
    }

    /// Returns once the replicas to be deleted have left the store, and their files too unless that outlasts `patience`.
    pub async fn carry_out(&mut self, orders: Vec<Order>, patience: Duration) {
        while self.running.try_join_next().is_some() {}
        let mut doomed = Vec::new();
        for order in orders {
            match order {
                Order::Delete { chunk } => doomed.push(chunk),
                Order::Verify { chunk } => drop(self.running.spawn(verify(self.node.clone(), chunk))),
                Order::Copy { chunk, length, sources } => {
                    self.running.spawn(copy(self.node.clone(), self.copy_slots.clone(), chunk, length, sources));
                }
            }
        }
        let mut moves = Vec::new();
        for (disk, chunks) in self.node.store.unlist(&doomed) {
            let (store, (done, moved)) = (self.node.store.clone(), oneshot::channel());
            moves.push(moved);
            self.running.spawn_blocking(move || {
                let files = store.move_aside(disk, &chunks);
                let _not_awaited = done.send(());
                store.discard(disk, &files);
            });
        }
        let _still_moving = tokio::time::timeout(patience, join_all(moves)).await;
    }
}

async fn verify(node: Arc<Shared>, chunk: ChunkId) {
    let is_whole = node.check(chunk).await;
    lock(&node.store.reporter).check_ended(chunk, is_whole);
    if is_whole {
        node.store.news.notify_one();
    }
}

/// A failure is not news for an early heartbeat, which spaces out the leader's retries.
async fn copy(node: Arc<Shared>, slots: Arc<Semaphore>, chunk: ChunkId, length: u32, sources: Vec<NodeAddress>) {
    let _slot = slots.acquire().await;
    let copied = node.store.unless_hung(None, fetch_replica(&node, chunk, length, sources)).await;
    if let Err(error) = copied.unwrap_or_else(|| Err(hanging())) {
        tracing::warn!(%chunk, %error, "cannot copy a chunk");
    }
    lock(&node.store.reporter).copy_ended(chunk);
}

/// The pieces come verified, with the checksums that the chunk's writer computed, and those are what is stored.
async fn fetch_replica(node: &Shared, chunk: ChunkId, length: u32, sources: Vec<NodeAddress>) -> io::Result<()> {
    // The leader has put the least busy source first, and damaged ones last.
    let mut fetch = Fetch::from_nodes(node.client.clone(), chunk, 0..length, sources.into());
    let mut intake = Intake::new(node.store.clone(), chunk);
    let mut due = Instant::now();
    while let Some(piece) = fetch.next().await.map_err(io::Error::other)? {
        due = Instant::now().max(due + Duration::from_secs(1) * piece.length() / COPY_BYTES_PER_SECOND);
        intake = intake.push(piece).await?;
        tokio::time::sleep_until(due).await;
    }
    intake.seal().await
}
