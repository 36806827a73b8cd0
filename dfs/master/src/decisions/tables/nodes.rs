//! What the leader knows of each node: whether it is up, its free space, and the commands that are pending for it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use chunkmill_dfs_protocol::status::{NodeState, NodeStatus};
use chunkmill_dfs_protocol::{NodeCommand, NodeResources};
use chunkmill_dfs_state::{ChunkId, DrainState, NodeAddress};

use super::node_index::NodeIndex;
use super::replica_locations::{Replica, ReplicaCondition};
use super::verification_queue::VerificationQueue;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NodeLiveness {
    /// Known from the log, and not yet heard by this leader.
    Awaited,
    Up,
    /// Silent for `dead-after`.
    Absent,
    /// Silent for `repair-after` too.
    Lost,
}

pub(crate) struct NodeEntry {
    pub address: Arc<NodeAddress>,
    pub liveness: NodeLiveness,
    pub departure: Option<DrainState>,
    /// It has confirmed that it accepts no more replicas.
    pub closed: bool,
    /// It has been told that it is leaving, and has confirmed no later reply that says otherwise.
    pub told_to_close: bool,
    /// It keeps its place in the table, since records of replicas may still name it.
    pub forgotten: bool,
    pub heard: Instant,
    /// The pause between heartbeats that it was last allowed.
    pub interval: Duration,
    pub incarnation: u64,
    pub folder: u64,
    /// How many of its heartbeats this leader has taken in.
    pub heartbeats: u64,
    pub waiting_processes: Vec<WaitingProcess>,
    pub used_bytes: u64,
    pub free_bytes: u64,
    pub resources: NodeResources,
    pub session: u64,
    /// Counts the node's sessions, in one byte, to tell replicas reported in this session from older records.
    pub epoch: u8,
    /// This session's full replica report has arrived.
    pub reported: bool,
    pub last_reply: LastReply,
    /// Replicas that looked deletable. Each is checked again when its command is sent.
    pub deletable: BTreeSet<ChunkId>,
    pub suspects: BTreeSet<ChunkId>,
    pub verifications: VerificationQueue,
    /// Copies to this node.
    pub copies: BTreeMap<ChunkId, PendingCopy>,
}

/// A second process that claims to be this node, while the first may still run.
#[derive(Clone, Copy)]
pub(crate) struct WaitingProcess {
    pub incarnation: u64,
    pub since: Instant,
    /// The node's count of heartbeats when this process began to wait.
    pub heartbeats: u64,
}

#[derive(Default)]
pub(crate) struct LastReply {
    pub sequence: u64,
    pub leaving: bool,
    pub commands: Vec<NodeCommand>,
    /// The replicas that the reply deletes, each with the condition to restore if the reply is lost.
    pub deleting: Vec<(ChunkId, ReplicaCondition)>,
}

pub(crate) struct PendingCopy {
    pub length: u32,
    pub sources: Vec<NodeIndex>,
    pub deadline: Instant,
    pub sent: bool,
}

/// How far a recorded replica can be counted on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReplicaAvailability {
    Present,
    /// Its node is absent, or is sending a new full report.
    Awaited,
    /// Its node is lost, or has sent a new full report without it.
    Stale,
}

impl NodeEntry {
    pub fn is_up(&self) -> bool {
        self.liveness == NodeLiveness::Up
    }

    pub fn is_dead(&self) -> bool {
        matches!(self.liveness, NodeLiveness::Absent | NodeLiveness::Lost)
    }

    pub fn stays(&self) -> bool {
        self.departure.is_none()
    }

    /// Whether new replicas may go to this node. After a cancelled drain, it must first have heard of that.
    pub fn takes_replicas(&self) -> bool {
        self.stays() && !self.closed && !self.told_to_close
    }

    pub fn has_space_for(&self, length: u32) -> bool {
        let promised: u64 = self.copies.values().map(|copy| u64::from(copy.length)).sum();
        self.free_bytes >= promised + u64::from(length.max(1))
    }

    /// The node's name and its disks, for an error about their space.
    pub fn name_with_disks(&self) -> String {
        let paths = Vec::from_iter(self.resources.disks.iter().map(|disk| disk.path.as_str()));
        match paths[..] {
            [] => self.address.name.clone(),
            [first, second, _, _, ..] => {
                format!("{} ({first}, {second} and {} more)", self.address.name, paths.len() - 2)
            }
            _ => format!("{} ({})", self.address.name, paths.join(", ")),
        }
    }

    pub fn status(&self, departure: Option<DrainState>) -> NodeStatus {
        let NodeResources { disks, disk_usage, slots, memory_bytes } = self.resources.clone();
        let state = match (departure, self.is_up()) {
            (Some(DrainState::Drained), _) => NodeState::Drained,
            (_, false) => NodeState::Dead,
            (Some(DrainState::Draining), true) => NodeState::Draining,
            (None, true) => NodeState::Up,
        };
        let mut status = NodeStatus::new(NodeAddress::clone(&self.address), state);
        status.live = self.is_up();
        status.incarnation = self.incarnation;
        status.reported = self.reported && self.is_up();
        status.used_bytes = self.used_bytes;
        status.free_bytes = self.free_bytes;
        status.disks = disks;
        status.disk_usage = disk_usage;
        status.slots = slots;
        status.memory_bytes = memory_bytes;
        status
    }
}

#[derive(Default)]
pub(crate) struct NodeRegistry {
    nodes: Vec<NodeEntry>,
    by_name: BTreeMap<String, NodeIndex>,
}

impl NodeRegistry {
    /// Finds or adds the node, unless the table is full.
    pub fn enter(&mut self, address: &NodeAddress, now: Instant) -> Option<NodeIndex> {
        if let Some(index) = self.find(&address.name) {
            return Some(index);
        }
        let index = NodeIndex(self.nodes.len().try_into().ok()?);
        self.by_name.insert(address.name.clone(), index);
        self.nodes.push(NodeEntry {
            address: Arc::new(address.clone()),
            liveness: NodeLiveness::Awaited,
            departure: None,
            closed: false,
            told_to_close: false,
            forgotten: false,
            heard: now,
            interval: Duration::ZERO,
            incarnation: 0,
            folder: 0,
            heartbeats: 0,
            waiting_processes: Vec::new(),
            used_bytes: 0,
            free_bytes: 0,
            resources: NodeResources::default(),
            session: 0,
            epoch: 0,
            reported: false,
            last_reply: LastReply::default(),
            deletable: BTreeSet::new(),
            suspects: BTreeSet::new(),
            verifications: VerificationQueue::default(),
            copies: BTreeMap::new(),
        });
        Some(index)
    }

    pub fn find(&self, name: &str) -> Option<NodeIndex> {
        self.by_name.get(name).copied()
    }

    pub fn indices(&self) -> impl Iterator<Item = NodeIndex> + use<> {
        (0..=u16::MAX).take(self.nodes.len()).map(NodeIndex)
    }

    pub fn iter(&self) -> impl Iterator<Item = (NodeIndex, &NodeEntry)> {
        self.indices().zip(&self.nodes).filter(|(_, node)| !node.forgotten)
    }

    pub fn up(&self) -> impl Iterator<Item = (NodeIndex, &NodeEntry)> {
        self.iter().filter(|(_, node)| node.is_up())
    }

    pub fn rack(&self, index: NodeIndex) -> &str {
        &self[index].address.rack
    }

    pub fn span_racks(&self, mut nodes: impl Iterator<Item = NodeIndex>) -> bool {
        nodes.next().is_some_and(|first| nodes.any(|other| self.rack(other) != self.rack(first)))
    }

    pub fn availability(&self, replica: Replica) -> ReplicaAvailability {
        let node = &self[replica.node];
        match (node.liveness, replica.epoch == node.epoch) {
            (NodeLiveness::Lost, _) => ReplicaAvailability::Stale,
            (_, false) if node.reported => ReplicaAvailability::Stale,
            (NodeLiveness::Up, true) => ReplicaAvailability::Present,
            _ => ReplicaAvailability::Awaited,
        }
    }
}

impl Index<NodeIndex> for NodeRegistry {
    type Output = NodeEntry;

    fn index(&self, index: NodeIndex) -> &NodeEntry {
        &self.nodes[usize::from(index.0)]
    }
}

impl IndexMut<NodeIndex> for NodeRegistry {
    fn index_mut(&mut self, index: NodeIndex) -> &mut NodeEntry {
        &mut self.nodes[usize::from(index.0)]
    }
}
