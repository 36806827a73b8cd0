//! Re-replication: has under-replicated chunks copied again. The chunks with the fewest replicas go first, and only a
//! few copies at a time run to or from any node.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use chunkmill_dfs_protocol::NodeCommand;
use chunkmill_dfs_state::{ChunkId, ChunkState, Namespace, NodeAddress};
use chunkmill_state::PagedMap;

use crate::decisions::Leader;
use crate::decisions::tables::node_index::NodeIndex;
use crate::decisions::tables::nodes::PendingCopy;
use crate::decisions::tables::replica_locations::ReplicaCondition;

/// A node takes no further copy while this many or this much is under way.
const COPIES_PER_NODE: usize = 16;
const COPY_BYTES_PER_NODE: u64 = 128 << 20;
/// A node may send this many times as much as it may receive. With equal limits, a node that can receive again would
/// seldom find a chunk whose holders can send.
const SEND_FACTOR: usize = 2;
const COPY_DEADLINE: Duration = Duration::from_secs(120);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
const PLANNED_PER_STEP: usize = 1024;

/// Why a chunk needs another replica, most urgent first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RepairReason {
    /// No good replica is live. Damaged ones may still add up to a whole.
    Missing,
    /// It has only this many readable replicas.
    UnderReplicated(u8),
    OneRack,
    /// It has enough replicas only if those on draining nodes are counted.
    Leaving,
}

/// The chunks that need another replica, and the copies that are under way for them.
#[derive(Default)]
pub(crate) struct Repairs {
    needed: PagedMap<ChunkId, RepairReason>,
    pub missing: u64,
    pub under_replicated: u64,
    /// The chunks in `needed` that have not been considered for a copy since they were last checked.
    queue: BTreeSet<(RepairReason, ChunkId)>,
    under_way: BTreeSet<(ChunkId, NodeIndex)>,
    /// For a chunk whose copy failed: the pause, and when it ends.
    backoff: BTreeMap<ChunkId, (Duration, Instant)>,
}

#[derive(Clone, Copy, Default)]
struct CopyLoad {
    copies: usize,
    bytes: u64,
}

impl CopyLoad {
    fn add(&mut self, length: u32) {
        self.copies += 1;
        self.bytes += u64::from(length);
    }

    fn reaches(self, limits: usize) -> bool {
        self.copies >= limits * COPIES_PER_NODE || self.bytes >= limits as u64 * COPY_BYTES_PER_NODE
    }
}

/// The copies under way, by the node that takes them and by the node first asked for them.
pub(crate) struct Traffic {
    incoming: Vec<CopyLoad>,
    outgoing: Vec<CopyLoad>,
}

impl Traffic {
    pub fn is_busy(&self, source: NodeIndex, destination: NodeIndex) -> bool {
        self.outgoing[usize::from(source)].reaches(1) || !self.can_receive(destination)
    }

    fn can_receive(&self, node: NodeIndex) -> bool {
        !self.incoming[usize::from(node)].reaches(1)
    }

    fn can_send(&self, node: NodeIndex) -> bool {
        !self.outgoing[usize::from(node)].reaches(SEND_FACTOR)
    }

    fn add(&mut self, destination: NodeIndex, copy: &PendingCopy) {
        self.incoming[usize::from(destination)].add(copy.length);
        self.outgoing[usize::from(copy.sources[0])].add(copy.length);
    }
}

impl PendingCopy {
    pub fn new(now: Instant, length: u32, sources: Vec<NodeIndex>) -> Self {
        Self { length, sources, deadline: now + COPY_DEADLINE, sent: false }
    }
}

enum CopyDecision {
    Copy(NodeIndex, PendingCopy),
    /// The nodes that could help are busy.
    Later,
    Nothing,
}

impl Repairs {
    pub fn set_reason(&mut self, chunk: ChunkId, reason: Option<RepairReason>) {
        let before = self.needed.get(&chunk).copied();
        if let Some(before) = before {
            self.queue.remove(&(before, chunk));
            self.missing -= u64::from(before == RepairReason::Missing);
            self.under_replicated -= u64::from(matches!(before, RepairReason::UnderReplicated(_)));
        }
        if let Some(reason) = reason {
            self.needed.insert(chunk, reason);
            self.queue.insert((reason, chunk));
            self.missing += u64::from(reason == RepairReason::Missing);
            self.under_replicated += u64::from(matches!(reason, RepairReason::UnderReplicated(_)));
        } else if before.is_some() {
            self.needed.remove(&chunk);
            self.backoff.remove(&chunk);
        }
    }

    pub fn needed_after(&self, cursor: Option<ChunkId>) -> impl Iterator<Item = ChunkId> {
        self.needed.iter_after(cursor.as_ref()).map(|(chunk, _)| *chunk)
    }

    /// The chunks whose last copy failed, and whose pause has ended.
    pub fn backoff_expired(&self, now: Instant) -> impl Iterator<Item = ChunkId> {
        self.backoff.iter().filter(move |(_, (_, until))| now >= *until).map(|(chunk, _)| *chunk)
    }

    pub fn destinations(&self, chunk: ChunkId) -> impl Iterator<Item = NodeIndex> {
        let copies = self.under_way.range((chunk, NodeIndex::default())..);
        copies.take_while(move |(other, _)| *other == chunk).map(|(_, node)| *node)
    }

    pub fn is_backlogged(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn copies_under_way(&self) -> u64 {
        self.under_way.len() as u64
    }

    /// Whether the chunk's last copy failed.
    pub fn has_failed(&self, chunk: ChunkId) -> bool {
        self.backoff.contains_key(&chunk)
    }

    pub fn forget_copies_to(&mut self, node: NodeIndex) {
        self.under_way.retain(|(_, destination)| *destination != node);
    }
}

impl Leader {
    /// Returns whether more of the queue can be worked through at once.
    pub(crate) fn plan_repairs(&mut self, now: Instant, namespace: &Namespace) -> bool {
        if self.repairs.queue.is_empty() || self.releases.may_be_mixed() {
            return false;
        }
        let mut traffic = self.traffic();
        let mut idle = Vec::from_iter(self.writable_nodes().filter(|node| traffic.can_receive(*node)));
        let mut postponed = Vec::new();
        for _ in 0..PLANNED_PER_STEP {
            let Some(entry @ (_, chunk)) = self.repairs.queue.pop_first() else { break };
            match self.plan_copy(now, namespace, chunk, &traffic, &idle) {
                CopyDecision::Copy(destination, copy) => {
                    self.start_copy(chunk, destination, copy, &mut traffic);
                    idle.retain(|node| traffic.can_receive(*node));
                }
                CopyDecision::Later => postponed.push(entry),
                CopyDecision::Nothing => {}
            }
            // Each postponed chunk is tried again on every step, so look only a little way past them.
            if postponed.len() > COPIES_PER_NODE * idle.len() {
                break;
            }
        }
        let more = postponed.is_empty() && !self.repairs.queue.is_empty();
        self.repairs.queue.extend(postponed);
        more
    }

    pub(crate) fn writable_nodes(&self) -> impl Iterator<Item = NodeIndex> {
        self.nodes.up().filter(|(_, node)| node.reported && node.takes_replicas()).map(|(index, _)| index)
    }

    pub(crate) fn traffic(&self) -> Traffic {
        let none = Vec::from_iter(self.nodes.indices().map(|_| CopyLoad::default()));
        let mut traffic = Traffic { incoming: none.clone(), outgoing: none };
        for (index, node) in self.nodes.iter() {
            node.copies.values().for_each(|copy| traffic.add(index, copy));
        }
        traffic
    }

    pub(crate) fn start_copy(
        &mut self,
        chunk: ChunkId,
        destination: NodeIndex,
        copy: PendingCopy,
        traffic: &mut Traffic,
    ) {
        traffic.add(destination, &copy);
        self.nodes[destination].copies.insert(chunk, copy);
        self.repairs.under_way.insert((chunk, destination));
    }

    /// `idle` are the writable nodes that can begin a copy now.
    fn plan_copy(
        &mut self,
        now: Instant,
        namespace: &Namespace,
        chunk: ChunkId,
        traffic: &Traffic,
        idle: &[NodeIndex],
    ) -> CopyDecision {
        let ChunkState::Live { length, target } = namespace.chunk_state(chunk) else { return CopyDecision::Nothing };
        let summary = self.replica_summary(chunk);
        let counted = summary.counted();
        let is_short = counted.len() < target.into();
        let mut sources: Vec<NodeIndex> = summary.readable().collect();
        // One attempt at a time is enough to learn whether damaged replicas add up to a whole.
        let is_unrecoverable = sources.is_empty() && (summary.quarantined.len() < 2 || !summary.copying.is_empty());
        let paused = self.repairs.backoff.get(&chunk).is_some_and(|(_, until)| now < *until);
        if is_unrecoverable || paused || !(is_short || self.lacks_spread(&counted, target)) {
            return CopyDecision::Nothing;
        }
        self.rng.shuffle(&mut sources);
        sources.sort_by_key(|node| (!traffic.can_send(*node), traffic.outgoing[usize::from(*node)].copies));
        sources.extend(&summary.quarantined);

        let holders = self.locations.of(chunk);
        let is_vacant = |index| {
            !counted.contains(&index)
                && holders
                    .iter()
                    .all(|replica| replica.node != index || replica.condition == ReplicaCondition::Quarantined)
        };
        let is_able = |node: &NodeIndex| self.nodes[*node].has_space_for(length) && is_vacant(*node);
        let only_rack = counted.first().filter(|_| !self.nodes.span_racks(counted.iter().copied()));
        let spreads = |node: &NodeIndex| only_rack.is_some_and(|at| self.nodes.rack(*at) != self.nodes.rack(*node));
        let can_spread = only_rack.is_some() && self.writable_nodes().filter(spreads).any(|node| is_able(&node));
        if !(can_spread || (is_short && self.writable_nodes().any(|node| is_able(&node)))) {
            return CopyDecision::Nothing;
        }
        let candidates =
            Vec::from_iter(idle.iter().copied().filter(|node| !can_spread || spreads(node)).filter(is_able));
        match self.draw(&candidates).filter(|_| traffic.can_send(sources[0])) {
            Some(destination) => CopyDecision::Copy(destination, PendingCopy::new(now, length, sources)),
            None => CopyDecision::Later,
        }
    }

    pub(crate) fn copy_commands(&mut self, index: NodeIndex) -> Vec<NodeCommand> {
        let mut copies = std::mem::take(&mut self.nodes[index].copies);
        let commands = copies.iter_mut().filter(|(_, copy)| !copy.sent).map(|(chunk, copy)| {
            copy.sent = true;
            let sources = copy.sources.iter().map(|source| NodeAddress::clone(&self.nodes[*source].address)).collect();
            NodeCommand::Copy { chunk: *chunk, length: copy.length, sources }
        });
        let commands = commands.collect();
        self.nodes[index].copies = copies;
        commands
    }

    /// Ends the copies that a node no longer lists as running, or that have timed out, and returns their chunks.
    pub(crate) fn end_copies(&mut self, now: Instant, index: NodeIndex, still_copying: &[ChunkId]) -> Vec<ChunkId> {
        let is_over = |chunk: &ChunkId, copy: &mut PendingCopy| {
            now >= copy.deadline || (copy.sent && !still_copying.contains(chunk))
        };
        let ended: Vec<ChunkId> = self.nodes[index].copies.extract_if(.., is_over).map(|(chunk, _)| chunk).collect();
        for &chunk in &ended {
            self.repairs.under_way.remove(&(chunk, index));
            let made =
                self.locations.on(chunk, index).is_some_and(|replica| replica.condition == ReplicaCondition::Good);
            if made {
                self.repairs.backoff.remove(&chunk);
            } else if self.repairs.needed.get(&chunk).is_some() {
                let pause =
                    self.repairs.backoff.get(&chunk).map_or(FIRST_BACKOFF, |(pause, _)| MAX_BACKOFF.min(*pause * 2));
                self.repairs.backoff.insert(chunk, (pause, now + pause));
            }
        }
        ended
    }
}
