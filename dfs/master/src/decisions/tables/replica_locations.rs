//! Which nodes hold which chunks, in 32 bytes for a chunk of up to three replicas.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use chunkmill_dfs_state::ChunkId;
use chunkmill_state::PagedMap;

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

#[derive(Clone)]
enum Replicas {
    Few(u8, [Replica; 3]),
    #[expect(clippy::box_collection, reason = "a thin pointer keeps the common case small")]
    Many(Box<Vec<Replica>>),
}

impl Replicas {
    fn new(mut replicas: impl Iterator<Item = Replica>) -> Self {
        let mut few = [Replica::default(); 3];
        let count = few.iter_mut().zip(&mut replicas).map(|(place, replica)| *place = replica).count();
        match (count == few.len()).then(|| replicas.next()).flatten() {
            None => Self::Few(count as u8, few),
            Some(fourth) => Self::Many(Box::new(few.into_iter().chain([fourth]).chain(replicas).collect())),
        }
    }

    fn as_slice(&self) -> &[Replica] {
        match self {
            Self::Few(count, few) => &few[..usize::from(*count)],
            Self::Many(many) => many,
        }
    }
}

fn others(replicas: &[Replica], node: NodeIndex) -> impl Iterator<Item = Replica> {
    replicas.iter().copied().filter(move |replica| replica.node != node)
}

#[derive(Default)]
pub(crate) struct Locations {
    reported: PagedMap<ChunkId, Replicas>,
    /// How many records each node has.
    counts: BTreeMap<NodeIndex, u64>,
    /// Replicas that a writer says were acknowledged. They are read from and delay re-replication, but never justify a
    /// deletion.
    claimed: BTreeSet<(ChunkId, NodeIndex)>,
    claim_deadlines: VecDeque<(Instant, ChunkId, NodeIndex)>,
}

impl Locations {
    pub fn of(&self, chunk: ChunkId) -> &[Replica] {
        self.reported.get(&chunk).map_or(&[], Replicas::as_slice)
    }

    pub fn warm<'a>(&self, chunks: impl Iterator<Item = &'a ChunkId> + Clone) {
        self.reported.warm(chunks);
    }

    pub fn on(&self, chunk: ChunkId, node: NodeIndex) -> Option<Replica> {
        self.of(chunk).iter().copied().find(|replica| replica.node == node)
    }

    pub fn count_on(&self, node: NodeIndex) -> u64 {
        self.counts.get(&node).copied().unwrap_or(0)
    }

    pub fn after(&self, cursor: Option<&ChunkId>) -> impl Iterator<Item = (ChunkId, &[Replica])> + use<'_> {
        self.reported.iter_after(cursor).map(|(chunk, replicas)| (*chunk, replicas.as_slice()))
    }

    pub fn chunks_from(&self, first: ChunkId) -> impl Iterator<Item = ChunkId> {
        self.reported.iter_from(&first).map(|(chunk, _)| *chunk)
    }

    pub fn record(&mut self, chunk: ChunkId, replica: Replica) {
        self.claimed.remove(&(chunk, replica.node));
        self.reported.update(chunk, |before| {
            let before = before.map_or(&[][..], Replicas::as_slice);
            let after = Replicas::new(others(before, replica.node).chain([replica]));
            *self.counts.entry(replica.node).or_default() += (after.as_slice().len() - before.len()) as u64;
            after
        });
    }

    pub fn forget(&mut self, chunk: ChunkId, node: NodeIndex) {
        self.claimed.remove(&(chunk, node));
        let Some(replicas) = self.reported.get_mut(&chunk) else { return };
        let before = replicas.as_slice().len();
        *replicas = Replicas::new(others(replicas.as_slice(), node));
        *self.counts.entry(node).or_default() -= (before - replicas.as_slice().len()) as u64;
        if replicas.as_slice().is_empty() {
            self.reported.remove(&chunk);
        }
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
