//! Heartbeats, which carry a node's replica reports to the leader, and the commands that come back.
//!
//! A node has one heartbeat in flight, and acts on a reply before it sends the next. Commands therefore never overtake
//! reports, and the next heartbeat tells the leader for certain whether its commands arrived.

use std::net::SocketAddr;
use std::time::Duration;

use chunkmill_common::codec::Format;
use chunkmill_common::identity::Role;
use chunkmill_common::rpc::Protocol;
use chunkmill_dfs_state::{ChunkId, LogPosition, NodeAddress, Settings};
use serde::{Deserialize, Serialize};

use crate::replica_list::ReplicaState;
use crate::status::{DiskStatus, DiskUsage};
use crate::ticket::TicketChecker;

/// From each node to the leader, several times a second.
pub struct HeartbeatProtocol;

impl Protocol for HeartbeatProtocol {
    const FORMAT: Format = Format::protocol("heartbeat protocol", *b"CMhb");
    const CALLERS: &'static [Role] = &[Role::Node];
    type Request = Heartbeat;
    type Response = HeartbeatReply;
}

/// A fencing token. A node ignores any leader whose fence is lower than one that it has accepted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fence {
    pub generation: u64,
    pub term: u64,
}

/// The latest leader that a node has accepted, and that leader's log position. The node keeps this on disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastLeader {
    pub fence: Fence,
    pub mark: Option<LogPosition>,
}

/// One unbroken series of replica reports from a node to one leader: a full report, and then the changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReportSession {
    /// Drawn at random by each leader.
    pub leader: u64,
    pub number: u64,
}

/// A node's identity and capacity, which it sends in every heartbeat.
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

/// Figures that the leader only shows in the status, and uses for no decision.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeResources {
    pub disks: Vec<DiskStatus>,
    pub disk_usage: DiskUsage,
    pub slots: u32,
    pub memory_bytes: u64,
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
    #[serde(with = "crate::replica_list")]
    pub replicas: Vec<(ChunkId, ReplicaState)>,
    /// With this heartbeat, the session has reported every replica that the node had when the session began.
    pub complete: bool,
    /// The chunks of the copy commands that the node is still executing.
    pub copying: Vec<ChunkId>,
    /// The chunks of the verify commands that the node is still executing.
    pub verifying: Vec<ChunkId>,
    /// The replicas that verify commands have found whole since the last heartbeat.
    pub verified: Vec<ChunkId>,
    /// The node knows that it is being drained, seals no more replicas, and has reported all that it has.
    pub closed: bool,
    /// The worker's message to the job scheduler. The file system does not look inside.
    #[serde(with = "serde_bytes")]
    pub payload: Vec<u8>,
}

/// Whether the leader accepts a process as the node that its certificate names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeAdmission {
    Admitted,
    /// A process in another folder was this node a moment ago, and may still run.
    Pending,
    /// That other process does still run, so this one must stop.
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
    /// The node's own session if the leader accepted the heartbeat. Otherwise a new session, which the node must open
    /// with a full report.
    pub session: ReportSession,
    pub fence: Fence,
    pub mark: LogPosition,
    pub settings: Settings,
    /// How long the node may wait before its next heartbeat, if it has no news.
    pub interval: Duration,
    pub commands: Vec<NodeCommand>,
    /// The node is being drained, or has been.
    pub leaving: bool,
    /// What the node checks tickets with. The server fills it in, because it needs a clock.
    pub checker: Option<TicketChecker>,
}

/// What the leader tells a node to do with one replica, in the reply to a heartbeat.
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
