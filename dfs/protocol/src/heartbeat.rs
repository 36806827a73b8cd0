//! Heartbeats from nodes to the leader, and the orders that come back.
//!
//! A node has one heartbeat in flight, and acts on a reply before it sends the next. Orders therefore never overtake
//! reports, and the next heartbeat tells the leader for certain whether its orders arrived.

use std::net::SocketAddr;
use std::time::Duration;

use chunkmill_common::codec::Format;
use chunkmill_common::identity::Role;
use chunkmill_common::rpc::Protocol;
use chunkmill_dfs_state::{ChunkId, Mark, NodeAddress, Settings};
use serde::{Deserialize, Serialize};

use crate::status::{DiskStatus, DiskUsage};
use crate::ticket::TicketChecker;

pub struct HeartbeatProtocol;

impl Protocol for HeartbeatProtocol {
    const FORMAT: Format = Format::protocol("heartbeat protocol", *b"CMhb");
    const CALLERS: &'static [Role] = &[Role::Node];
    type Request = Heartbeat;
    type Response = HeartbeatReply;
}

/// Ranks leaders. A node obeys none that ranks below one that it has obeyed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fence {
    pub generation: u64,
    pub term: u64,
}

/// The latest leader that a node has obeyed and how far its log had come. The node keeps this on disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastLeader {
    pub fence: Fence,
    pub mark: Option<Mark>,
}

/// One unbroken account of a node's replicas to one leader: a full report, then changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReportSession {
    /// Drawn at random by each leader.
    pub leader: u64,
    pub number: u64,
}

/// What a node says of itself in every heartbeat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeInfo {
    pub rack: String,
    pub address: SocketAddr,
    /// Not zero, and different at each start of the process.
    pub incarnation: u64,
    /// The same at each start in one folder until the machine reboots, and different in a copy of that folder.
    pub folder: u64,
    pub used_bytes: u64,
    /// What replicas may still take, the reserve left aside.
    pub free_bytes: u64,
    pub resources: NodeResources,
}

/// What the leader only passes on to those who ask for the status.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeResources {
    pub disks: Vec<DiskStatus>,
    pub disk_usage: DiskUsage,
    pub slots: u32,
    pub memory_bytes: u64,
}

/// A node's latest word on one replica. Saying it twice is harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReplicaState {
    /// Sealed and synced.
    Good,
    /// Found damaged, and kept until the master orders it deleted or a copy replaces it.
    Quarantined,
    Gone,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heartbeat {
    pub node_info: NodeInfo,
    pub last_leader: LastLeader,
    pub session: Option<ReportSession>,
    /// Rises with every heartbeat of a process.
    pub sequence: u64,
    /// The sequence of the last heartbeat whose reply the node acted on.
    pub heard: u64,
    pub replicas: Vec<(ChunkId, ReplicaState)>,
    /// With this heartbeat, the session has told of every replica that the node had when it began.
    pub complete: bool,
    /// Ordered copies that are neither finished nor given up.
    pub copying: Vec<ChunkId>,
    /// Ordered checks that have not ended.
    pub verifying: Vec<ChunkId>,
    /// The replicas that ordered checks have found whole since the last heartbeat.
    pub verified: Vec<ChunkId>,
    /// The node has heard that it is leaving, seals no more replicas, and has told of all that it has.
    pub closed: bool,
    /// For the worker's master; the file system does not look inside.
    #[serde(with = "serde_bytes")]
    pub payload: Vec<u8>,
}

/// Whether the leader takes a process for the node that its certificate names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeAdmission {
    Admitted,
    /// A process in another folder was this node a moment ago, and may still run.
    Pending,
    /// It does still run.
    Duplicate {
        running_at: SocketAddr,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeartbeatReply {
    /// The heartbeat that this answers.
    pub sequence: u64,
    /// A process that is not admitted acts on nothing else in the reply.
    pub admission: NodeAdmission,
    /// The node's own session if the heartbeat was taken in; else a new one, to be opened with a full report.
    pub session: ReportSession,
    pub fence: Fence,
    pub mark: Mark,
    pub settings: Settings,
    /// How long the node may wait before its next heartbeat, if it has no news.
    pub interval: Duration,
    pub commands: Vec<NodeCommand>,
    /// The node is being drained, or has been.
    pub leaving: bool,
    /// The server adds it, having a clock.
    pub checker: Option<TicketChecker>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeCommand {
    /// Fetch and verify the chunk, going on at the next source after a fault. Success replaces a quarantined replica.
    Copy {
        chunk: ChunkId,
        length: u32,
        sources: Vec<NodeAddress>,
    },
    Delete {
        chunk: ChunkId,
    },
    /// Re-read the replica, and quarantine it if it is damaged.
    Verify {
        chunk: ChunkId,
    },
}
