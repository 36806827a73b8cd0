//! Executes the commands in a heartbeat's reply. Copies are throttled and verifications run one at a time, so that
//! users' reads and writes are not starved.

use std::sync::Arc;
use std::time::Duration;

use chunkmill_common::task::lock;
use chunkmill_dfs_protocol::NodeCommand;
use chunkmill_dfs_state::ChunkId;
use futures_util::future::join_all;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;

use crate::{NodeContext, re_replication};

const COPIES_AT_ONCE: usize = 2;

pub(crate) struct CommandExecutor {
    node: Arc<NodeContext>,
    /// The leader bounds how many copy commands one node has at a time.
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
                    self.running.spawn(re_replication::copy(
                        self.node.clone(),
                        self.copy_slots.clone(),
                        chunk,
                        length,
                        sources,
                    ));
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
