//! What the leading master knows and decides beside the log: which nodes are up, where replicas lie, and which to
//! place, copy and delete.
//!
//! None of it is stored: each leader starts empty and learns from the nodes. It does no I/O and is told the time, so
//! the server and the simulator drive the same code.

mod balance;
mod drain;
mod duplicates;
mod heartbeat;
mod locations;
mod nodes;
mod placement;
mod proof;
mod queries;
mod releases;
mod repair;
mod review;
mod rewrites;
mod search;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use chunkmill_dfs_protocol::Fence;
use chunkmill_dfs_state::{ChunkId, Departure, Mark, Namespace, NodeAddress, Settings};

use self::balance::Balancer;
pub use self::drain::DrainScan;
use self::locations::Locations;
use self::nodes::{Liveness, NodeIndex, NodeTable};
use self::proof::VerificationQueue;
use self::releases::Releases;
use self::repair::Repairs;
use self::review::Rescan;
use self::search::ReportSessions;

/// However short `dead-after` is, a node has this long to give up on the old leader and find the new one.
const LEADER_SEARCH_TIME: Duration = Duration::from_secs(3);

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
    Payload {
        name: String,
        incarnation: u64,
        payload: Bytes,
    },
}

pub struct Leader {
    term: u64,
    /// Tells this leader's sessions from all others.
    nonce: u64,
    last_session: u64,
    rng: fastrand::Rng,
    started: Instant,
    last_tick: Instant,
    /// Every known node has reported, or has been given up waiting for. Until then, nothing is repaired, trimmed or
    /// expired.
    has_initial_reports: bool,
    /// Marks from other histories that are on their way into the log, by era.
    unknown_marks: BTreeMap<u64, Mark>,
    nodes: NodeTable,
    locations: Locations,
    rescan: Rescan,
    repairs: Repairs,
    releases: Releases,
    /// Holds a chunk only while it has replicas to spare.
    verified_on: BTreeMap<ChunkId, NodeIndex>,
    balance: Balancer,
    /// The leaving nodes that no running job uses.
    released: BTreeSet<String>,
    /// What the search after a restore has acted on.
    searched: Option<ReportSessions>,
    /// How many nodes the log knew, and which were leaving, when the node table was last brought up to date.
    followed: (usize, BTreeMap<String, Departure>),
    events: Vec<NodeEvent>,
}

/// Short enough for a new leader to hear from everyone within a second.
fn heartbeat_interval(settings: &Settings) -> Duration {
    (settings.dead_after / 5).min(Duration::from_millis(400))
}

impl Leader {
    /// `seed` must be random: no two leaders may share one.
    pub fn new(now: Instant, namespace: &Namespace, term: u64, seed: u64) -> Self {
        let mut nodes = NodeTable::default();
        for node in namespace.known_nodes().values() {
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
            rescan: Rescan::new(now, namespace),
            repairs: Repairs::default(),
            releases: Releases::default(),
            verified_on: BTreeMap::new(),
            balance: Balancer::default(),
            released: BTreeSet::new(),
            searched: None,
            followed: Default::default(),
            events: Vec::new(),
        };
        leader.follow_departures(namespace);
        leader
    }

    /// Lets time pass and catches up with the namespace. Returns whether more work is ready at once.
    pub fn tick(&mut self, now: Instant, namespace: &Namespace) -> bool {
        self.detect_dead_nodes(now, namespace.settings());
        self.follow_departures(namespace);
        self.forget_releases(now, namespace);
        self.unknown_marks.retain(|_, mark| namespace.is_surprised_by(*mark));
        self.has_initial_reports =
            self.has_initial_reports || self.nodes.iter().all(|(_, node)| node.reported || node.is_dead());
        let reviewing = self.rescan_step(now, namespace);
        let repairing = self.plan_repairs(now, namespace);
        self.balance_step(now, namespace) || repairing || reviewing
    }

    pub fn take_events(&mut self) -> Vec<NodeEvent> {
        std::mem::take(&mut self.events)
    }

    /// Whether holds may be swept: the nodes have had their chance to show that this log is an old copy, and
    /// all daemons run one release.
    pub fn may_sweep(&self) -> bool {
        self.has_initial_reports && self.unknown_marks.is_empty() && !self.releases.may_be_mixed()
    }

    fn may_delete(&self, namespace: &Namespace) -> bool {
        self.may_sweep() && !namespace.in_safe_mode()
    }

    fn fence(&self, namespace: &Namespace) -> Fence {
        Fence { generation: namespace.generation(), term: self.term }
    }

    fn detect_dead_nodes(&mut self, now: Instant, settings: &Settings) {
        let gap = now.saturating_duration_since(std::mem::replace(&mut self.last_tick, now));
        for index in self.nodes.indices() {
            let node = &mut self.nodes[index];
            if gap > settings.dead_after / 2 && gap > Duration::from_millis(200) {
                // It was this process that stood still, and the nodes' heartbeats are waiting to be read.
                node.heard = now.min(node.heard + gap);
            }
            let silence = now.saturating_duration_since(node.heard);
            // When the setting is lowered, the node keeps to its old pace until it has heard of that.
            let dead_after = settings.dead_after.max(3 * node.interval);
            match node.liveness {
                Liveness::Awaited if silence >= dead_after.max(LEADER_SEARCH_TIME) => self.declare_dead(index),
                Liveness::Up if silence >= dead_after => self.declare_dead(index),
                Liveness::Absent if silence >= settings.repair_after => self.declare_lost(index),
                _ => {}
            }
        }
    }

    fn declare_lost(&mut self, index: NodeIndex) {
        self.nodes[index].liveness = Liveness::Lost;
        // Its replicas are forgotten, so if it returns it must report them in a new session.
        self.last_session += 1;
        self.nodes[index].session = self.last_session;
        self.rescan.rescan_node(index);
    }

    fn declare_dead(&mut self, index: NodeIndex) {
        let node = &mut self.nodes[index];
        node.liveness = Liveness::Absent;
        node.deletable.clear();
        self.rescan.touched.extend(std::mem::take(&mut node.copies).into_keys());
        node.verifications = VerificationQueue::default();
        let (name, incarnation) = (node.address.name.clone(), node.incarnation);
        self.events.push(NodeEvent::Dead { name, incarnation });
        self.repairs.forget_copies_to(index);
        self.rescan.rescan_node(index);
    }
}
