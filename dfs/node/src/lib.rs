//! A storage node. It stores replicas, serves and forwards them, reports them to the leader, and executes the leader's
//! commands to copy, verify and delete them.
//!
//! This crate is internal to Chunkmill, and its API may change with any release.

mod commands;
mod compaction;
mod config;
mod disk;
mod disk_monitor;
mod error;
mod heartbeat;
pub mod metadata_copy;
mod re_replication;
mod scrubber;
mod store;
mod transfer;

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use chunkmill_common::exit_on_panic;
use chunkmill_common::rpc::{Endpoint, Masters};
use chunkmill_common::task::{OwnedTask, lock};
use chunkmill_dfs_client::{Client, ConnectionExt};
use chunkmill_dfs_protocol::short_circuit::{LocalReplica, LocalReplicas};
use chunkmill_dfs_protocol::{NodeAdmission, NodeInfo, OriginTableProtocol, RewriteProtocol};
use chunkmill_dfs_state::{ChunkId, NodeAddress, Settings};
use futures_util::future::BoxFuture;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

use self::store::{JobUsage, ReplicaStore};

pub use self::config::StorageNodeConfig;
pub use self::disk::data_disk::LABEL_FILE as DISK_LABEL_FILE;
pub use self::error::{DuplicateNode, NodeError};

/// A leader answers a node's first heartbeat within this time, if there is one.
const FIRST_ANSWER_WAIT: Duration = Duration::from_millis(500);
/// It then knows within this time whether the node is running elsewhere, unless it is deposed meanwhile.
const ADMISSION_WAIT: Duration = Duration::from_secs(5);

/// A running node. Clones share it.
#[derive(Clone)]
pub struct Node {
    shared: Arc<NodeContext>,
    tasks: Arc<Mutex<JoinSet<()>>>,
}

/// What the node's background tasks work with.
struct NodeContext {
    address: NodeAddress,
    incarnation: u64,
    slots: u32,
    memory_bytes: u64,
    /// What the worker has last said of its own files.
    job_usage: Mutex<JobUsage>,
    store: Arc<ReplicaStore>,
    client: Client,
    settings: watch::Sender<Option<Settings>>,
    /// What a leader has last said of this process.
    admission: watch::Sender<Option<NodeAdmission>>,
    /// Until when the leader counts this node as live, going by its last answer.
    heard_until: Mutex<Option<Instant>>,
    checking: Semaphore,
    ticket_key: transfer::ticket_key::NodeTicketKey,
}

impl NodeContext {
    /// Re-reads a replica, one at a time whoever asks, and says whether it is whole.
    async fn check(&self, chunk: ChunkId) -> bool {
        let (_turn, store) = (self.checking.acquire().await, self.store.clone());
        self.store.unless_hung(Some(chunk), OwnedTask::blocking(move || store.verify(chunk))).await == Some(true)
    }
}

impl Node {
    /// Scans the disks, and serves their replicas on the endpoint of `masters`, which must be a server's.
    pub async fn open(config: StorageNodeConfig, masters: Masters) -> Result<Self, NodeError> {
        let endpoint = masters.endpoint().clone();
        let StorageNodeConfig { folder, rack, advertised, disks, capacity, slots, memory_bytes, disk } = config;
        let (cluster, name) = (endpoint.cluster_id(), endpoint.identity().name.clone());
        let own_folder = folder.clone();
        let store = Arc::new(
            OwnedTask::blocking(move || {
                ReplicaStore::open(disk::node_folder::NodeFolder::claim(&folder, disk, cluster, name)?, disks, capacity)
            })
            .await?,
        );
        let ticket_key = transfer::ticket_key::NodeTicketKey::default();
        transfer::server::serve(&endpoint, store.clone(), ticket_key.clone());
        disk_monitor::serve(&endpoint, store.clone());
        metadata_copy::serve(&masters, &own_folder);
        let address = NodeAddress::new(&endpoint.identity().name, rack, advertised.unwrap_or(endpoint.local_address()));
        let shared = NodeContext {
            client: Client::new(masters).near(address.clone()).with_store(store.clone()),
            address,
            incarnation: chunkmill_common::random().max(1),
            slots,
            memory_bytes,
            job_usage: Mutex::default(),
            store,
            settings: watch::Sender::new(None),
            admission: watch::Sender::new(None),
            heard_until: Mutex::default(),
            checking: Semaphore::new(1),
            ticket_key,
        };
        let client = shared.client.clone();
        endpoint.serve::<RewriteProtocol, _>(move |_, command| {
            let client = client.clone();
            async move { compaction::rewrite::rewrite(&client, command).await }
        });
        let store = shared.store.clone();
        endpoint.serve::<OriginTableProtocol, _>(move |_, request| {
            compaction::origin_tables::read_table(store.clone(), request)
        });
        Ok(Self { shared: Arc::new(shared), tasks: Arc::default() })
    }

    /// Joins the cluster. Each heartbeat carries what `payload` returns then.
    pub fn start(&self, payload: impl Fn() -> Vec<u8> + Send + 'static) {
        let mut tasks = lock(&self.tasks);
        tasks.spawn(exit_on_panic("the heartbeat", heartbeat::run(self.shared.clone(), payload)));
        tasks.spawn(exit_on_panic("the scrubber", scrubber::run(self.shared.clone())));
        tasks.spawn(exit_on_panic("the watch over the disks", disk_monitor::watch(self.shared.clone())));
    }

    /// Waits a moment for a leader to accept or refuse this process. A node starts without a leader too.
    pub async fn await_admission(&self) -> Result<(), DuplicateNode> {
        let mut admission = self.shared.admission.subscribe();
        let _no_leader = tokio::time::timeout(FIRST_ANSWER_WAIT, admission.wait_for(Option::is_some)).await.is_err();
        let decided = admission.wait_for(|admission| *admission != Some(NodeAdmission::Pending));
        let _undecided = tokio::time::timeout(ADMISSION_WAIT, decided).await.is_err();
        self.check_admission()
    }

    /// Resolves if a leader finds that this node runs elsewhere. Its heartbeats have then ended, and it must stop.
    pub async fn refused(&self) -> DuplicateNode {
        let mut admission = self.shared.admission.subscribe();
        loop {
            if let Err(duplicate) = self.check_admission() {
                return duplicate;
            }
            admission.changed().await.expect("this node holds the sender");
        }
    }

    fn check_admission(&self) -> Result<(), DuplicateNode> {
        let Some(NodeAdmission::Duplicate { running_at }) = *self.shared.admission.borrow() else { return Ok(()) };
        Err(DuplicateNode { name: self.shared.address.name.clone(), running_at })
    }

    pub fn address(&self) -> &NodeAddress {
        &self.shared.address
    }

    /// Tells this run of the node from every other.
    pub fn incarnation(&self) -> u64 {
        self.shared.incarnation
    }

    pub fn endpoint(&self) -> &Endpoint {
        self.masters().endpoint()
    }

    pub fn masters(&self) -> &Masters {
        self.shared.client.masters()
    }

    /// A database for other data of the node's process that can be rebuilt or lost. It may be empty at any start.
    pub fn database(&self) -> &sled::Db {
        &self.shared.store.catalogue.database
    }

    /// The cluster's settings, once a leader has answered.
    pub fn settings(&self) -> watch::Receiver<Option<Settings>> {
        self.shared.settings.subscribe()
    }

    /// Whether a leader has answered within `dead-after`.
    pub fn is_heard(&self) -> bool {
        lock(&self.shared.heard_until).is_some_and(|until| Instant::now() < until)
    }

    /// Tells the node, for the status, what running jobs and kept map outputs take, and how much of that is in the
    /// node's own folder.
    pub fn set_job_space(&self, job_bytes: u64, kept_bytes: u64, own_folder_bytes: u64) {
        *lock(&self.shared.job_usage) = JobUsage { job_bytes, kept_bytes, own_folder_bytes };
    }

    /// The folders of the data disks that have not failed and do not hang.
    pub fn working_disks(&self) -> impl Iterator<Item = &Path> {
        let disks = self.shared.store.disks.iter();
        disks.filter(|disk| disk.id().is_some() && !disk.watchdog.is_hung()).map(|disk| disk.root.as_path())
    }

    /// The folder of the data disk that a replica would go to now.
    pub fn choose_disk(&self) -> Option<&Path> {
        let disk = &self.shared.store.disks[self.shared.store.choose_disk().ok()?];
        (!disk.watchdog.is_stalled()).then_some(&disk.root)
    }

    /// What a heartbeat would say now.
    pub fn node_info(&self) -> NodeInfo {
        heartbeat::node_info(&self.shared)
    }

    /// A client that acts as this node, and reads and writes this node's replicas without the network.
    pub fn client(&self) -> Client {
        self.shared.client.clone()
    }

    /// Resolves while the disk with the node's own folder hangs.
    pub async fn folder_hangs(&self) {
        self.shared.store.folder.watchdog.hung().await;
    }

    /// Resolves unless the disk with the node's own folder hangs.
    pub async fn folder_works(&self) {
        self.shared.store.folder.watchdog.working().await;
    }

    /// Stops heartbeats and repairs, and closes the endpoint.
    pub async fn shutdown(&self) {
        let mut tasks = std::mem::take(&mut *lock(&self.tasks));
        tasks.shutdown().await;
        self.endpoint().shutdown().await;
    }
}

impl LocalReplicas for Node {
    fn open_local(&self, chunk: ChunkId) -> BoxFuture<'_, Option<LocalReplica>> {
        Box::pin(async move {
            let store = self.shared.store.clone();
            let opening = OwnedTask::blocking(move || store.open_good(chunk).ok());
            Some(self.shared.store.unless_hung(Some(chunk), opening).await??.replica)
        })
    }

    fn suspect(&self, chunk: ChunkId) {
        let mut tasks = lock(&self.tasks);
        while tasks.try_join_next().is_some() {}
        let shared = self.shared.clone();
        tasks.spawn(async move { _ = shared.check(chunk).await });
    }
}
