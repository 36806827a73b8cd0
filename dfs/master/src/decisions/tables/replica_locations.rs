//! Which nodes hold which chunks, in 32 bytes for a chunk of up to three replicas.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::time::{Duration, Instant};

use chunkmill_dfs_state::ChunkId;

use super::chunk_map::ChunkMap;
use super::node_index::NodeIndex;

/// How long a replica counts on its writer's claim alone, until its node reports it.
const CLAIM_LIFETIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ReplicaCondition {
    #[default]
    Good,
    Quarantined,
    /// Its node has been told to delete it.
    Deleting,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Replica {
    pub node: NodeIndex,
    pub epoch: u8,
    pub condition: ReplicaCondition,
}

enum Replicas {
    Few(u8, [Replica; 3]),
    #[expect(clippy::box_collection, reason = "a thin pointer keeps the common case small")]
    Many(Box<Vec<Replica>>),
}

impl Default for Replicas {
    fn default() -> Self {
        Self::Few(0, Default::default())
    }
}

impl Replicas {
    fn push(&mut self, replica: Replica) {
        match self {
            Self::Few(count @ ..3, few) => {
                few[usize::from(*count)] = replica;
                *count += 1;
            }
            Self::Few(_, few) => *self = Self::Many(Box::new([&few[..], &[replica]].concat())),
            Self::Many(many) => many.push(replica),
        }
    }

    /// Returns whether the node had one.
    fn remove(&mut self, node: NodeIndex) -> bool {
        let had_one = self.as_slice().iter().any(|replica| replica.node == node);
        if had_one {
            let before = std::mem::take(self);
            before.as_slice().iter().filter(|replica| replica.node != node).for_each(|replica| self.push(*replica));
        }
        had_one
    }

    fn as_slice(&self) -> &[Replica] {
        match self {
            Self::Few(count, few) => &few[..usize::from(*count)],
            Self::Many(many) => many,
        }
    }
}

#[derive(Default)]
pub(crate) struct Locations {
    reported: ChunkMap<Replicas>,
    /// How many records each node has.
    counts: BTreeMap<NodeIndex, u64>,
    /// Replicas that a writer says were acknowledged. They are read from and delay re-replication, but never justify a
    /// deletion.
    claimed: BTreeSet<(ChunkId, NodeIndex)>,
    claim_deadlines: VecDeque<(Instant, ChunkId, NodeIndex)>,
}

impl Locations {
    pub fn of(&self, chunk: ChunkId) -> &[Replica] {
        self.reported.get(chunk).map_or(&[], Replicas::as_slice)
    }

    pub fn on(&self, chunk: ChunkId, node: NodeIndex) -> Option<Replica> {
        self.of(chunk).iter().copied().find(|replica| replica.node == node)
    }

    pub fn count_on(&self, node: NodeIndex) -> u64 {
        self.counts.get(&node).copied().unwrap_or(0)
    }

    pub fn after(&self, cursor: Option<&ChunkId>) -> impl Iterator<Item = (ChunkId, &[Replica])> + use<'_> {
        self.reported
            .iter_from(cursor.copied().map_or(Bound::Unbounded, Bound::Excluded))
            .map(|(chunk, replicas)| (*chunk, replicas.as_slice()))
    }

    pub fn chunks_from(&self, first: ChunkId) -> impl Iterator<Item = ChunkId> {
        self.reported.iter_from(Bound::Included(first)).map(|(chunk, _)| *chunk)
    }

    pub fn record(&mut self, chunk: ChunkId, replica: Replica) {
        self.record_each(replica.node, replica.epoch, &[(chunk, replica.condition)]);
    }

    /// Records replicas on one node. It is fastest if their ids ascend.
    pub fn record_each(&mut self, node: NodeIndex, epoch: u8, replicas: &[(ChunkId, ReplicaCondition)]) {
        if !self.claimed.is_empty() {
            for (chunk, _) in replicas {
                self.claimed.remove(&(*chunk, node));
            }
        }
        let count = self.counts.entry(node).or_default();
        self.reported.update_each(replicas, |known, &condition| {
            *count += u64::from(!known.remove(node));
            known.push(Replica { node, epoch, condition });
        });
    }

    pub fn forget(&mut self, chunk: ChunkId, node: NodeIndex) {
        self.claimed.remove(&(chunk, node));
        self.reported.retain_one(chunk, |known| {
            *self.counts.entry(node).or_default() -= u64::from(known.remove(node));
            !known.as_slice().is_empty()
        });
    }

    pub fn claim(&mut self, now: Instant, chunk: ChunkId, node: NodeIndex) {
        if self.on(chunk, node).is_none() && self.claimed.insert((chunk, node)) {
            self.claim_deadlines.push_back((now + CLAIM_LIFETIME, chunk, node));
        }
    }

    pub fn claimants(&self, chunk: ChunkId) -> impl Iterator<Item = NodeIndex> {
        let claims = self.claimed.range((chunk, NodeIndex::default())..);
        claims.take_while(move |(other, _)| *other == chunk).map(|(_, node)| *node)
    }

    pub fn claimed_on(&self, node: NodeIndex) -> impl Iterator<Item = ChunkId> {
        self.claimed.iter().filter(move |(_, claimant)| *claimant == node).map(|(chunk, _)| *chunk)
    }

    /// Drops the claims that no node confirmed in time, and returns their chunks.
    pub fn expire_claims(&mut self, now: Instant) -> Vec<ChunkId> {
        let due = std::iter::from_fn(|| self.claim_deadlines.pop_front_if(|(deadline, ..)| *deadline <= now));
        due.filter(|&(_, chunk, node)| self.claimed.remove(&(chunk, node))).map(|(_, chunk, _)| chunk).collect()
    }
}
