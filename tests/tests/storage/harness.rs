//! Starts, kills and inspects the members of a cluster. Nodes and masters are numbered from 0.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use chunkmill_common::durable::{Disk, RealDisk};
use chunkmill_common::identity::{Authority, Credentials, MasterAddress, Role};
use chunkmill_common::rpc::{Endpoint, Masters};
use chunkmill_common::testing::{ANY_PORT, DEADLINE, UdpRelay};
use chunkmill_dfs::{ChunkId, Client, DfsPath, NodeState, Settings, WriteOptions};
use chunkmill_dfs_client::ConnectionExt;
use chunkmill_dfs_client::MembersExt;
use chunkmill_dfs_master::Master;
use chunkmill_dfs_node::{Node, StorageNodeConfig};
use chunkmill_dfs_state::{DfsState, Grants, Member};

use crate::process::Process;

pub const KIB: usize = 1024;

pub fn path(text: &str) -> DfsPath {
    text.parse().unwrap()
}

/// Bytes that depend only on their length.
pub fn content(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

/// Polls until the condition holds.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(DEADLINE, polling).await.unwrap_or_else(|_| panic!("never came true: {what}"));
}

/// What one node is started with, which a test may change before it starts.
pub struct NodeSlot {
    pub address: SocketAddr,
    pub rack: String,
    pub disk: Arc<dyn Disk>,
    pub capacity: Option<u64>,
    pub relay: Option<UdpRelay>,
    credentials: Credentials,
    pub process: Option<Process<Node>>,
}

pub struct Cluster {
    pub nodes: Vec<NodeSlot>,
    masters: Vec<(Credentials, Option<Process<Master<DfsState>>>)>,
    pub addresses: Vec<MasterAddress>,
    authority: Authority,
    settings: Settings,
    root: tempfile::TempDir,
}

impl Cluster {
    /// One master and some nodes, all joined. Chunks are 64 KiB unless `settings` say otherwise.
    pub async fn start(nodes: usize, settings: &[&str]) -> Self {
        Self::plan(1, nodes, settings).launch().await
    }

    /// A cluster of which nothing runs yet. It has a loopback address of its own, so that no other test can take the
    /// port of a member that is down.
    pub fn plan(masters: usize, nodes: usize, settings: &[&str]) -> Self {
        static CLUSTERS: AtomicU8 = AtomicU8::new(1);
        let [.., high, low] = std::process::id().to_be_bytes();
        let ip = Ipv4Addr::new(127, high.max(1), low, CLUSTERS.fetch_add(1, Ordering::Relaxed));
        let reserved: Vec<_> = (0..masters + nodes).map(|_| std::net::UdpSocket::bind((ip, 0)).unwrap()).collect();
        let mut ports = reserved.iter().map(|socket| socket.local_addr().unwrap());
        let authority = Authority::generate().unwrap();
        let named = |(index, address)| MasterAddress { name: format!("master-{index}"), address };
        let addresses: Vec<_> = ports.by_ref().take(masters).enumerate().map(named).collect();
        let slot = |(index, address)| NodeSlot {
            address,
            rack: "rack-0".to_owned(),
            disk: Arc::new(RealDisk),
            capacity: None,
            relay: None,
            credentials: authority.issue(&format!("node-{index}"), Role::Node).unwrap(),
            process: None,
        };
        Self {
            nodes: ports.enumerate().map(slot).collect(),
            masters: addresses
                .iter()
                .map(|master| (authority.issue(&master.name, Role::Master).unwrap(), None))
                .collect(),
            addresses,
            authority,
            settings: Settings::parse(["chunk-size=64KiB"].iter().chain(settings)).unwrap(),
            root: tempfile::tempdir().unwrap(),
        }
    }

    pub async fn launch(mut self) -> Self {
        for index in 0..self.masters.len() {
            chunkmill_raft::form::<DfsState>(self.master_folder(index), &self.addresses).unwrap();
            self.start_master(index).await;
        }
        for index in 0..self.nodes.len() {
            self.start_node(index).await;
        }
        self.await_nodes(self.nodes.len()).await;
        self
    }

    /// Waits until exactly this many nodes are up and have reported.
    pub async fn await_nodes(&self, count: usize) {
        let client = self.client();
        eventually("the nodes are up", async || {
            let nodes = client.status().await.map(|status| status.nodes).unwrap_or_default();
            nodes.iter().filter(|node| node.state == NodeState::Up && node.reported).count() == count
        })
        .await;
    }

    pub fn master_credentials(&self, index: usize) -> &Credentials {
        &self.masters[index].0
    }

    pub fn master_folder(&self, index: usize) -> PathBuf {
        self.root.path().join(&self.addresses[index].name)
    }

    pub fn node_folder(&self, index: usize) -> PathBuf {
        self.root.path().join(format!("node-{index}"))
    }

    pub async fn start_master(&mut self, index: usize) {
        let (credentials, folder) = (self.masters[index].0.clone(), self.master_folder(index));
        let (addresses, settings) = (self.addresses.clone(), self.settings);
        let start = async move {
            let endpoint = Endpoint::server(&credentials, addresses[index].address).unwrap();
            (Master::start(folder, &endpoint, &addresses, Some(settings), ()).await.unwrap(), endpoint)
        };
        self.masters[index].1 = Some(Process::start(start).await);
    }

    pub async fn kill_master(&mut self, index: usize) {
        let process = self.masters[index].1.take().unwrap();
        let log = process.daemon.log().clone();
        drop(process);
        log.shutdown().await;
    }

    pub async fn start_node(&mut self, index: usize) {
        let NodeSlot { address, rack, disk, capacity, relay, credentials, .. } = &self.nodes[index];
        let advertised = relay.as_ref().map(|relay| relay.address);
        let config = StorageNodeConfig {
            advertised,
            capacity: *capacity,
            disk: disk.clone(),
            ..StorageNodeConfig::new(self.node_folder(index), rack)
        };
        let (address, credentials, addresses) = (*address, credentials.clone(), self.addresses.clone());
        let start = async move {
            let masters = Masters::new(Endpoint::server(&credentials, address).unwrap(), addresses);
            let node = Node::open(config, masters).await.unwrap();
            let name = node.address().name.clone();
            node.start(move || name.clone().into());
            (node.clone(), node.endpoint().clone())
        };
        self.nodes[index].process = Some(Process::start(start).await);
    }

    pub fn kill_node(&mut self, index: usize) {
        self.nodes[index].process = None;
    }

    pub fn node(&self, index: usize) -> &Node {
        &self.nodes[index].process.as_ref().unwrap().daemon
    }

    pub fn master(&self, index: usize) -> Option<&Master<DfsState>> {
        self.masters[index].1.as_ref().map(|process| &process.daemon)
    }

    /// Waits until a running master leads.
    pub async fn leader(&self) -> usize {
        let leads = |index: &usize| self.master(*index).is_some_and(|master| master.leading().borrow().is_some());
        chunkmill_common::testing::eventually(async || (0..self.masters.len()).find(leads)).await
    }

    /// A new client, with no connections and no memory of which nodes failed.
    pub fn client(&self) -> Client {
        self.member("ada", Role::Admin)
    }

    pub fn member(&self, name: &str, role: Role) -> Client {
        let endpoint = Endpoint::client(&self.authority.issue(name, role).unwrap(), Some(ANY_PORT.ip())).unwrap();
        Client::new(Masters::new(endpoint, self.addresses.clone()))
    }

    /// Lists a user with these grants.
    pub async fn user(&self, name: &str, read: &[&str], write: &[&str]) -> Client {
        let [read, write] = [read, write].map(|prefixes| prefixes.iter().copied().map(path).collect());
        self.client().enroll(Member::new(name, Role::User, Grants { read, write })).await.unwrap();
        self.member(name, Role::User)
    }

    /// Writes [`content`] of this length, and returns its chunks.
    pub async fn put(&self, name: &str, length: usize) -> Vec<ChunkId> {
        let client = self.client();
        client.write(path(name), WriteOptions::default(), &content(length)).await.unwrap();
        client.describe(path(name)).await.unwrap().extents.iter().map(|extent| extent.chunk).collect()
    }

    /// Checks that a file holds [`content`] of this length.
    pub async fn expect(&self, name: &str, length: usize) {
        assert!(self.client().read(path(name)).await.unwrap() == content(length), "{name} has other bytes");
    }

    pub fn replica(&self, node: usize, chunk: ChunkId) -> PathBuf {
        self.node_folder(node).join("chunks").join(chunk.to_string())
    }

    /// The nodes, running or not, whose folders hold a chunk outside quarantine.
    pub fn holders(&self, chunk: ChunkId) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&node| self.replica(node, chunk).exists()).collect()
    }

    /// The number of files in one sub-folder of every node.
    pub fn files_in(&self, folder: &str) -> usize {
        (0..self.nodes.len()).map(|node| fs::read_dir(self.node_folder(node).join(folder)).unwrap().count()).sum()
    }

    /// Flips one bit of a replica's file, in place.
    pub fn rot(&self, node: usize, chunk: ChunkId, offset: usize) {
        use std::os::unix::fs::FileExt;
        let file = fs::File::options().read(true).write(true).open(self.replica(node, chunk)).unwrap();
        let mut byte = [0];
        file.read_exact_at(&mut byte, offset as u64).unwrap();
        file.write_all_at(&[byte[0] ^ 1], offset as u64).unwrap();
    }
}
