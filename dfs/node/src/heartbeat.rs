//! The loop that sends heartbeats and replica reports, and receives the leader's commands. [`ReplicaReporter`] decides
//! what to report and which replies to accept.
//!
//! [`ReplicaReporter`]: chunkmill_dfs_protocol::ReplicaReporter

use std::sync::Arc;
use std::time::{Duration, Instant};

use chunkmill_common::task::{OwnedTask, lock};
use chunkmill_dfs_client::ConnectionExt;
use chunkmill_dfs_protocol::{
    Heartbeat, HeartbeatProtocol, HeartbeatReply, LastLeader, NodeAdmission, NodeInfo, NodeResources,
};
use tokio::time::sleep;

use crate::NodeContext;
use crate::commands::CommandExecutor;

/// A change waits this long to be reported, so that a burst of changes shares a heartbeat.
const HEARTBEAT_BATCH_DELAY: Duration = Duration::from_millis(10);
const RETRY_AFTER: Duration = Duration::from_millis(100);
/// Deletions delay the next heartbeat by at most this many intervals, so that a slow disk does not make a node look
/// dead.
const DELETION_INTERVALS: u32 = 2;
const SAVE_MARK_EVERY: Duration = Duration::from_secs(5);

pub(crate) async fn run(node: Arc<NodeContext>, payload: impl Fn() -> Vec<u8> + Send) {
    let mut executor = CommandExecutor::new(node.clone());
    let mut record =
        LastLeaderRecord { saved: lock(&node.store.reporter).last_leader(), at: Instant::now(), saving: None };
    let mut is_heard = true;
    loop {
        let heartbeat = next_heartbeat(&node, payload());
        let reply: HeartbeatReply = match node.client.masters().call::<HeartbeatProtocol>(&heartbeat).await {
            Ok(reply) => reply,
            Err(error) => {
                if std::mem::take(&mut is_heard) {
                    tracing::warn!(%error, "cannot reach the leader; this node keeps trying");
                }
                sleep(RETRY_AFTER).await;
                continue;
            }
        };
        is_heard = true;
        let admission = reply.admission;
        node.admission.send_if_modified(|known| known.replace(admission) != Some(admission));
        match admission {
            NodeAdmission::Admitted => {}
            NodeAdmission::Pending => {
                sleep(RETRY_AFTER).await;
                continue;
            }
            NodeAdmission::Duplicate { .. } => return,
        }
        *lock(&node.heard_until) = Instant::now().checked_add(reply.settings.dead_after);
        let (settings, interval, checker) = (reply.settings, reply.interval, reply.checker);
        let Some(commands) = lock(&node.store.reporter).receive(reply) else {
            sleep(interval).await;
            continue;
        };
        checker.into_iter().for_each(|checker| node.ticket_key.learn(checker));
        node.settings.send_if_modified(|known| known.replace(settings) != Some(settings));
        record.update(&node).await;
        executor.execute(commands, interval * DELETION_INTERVALS).await;
        // A new session's report goes at once: until it is in, the leader cannot use this node.
        if heartbeat.complete {
            if !lock(&node.store.reporter).has_news() {
                let _ = tokio::time::timeout(interval, node.store.news.notified()).await;
            }
            sleep(HEARTBEAT_BATCH_DELAY.min(interval)).await;
        }
    }
}

/// Reads the disk usage together with the replica report, since the balancer plans its next moves from both.
fn next_heartbeat(node: &NodeContext, payload: Vec<u8>) -> Heartbeat {
    let _listing = lock(&node.store.listing);
    let node_info = node_info(node);
    lock(&node.store.reporter).heartbeat(node_info, payload)
}

pub(crate) fn node_info(node: &NodeContext) -> NodeInfo {
    NodeInfo {
        rack: node.address.rack.clone(),
        address: node.address.address,
        incarnation: node.incarnation,
        folder: node.store.folder.fingerprint,
        used_bytes: node.store.used_bytes(),
        free_bytes: node.store.free_bytes(),
        resources: NodeResources {
            disks: node.store.disk_statuses(),
            disk_usage: node.store.disk_usage(*lock(&node.job_usage)),
            slots: node.slots,
            memory_bytes: node.memory_bytes,
        },
    }
}

/// What the node's disk says of the last leader.
struct LastLeaderRecord {
    saved: LastLeader,
    at: Instant,
    saving: Option<OwnedTask<Option<LastLeader>>>,
}

impl LastLeaderRecord {
    /// A new leader is saved to disk before its commands are executed. If the disk is full or hangs, they are executed
    /// anyway, since they may be the deletions that free space. Saving only a later log position delays no heartbeat.
    async fn update(&mut self, node: &NodeContext) {
        let last_leader = lock(&node.store.reporter).last_leader();
        let is_new_leader = last_leader.fence != self.saved.fence;
        self.collect(node, is_new_leader).await;
        let is_due = last_leader != self.saved && self.at.elapsed() >= SAVE_MARK_EVERY;
        if self.saving.is_none() && (is_new_leader || is_due) && !node.store.folder.watchdog.is_hung() {
            let store = node.store.clone();
            self.at = Instant::now();
            self.saving = Some(OwnedTask::blocking(move || {
                let outcome = store.folder.save_last_leader(&last_leader);
                outcome
                    .inspect_err(|error| tracing::warn!(%error, "cannot record the leader"))
                    .ok()
                    .map(|()| last_leader)
            }));
            self.collect(node, is_new_leader).await;
        }
    }

    async fn collect(&mut self, node: &NodeContext, wait: bool) {
        let Some(saving) = self.saving.as_mut().filter(|saving| wait || saving.is_finished()) else { return };
        tokio::select! {
            biased;
            saved = saving => (self.saved, self.saving) = (saved.unwrap_or(self.saved), None),
            () = node.store.folder.watchdog.hung() => {}
        }
    }
}
