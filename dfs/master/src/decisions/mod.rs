//! Everything that the leading master decides outside the log: who may do what, which nodes are up, where replicas lie,
//! and which to place, copy, compact and delete.
//!
//! Nothing here is stored: each [`Leader`] starts empty and learns from the nodes. Nothing here does I/O or reads a
//! clock, so the server and the simulator drive the same code.

pub(crate) mod access_control;
mod client_queries;
pub(crate) mod compaction;
pub(crate) mod metadata_copy_placement;
pub(crate) mod namespace_queries;
mod nodes;
mod replicas;
pub(crate) mod scratch_space;
mod tables;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use chunkmill_dfs_protocol::Fence;
use chunkmill_dfs_state::{ChunkId, DfsState, DrainState, LogPosition, Namespace, NodeAddress, Settings};

use self::compaction::restore_sources::ReportSessions;
use self::nodes::mixed_releases::Releases;
use self::replicas::balancer::Balancer;
use self::replicas::re_replication::Repairs;
use self::replicas::rescan::Rescan;
use self::scratch_space::Reservations;
use self::tables::node_index::NodeIndex;
use self::tables::nodes::NodeRegistry;
use self::tables::replica_locations::Locations;

pub use self::nodes::drain::DrainScan;

/// What the job scheduler is told about the nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NodeEvent {
    Up {
        node: Arc<NodeAddress>,
        incarnation: u64,
    },
    /// It fell silent or restarted. The incarnation is zero if this leader never heard from it.
    Dead {
        name: String,
        incarnation: u64,
    },
    /// Its worker's message, which came with a heartbeat.
    Payload {
        name: String,
        incarnation: u64,
        payload: Bytes,
    },
}

/// The decisions of one master during one term as leader, and the tables that it makes them from.
pub struct Leader {
    term: u64,
    /// A random number that tells this leader's sessions from those of other leaders.
    nonce: u64,
    last_session: u64,
    rng: fastrand::Rng,
    started: Instant,
    last_tick: Instant,
    /// Every known node has sent its full report or has been declared dead. Until then, nothing is re-replicated,
    /// deleted or expired.
    has_initial_reports: bool,
    /// Log positions that nodes have shown and this log does not contain, by era, until an entry has recorded them.
    unknown_marks: BTreeMap<u64, LogPosition>,
    nodes: NodeRegistry,
    locations: Locations,
    rescan: Rescan,
    repairs: Repairs,
    releases: Releases,
    /// For each over-replicated chunk, the node whose replica has been verified.
    verified_on: BTreeMap<ChunkId, NodeIndex>,
    balance: Balancer,
    /// The leaving nodes that no running job uses.
    released: BTreeSet<String>,
    /// The node reports that the search after a restore has acted on.
    searched: Option<ReportSessions>,
    /// The number of nodes in the log, and their drain states, when the node table was last brought up to date.
    followed: (usize, BTreeMap<String, DrainState>),
    reservations: Reservations,
    events: Vec<NodeEvent>,
}

/// Short enough for a new leader to hear from everyone within a second.
fn heartbeat_interval(settings: &Settings) -> Duration {
    (settings.dead_after / 5).min(Duration::from_millis(400))
}

impl Leader {
    /// `seed` must be random: no two leaders may share one.
    pub fn new(now: Instant, dfs: &DfsState, term: u64, seed: u64) -> Self {
        let mut nodes = NodeRegistry::default();
        for node in dfs.nodes().known().values() {
            nodes.enter(node, now);
        }
        let mut leader = Self {
            term,
            nonce: seed,
            last_session: 0,
            rng: fastrand::Rng::with_seed(seed),
            started: now,
            last_tick: now,
            has_initial_reports: false,
            unknown_marks: BTreeMap::new(),
            nodes,
            locations: Locations::default(),
            rescan: Rescan::new(now, dfs.namespace()),
            repairs: Repairs::default(),
            releases: Releases::default(),
            verified_on: BTreeMap::new(),
            balance: Balancer::default(),
            released: BTreeSet::new(),
            searched: None,
            followed: Default::default(),
            reservations: Reservations::default(),
            events: Vec::new(),
        };
        leader.follow_drains(dfs);
        leader
    }

    /// Lets time pass and catches up with the namespace. Returns whether more work is ready at once.
    pub fn tick(&mut self, now: Instant, dfs: &DfsState) -> bool {
        self.detect_dead_nodes(now, dfs.settings());
        self.follow_drains(dfs);
        self.forget_releases(now, dfs);
        self.unknown_marks.retain(|_, mark| dfs.namespace().is_unknown_mark(*mark));
        self.has_initial_reports =
            self.has_initial_reports || self.nodes.iter().all(|(_, node)| node.reported || node.is_dead());
        let rescanning = self.rescan_step(now, dfs.namespace());
        let repairing = self.plan_repairs(now, dfs.namespace());
        self.balance_step(now, dfs) || repairing || rescanning
    }

    pub fn take_events(&mut self) -> Vec<NodeEvent> {
        std::mem::take(&mut self.events)
    }

    /// Whether expired holds may be swept. First the nodes must have had time to show that this log is stale, and all
    /// daemons must run the same release.
    pub fn may_sweep(&self) -> bool {
        self.has_initial_reports && self.unknown_marks.is_empty() && !self.releases.may_be_mixed()
    }

    fn may_delete(&self, namespace: &Namespace) -> bool {
        self.may_sweep() && !namespace.in_safe_mode()
    }

    fn fence(&self, namespace: &Namespace) -> Fence {
        Fence { generation: namespace.generation(), term: self.term }
    }
}
