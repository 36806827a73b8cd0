//! The balancer, which evens out how full the nodes are. A move is an extra copy on an emptier node, after which the
//! fuller node's replica is excess and is deleted like any other. So a chunk never has fewer replicas than before.
//!
//! Each pass goes once over all chunks, from a fresh look at the nodes. Balancing ends with a pass that moves nothing.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use chunkmill_dfs_protocol::BalanceProgress;
use chunkmill_dfs_protocol::disk_space::file_bytes;
use chunkmill_dfs_state::{ChunkId, ChunkState, DfsState, Namespace};

use super::re_replication::Traffic;
use crate::decisions::tables::node_index::NodeIndex;
use crate::decisions::tables::nodes::PendingCopy;
use crate::decisions::tables::replica_locations::ReplicaCondition;
use crate::decisions::{Leader, heartbeat_interval};

/// A node within this share of the mean fill is left alone, unless another needs it.
const TOLERANCE: f64 = 0.05;
const SCANNED_PER_STEP: usize = 1024;
/// Limits the unfinished moves, since copies may be made faster than excess replicas are verified and deleted.
const OPEN_MOVES: usize = 1024;
const MOVE_DEADLINE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct Balancer {
    /// The serial number of the logged request to balance.
    serial: Option<u64>,
    stage: BalancerStage,
    moves: BTreeMap<ChunkId, ReplicaMove>,
    progress: BalanceProgress,
    moved_before_pass: u64,
}

#[derive(Default)]
enum BalancerStage {
    #[default]
    Due,
    Planning(Pass),
    /// The pass has planned its last move.
    Moving,
    /// Waiting for the nodes' reported disk usage to reflect the moves.
    Resting(Instant),
    Finished,
}

struct Pass {
    cursor: Option<ChunkId>,
    /// How full the nodes will be once the moves planned so far are made.
    loads: BTreeMap<NodeIndex, NodeFill>,
    mean_fill: f64,
}

#[derive(Clone, Copy)]
struct NodeFill {
    used: f64,
    capacity: f64,
}

impl NodeFill {
    fn fill_with(self, bytes: f64) -> f64 {
        (self.used + bytes) / self.capacity
    }
}

/// What a replica adds to its node's disk usage. If only their data counted, tiny chunks would move to and fro for
/// ever.
fn footprint(length: u32) -> f64 {
    file_bytes(length) as f64
}

#[derive(Clone, Copy)]
struct ReplicaMove {
    from: NodeIndex,
    to: NodeIndex,
    length: u32,
    deadline: Instant,
}

enum MoveDecision {
    Move(ReplicaMove),
    /// A move would help, but its nodes are busy.
    Later,
    Stay,
}

impl Balancer {
    pub fn finished(&self) -> Option<u64> {
        self.serial.filter(|_| matches!(self.stage, BalancerStage::Finished))
    }

    /// The node whose replica is to be deleted, if the chunk is being moved.
    pub fn source_of(&self, chunk: ChunkId) -> Option<NodeIndex> {
        self.moves.get(&chunk).map(|planned| planned.from)
    }
}

impl Leader {
    pub fn balance_progress(&self, dfs: &DfsState) -> BalanceProgress {
        BalanceProgress { running: dfs.nodes().balancing().is_some(), ..self.balance.progress }
    }

    /// Returns whether more work is ready at once.
    pub(crate) fn balance_step(&mut self, now: Instant, dfs: &DfsState) -> bool {
        self.settle_moves(now, dfs.namespace());
        let (balance, rest) = (&mut self.balance, BalancerStage::Resting(now + 2 * heartbeat_interval(dfs.settings())));
        if balance.serial != dfs.nodes().balancing() && dfs.nodes().balancing().is_some() {
            // The nodes' reported disk usage must first include what was written just before the request.
            balance.stage = rest;
            balance.progress = BalanceProgress::default();
        }
        balance.serial = dfs.nodes().balancing();
        // Repair goes first.
        if balance.serial.is_none()
            || !self.locations_complete()
            || self.repairs.is_backlogged()
            || self.releases.may_be_mixed()
        {
            return false;
        }
        let (balance, mut more) = (&self.balance, false);
        let has_moved = balance.progress.moved_replicas > balance.moved_before_pass;
        self.balance.stage = match std::mem::take(&mut self.balance.stage) {
            _ if dfs.namespace().in_safe_mode() => BalancerStage::Finished,
            BalancerStage::Due if self.balance.moves.is_empty() => BalancerStage::Planning(self.begin_pass()),
            BalancerStage::Planning(mut pass) => match self.plan_moves(now, dfs.namespace(), &mut pass) {
                Some(ready) => {
                    more = ready;
                    BalancerStage::Planning(pass)
                }
                None => BalancerStage::Moving,
            },
            BalancerStage::Moving if self.balance.moves.is_empty() && has_moved => {
                BalancerStage::Resting(now + 2 * heartbeat_interval(dfs.settings()))
            }
            BalancerStage::Moving if self.balance.moves.is_empty() => BalancerStage::Finished,
            BalancerStage::Resting(until) if now >= until => BalancerStage::Due,
            stage => stage,
        };
        more
    }

    fn begin_pass(&mut self) -> Pass {
        self.balance.moved_before_pass = self.balance.progress.moved_replicas;
        self.balance.progress.failed = 0;
        let writable_nodes = self.nodes.up().filter(|(_, node)| node.takes_replicas());
        let loads: BTreeMap<NodeIndex, NodeFill> = writable_nodes
            .map(|(index, node)| {
                let used = node.used_bytes as f64;
                (index, NodeFill { used, capacity: (used + node.free_bytes as f64).max(1.0) })
            })
            .collect();
        let total = |part: fn(&NodeFill) -> f64| loads.values().map(part).sum::<f64>();
        let mean_fill = total(|load| load.used) / total(|load| load.capacity).max(1.0);
        Pass { cursor: None, loads, mean_fill }
    }

    /// Returns `None` at the end of the pass, and else whether it can go on at once.
    fn plan_moves(&mut self, now: Instant, namespace: &Namespace, pass: &mut Pass) -> Option<bool> {
        let mut traffic = self.traffic();
        let chunks: Vec<ChunkId> =
            self.locations.after(pass.cursor.as_ref()).take(SCANNED_PER_STEP).map(|(chunk, _)| chunk).collect();
        for &chunk in &chunks {
            match self.choose_move(now, namespace, pass, chunk, &traffic) {
                MoveDecision::Later => return Some(false),
                MoveDecision::Stay => {}
                MoveDecision::Move(planned @ ReplicaMove { from, to, length, .. }) => {
                    pass.loads.entry(from).and_modify(|load| load.used -= footprint(length));
                    pass.loads.entry(to).and_modify(|load| load.used += footprint(length));
                    let mut sources = self.replica_summary(chunk).good;
                    sources.sort_by_key(|node| *node != from);
                    self.start_copy(chunk, to, PendingCopy::new(now, length, sources), &mut traffic);
                    self.balance.moves.insert(chunk, planned);
                }
            }
            pass.cursor = Some(chunk);
        }
        (chunks.len() == SCANNED_PER_STEP).then_some(true)
    }

    fn choose_move(
        &self,
        now: Instant,
        namespace: &Namespace,
        pass: &Pass,
        chunk: ChunkId,
        traffic: &Traffic,
    ) -> MoveDecision {
        let ChunkState::Live { length, target } = namespace.chunk_state(chunk) else { return MoveDecision::Stay };
        let summary = self.replica_summary(chunk);
        let holders = &summary.good;
        let is_at_rest = holders.len() == target.into()
            && self.locations.of(chunk).len() == holders.len()
            && summary.counted().len() == holders.len()
            && summary.leaving.is_empty();
        if !is_at_rest {
            return MoveDecision::Stay;
        }
        let (mean, is_spread) = (pass.mean_fill, self.nodes.span_racks(holders.iter().copied()));
        // Slightly less than the full size, so that a difference of two chunks is evened out, but not one of a single
        // chunk.
        let weight = 0.75 * footprint(length);
        let sources = holders.iter().filter_map(|node| Some((*node, *pass.loads.get(node)?)));
        let sources = sources.filter(|(_, load)| load.fill_with(0.0) > mean);
        let pairs = sources.flat_map(|source| pass.loads.iter().map(move |(node, load)| (source, (*node, *load))));
        let useful = pairs.filter(|&((from, source), (to, destination))| {
            let (high, low) = (source.fill_with(0.0), destination.fill_with(0.0));
            let after = holders.iter().map(|node| if *node == from { to } else { *node });
            low < mean
                && (high > mean * (1.0 + TOLERANCE) || low < mean * (1.0 - TOLERANCE))
                && destination.fill_with(weight) < source.fill_with(-weight)
                && !holders.contains(&to)
                && self.nodes[to].is_up()
                && self.nodes[to].takes_replicas()
                && self.nodes[to].has_space_for(length)
                && (!is_spread || self.nodes.span_racks(after))
        });
        let ranked = useful.map(|((from, source), (to, destination))| {
            let is_possible = !traffic.is_busy(from, to) && self.balance.moves.len() < OPEN_MOVES;
            let planned = ReplicaMove { from, to, length, deadline: now + MOVE_DEADLINE };
            (is_possible, source.fill_with(0.0) - destination.fill_with(0.0), planned)
        });
        match ranked.max_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))) {
            Some((true, _, planned)) => MoveDecision::Move(planned),
            Some(_) => MoveDecision::Later,
            None => MoveDecision::Stay,
        }
    }

    /// Closes each move whose copy has ended and whose excess replica is gone or can no longer go.
    fn settle_moves(&mut self, now: Instant, namespace: &Namespace) {
        for (chunk, ReplicaMove { from, to, length, deadline }) in self.balance.moves.clone() {
            let summary = self.replica_summary(chunk);
            let is_deleting =
                self.locations.on(chunk, from).is_some_and(|replica| replica.condition == ReplicaCondition::Deleting);
            let is_going = self.nodes[from].is_up()
                && self.may_delete(namespace)
                && (is_deleting || self.is_excess(namespace.chunk_state(chunk), &summary, from));
            if now < deadline && (summary.copying.contains(&to) || is_going) {
                continue;
            }
            self.balance.moves.remove(&chunk);
            let progress = &mut self.balance.progress;
            if summary.good.contains(&to) && !summary.good.contains(&from) {
                progress.moved_replicas += 1;
                progress.moved_bytes += u64::from(length);
            } else if namespace.chunk_state(chunk) != ChunkState::Dead {
                progress.failed += 1;
            }
        }
    }
}
