//! The simulated nodes on the network, each with a certificate and a socket of its own.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chunkmill_common::identity::{Authority, MasterAddress, Role};
use chunkmill_common::rpc::{Endpoint, Masters};
use chunkmill_dfs::ChunkId;
use chunkmill_dfs_protocol::{HeartbeatProtocol, NodeCommand};
use tokio::runtime::{Builder, Runtime};
use tokio::time::sleep;

use super::node::Node;

/// How long a node batches changes before it sends a heartbeat. A real node waits as long.
const HEARTBEAT_BATCH_DELAY: Duration = Duration::from_millis(10);
const RETRY_AFTER: Duration = Duration::from_millis(100);

/// The nodes run on a thread of their own until this is dropped.
pub struct Fleet {
    _runtime: Runtime,
    replicas: Vec<Vec<ChunkId>>,
    /// A restarted node, which replaces the first node at its next heartbeat.
    successor: Arc<Mutex<Option<Node>>>,
    deleted: Arc<AtomicU64>,
}

impl Fleet {
    pub fn start(authority: &Authority, masters: &[MasterAddress], replicas: Vec<Vec<ChunkId>>) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (successor, deleted) = (Arc::<Mutex<_>>::default(), Arc::<AtomicU64>::default());
        for (number, replicas) in replicas.iter().enumerate() {
            let (node, _entered) = (Node::start(number, replicas), runtime.enter());
            let credentials = authority.issue(&node.address.name, Role::Node).unwrap();
            let endpoint = Endpoint::client(&credentials, Some(Ipv4Addr::LOCALHOST.into())).unwrap();
            let successor = if number == 0 { successor.clone() } else { Arc::default() };
            runtime.spawn(run(node, Masters::new(endpoint, masters.to_vec()), successor, deleted.clone()));
        }
        Self { _runtime: runtime, replicas, successor, deleted }
    }

    /// Restarts the first node, and returns its new incarnation.
    pub fn restart_one(&self) -> u64 {
        self.successor.lock().unwrap().insert(Node::start(0, &self.replicas[0])).incarnation
    }

    pub fn deleted_replicas(&self) -> u64 {
        self.deleted.load(Ordering::Relaxed)
    }
}

async fn run(mut node: Node, masters: Masters, successor: Arc<Mutex<Option<Node>>>, deleted: Arc<AtomicU64>) {
    loop {
        node = successor.lock().unwrap().take().unwrap_or(node);
        let heartbeat = node.heartbeat();
        let Ok(reply) = masters.call::<HeartbeatProtocol>(&heartbeat).await else {
            sleep(RETRY_AFTER).await;
            continue;
        };
        let (interval, is_in_session) = (reply.interval, heartbeat.session == Some(reply.session));
        let deletions =
            node.execute(reply).iter().filter(|command| matches!(command, NodeCommand::Delete { .. })).count();
        deleted.fetch_add(deletions as u64, Ordering::Relaxed);
        if heartbeat.complete && is_in_session {
            sleep(if node.has_news() { HEARTBEAT_BATCH_DELAY } else { interval }).await;
        }
    }
}
