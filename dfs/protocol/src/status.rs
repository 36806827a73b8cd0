//! What the master says about the cluster: its members, its space and its health.

use std::net::SocketAddr;
use std::time::Duration;

use chunkmill_dfs_state::{ChunkId, DfsPath, NodeAddress, Settings, Space, Usage};
use serde::{Deserialize, Serialize};

use crate::ticket::Ticket;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum NodeState {
    Up,
    /// Silent for `dead-after`, or not yet heard by this leader.
    Dead,
    /// It is up, takes no new replicas or tasks, and is giving up those that it has.
    Draining,
    /// Nothing depends on it any more, whether it still runs or not.
    Drained,
}

impl std::fmt::Display for NodeState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Up => "up",
            Self::Dead => "dead",
            Self::Draining => "draining",
            Self::Drained => "drained",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NodeStatus {
    pub node: NodeAddress,
    pub state: NodeState,
    /// Whether it has been heard within `dead-after`.
    pub live: bool,
    /// Differs at each start of the node's process; zero until this leader has heard from it.
    pub incarnation: u64,
    /// Whether the leader has the node's whole list of replicas.
    pub reported: bool,
    pub used_bytes: u64,
    pub free_bytes: u64,
    /// As of its last heartbeat to this leader, like the figures around it.
    pub disks: Vec<DiskStatus>,
    pub disk_usage: DiskUsage,
    /// The cores that its tasks share.
    pub slots: u32,
    /// The memory that its tasks share.
    pub memory_bytes: u64,
}

impl NodeStatus {
    /// A node of which nothing more is known yet.
    pub fn new(node: NodeAddress, state: NodeState) -> Self {
        Self {
            node,
            state,
            live: false,
            incarnation: 0,
            reported: false,
            used_bytes: 0,
            free_bytes: 0,
            disks: Vec::new(),
            disk_usage: DiskUsage::default(),
            slots: 0,
            memory_bytes: 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum DiskState {
    Good,
    /// Its replicas are still served, and it takes no more.
    ReadOnly,
    /// It is broken, not mounted, or not this node's. Its replicas count as lost.
    Failed,
}

impl std::fmt::Display for DiskState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Good => "good",
            Self::ReadOnly => "read-only",
            Self::Failed => "failed",
        })
    }
}

/// What a node's disks hold besides replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DiskUsage {
    /// Running jobs' programs, scratch files, map output and fetched data, in the node's own folder.
    pub job_bytes: u64,
    /// The map output that is kept there for incremental jobs.
    pub kept_bytes: u64,
    /// All else that is not free on the file systems of its data disks, such as other programs' files.
    pub other_bytes: u64,
    /// What is left of the reserve, which replicas and tasks leave free.
    pub reserve_bytes: u64,
}

/// A job, or one member's uploads, and the scratch space that it holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScratchHolder {
    pub purpose: ScratchPurpose,
    /// Empty for what the cluster itself holds.
    pub owner: String,
    pub usage: Usage,
}

impl ScratchHolder {
    /// The scratch space that `owner` holds for one purpose.
    pub fn new(purpose: ScratchPurpose, owner: String, usage: Usage) -> Self {
        Self { purpose, owner, usage }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ScratchPurpose {
    /// The input, program and unpublished output of the job with this id.
    Job(String),
    /// Uploads and copies that have not finished.
    Uploads,
    /// What compaction would free, but for the backup that was taken before an upgrade.
    Backup,
}

/// One of a node's data disks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DiskStatus {
    /// Its folder, on the node's machine.
    pub path: String,
    pub state: DiskState,
    /// Why it is not good.
    pub problem: Option<String>,
    /// What its replicas take.
    pub used_bytes: u64,
    /// What replicas may still take.
    pub free_bytes: u64,
    /// The size of its file system.
    pub total_bytes: u64,
}

impl DiskStatus {
    /// A disk whose sizes are not known yet.
    pub fn new(path: String, state: DiskState, problem: Option<String>) -> Self {
        Self { path, state, problem, used_bytes: 0, free_bytes: 0, total_bytes: 0 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MasterStatus {
    pub name: String,
    pub address: SocketAddr,
    pub up: bool,
    /// A problem that the master has, such as a full disk.
    pub problem: Option<String>,
}

impl MasterStatus {
    /// What the leader has found by pinging the master.
    pub fn new(name: String, address: SocketAddr, up: bool, problem: Option<String>) -> Self {
        Self { name, address, up, problem }
    }
}

/// A daemon that runs a different release from the leader's. While there is one, nothing is repaired or deleted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OtherRelease {
    pub name: String,
    pub release: String,
}

impl OtherRelease {
    /// The daemon `name`, which runs `release`.
    pub fn new(name: String, release: String) -> Self {
        Self { name, release }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Health {
    pub chunks: u64,
    /// Chunks with some good replicas on live nodes, but too few.
    pub under_replicated: u64,
    /// Chunks with no good replica on a live node.
    pub missing: u64,
    /// False while a new leader still gathers reports or goes through them, when the counts may be low.
    pub complete: bool,
    /// The master started from a backup or an old copy, and deletes nothing until `chunkmill release`.
    pub safe_mode: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClusterStatus {
    pub leader: String,
    pub masters: Vec<MasterStatus>,
    pub nodes: Vec<NodeStatus>,
    pub other_releases: Vec<OtherRelease>,
    pub space: Space,
    pub health: Health,
    pub settings: Settings,
    pub metadata_copies: Vec<MetadataCopy>,
}

impl ClusterStatus {
    /// A cluster of which nothing more is known yet.
    pub fn new(leader: String, settings: Settings) -> Self {
        Self {
            leader,
            settings,
            masters: Vec::new(),
            nodes: Vec::new(),
            other_releases: Vec::new(),
            space: Space::default(),
            health: Health::default(),
            metadata_copies: Vec::new(),
        }
    }
}

/// A live node's copy of the metadata, from which lost masters can be made again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MetadataCopy {
    pub node: String,
    /// The copy has every change older than this. `None` until its first snapshot has arrived, and if `is_newer`.
    pub lag: Option<Duration>,
    /// It has changes that the masters lack, and is left as it is until they are released from safe mode.
    pub is_newer: bool,
    /// Why it is not being updated.
    pub problem: Option<String>,
}

impl MetadataCopy {
    /// What the leader knows of the copy on `node`.
    pub fn new(node: String, lag: Option<Duration>, is_newer: bool, problem: Option<String>) -> Self {
        Self { node, lag, is_newer, problem }
    }
}

/// Where a chunk can be read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChunkLocation {
    /// Live nodes with a good replica.
    pub nodes: Vec<NodeAddress>,
    /// Live nodes with a damaged replica, whose other blocks are a last resort.
    pub quarantined: Vec<NodeAddress>,
    /// The copies that it should have; zero once no file refers to it.
    pub target: u8,
    /// The ticket that a reader must show to those nodes.
    pub ticket: Option<Ticket>,
}

/// One extent of a file and the nodes that hold it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LocatedExtent {
    pub chunk: ChunkId,
    /// Where it starts in the file.
    pub offset: u64,
    pub length: u64,
    pub nodes: Vec<NodeAddress>,
}

impl LocatedExtent {
    /// The `length` bytes at `offset` in a file, which lie in `chunk`.
    pub fn new(chunk: ChunkId, offset: u64, length: u64, nodes: Vec<NodeAddress>) -> Self {
        Self { chunk, offset, length, nodes }
    }
}

/// A chunk that no file refers to and that only safe mode keeps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KeptChunk {
    pub chunk: ChunkId,
    pub nodes: Vec<String>,
}

impl KeptChunk {
    /// A kept chunk, with the names of the nodes that have a replica.
    pub fn new(chunk: ChunkId, nodes: Vec<String>) -> Self {
        Self { chunk, nodes }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FsckReport {
    pub files: u64,
    pub chunks: u64,
    pub under_replicated: u64,
    pub missing: u64,
    /// The files that have a missing chunk.
    pub damaged_files: Vec<DfsPath>,
    /// Replicas that verification found damaged, gone or unreadable.
    pub bad_replicas: u64,
}

impl FsckReport {
    /// Whether all is whole and fully replicated.
    pub fn is_healthy(&self) -> bool {
        self.under_replicated == 0 && self.missing == 0 && self.bad_replicas == 0
    }
}
