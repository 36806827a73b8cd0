//! Judging one chunk: whether it needs another copy, and which of its replicas can go.

use chunkmill_dfs_state::{ChunkId, Fate, Namespace};
use chunkmill_state::WARMED_KEYS;

use super::Leader;
use super::locations::Condition;
use super::nodes::{NodeIndex, Standing};
use super::repair::Trouble;

/// The nodes that have a chunk, or will.
#[derive(Default)]
pub(super) struct Census {
    /// Live nodes that have told this leader of a good replica. Only these justify a deletion.
    pub good: Vec<NodeIndex>,
    pub quarantined: Vec<NodeIndex>,
    /// Live nodes that a writer vouches for.
    pub claimed: Vec<NodeIndex>,
    /// Nodes that had a good replica and may yet return with it.
    pub awaited: Vec<NodeIndex>,
    pub copying: Vec<NodeIndex>,
    /// Those of the above that are being drained. They are read from, and count for nothing.
    pub leaving: Vec<NodeIndex>,
}

impl Census {
    pub fn readable(&self) -> impl Iterator<Item = NodeIndex> {
        self.good.iter().chain(&self.claimed).copied()
    }

    /// The nodes with a good replica that are not being drained.
    pub fn staying(&self) -> impl Iterator<Item = NodeIndex> {
        self.good.iter().copied().filter(|node| !self.leaving.contains(node))
    }

    /// The nodes that count towards the target. A chunk down to one copy does not wait for absent nodes.
    pub fn counted(&self) -> Vec<NodeIndex> {
        let mut counted: Vec<NodeIndex> = self.readable().chain(self.copying.iter().copied()).collect();
        if counted.len() > 1 {
            counted.extend(&self.awaited);
        }
        counted.retain(|node| !self.leaving.contains(node));
        counted
    }
}

impl Leader {
    pub(super) fn census(&self, chunk: ChunkId) -> Census {
        let mut census = Census::default();
        for &replica in self.locations.of(chunk) {
            match (self.nodes.standing(replica), replica.condition) {
                (Standing::Present, Condition::Good) => census.good.push(replica.node),
                (Standing::Present, Condition::Quarantined) => census.quarantined.push(replica.node),
                (Standing::Awaited, Condition::Good) => census.awaited.push(replica.node),
                _ => {}
            }
        }
        census.claimed.extend(self.locations.claimants(chunk).filter(|&node| self.nodes[node].is_up()));
        census.copying.extend(self.repairs.destinations(chunk).filter(|node| !census.good.contains(node)));
        let all = census.readable().chain(census.awaited.iter().chain(&census.copying).copied());
        census.leaving = all.filter(|&node| !self.nodes[node].stays()).collect();
        census
    }

    /// Whether these nodes share one rack while the cluster offers two.
    pub(super) fn lacks_spread(&self, holders: &[NodeIndex], target: u8) -> bool {
        target > 1 && self.review.several_racks && !self.nodes.span_racks(holders.iter().copied())
    }

    pub(super) fn examine_all(&mut self, namespace: &Namespace, chunks: &[ChunkId]) {
        if !self.informed {
            return;
        }
        for chunks in chunks.chunks(WARMED_KEYS) {
            self.locations.warm(chunks.iter());
            namespace.chunks().warm(chunks);
            chunks.iter().for_each(|chunk| self.examine(namespace, *chunk));
        }
    }

    /// Queues whatever a chunk needs. Called whenever anything about it may have changed.
    pub(super) fn examine(&mut self, namespace: &Namespace, chunk: ChunkId) {
        if !self.informed {
            return;
        }
        while let Some(stale) =
            self.locations.of(chunk).iter().find(|replica| self.nodes.standing(**replica) == Standing::Stale)
        {
            self.locations.forget(chunk, stale.node);
        }
        let (fate, census) = (namespace.fate(chunk), self.census(chunk));
        let stays = |node: &NodeIndex| !census.leaving.contains(node);
        // A copy under way does not end the trouble, since its node may die and leave no trace of it.
        let made = || Vec::from_iter(census.readable().chain(census.awaited.iter().copied()).filter(stays));
        let trouble = match (fate, census.readable().count()) {
            (Fate::Live { .. }, 0) => Some(Trouble::Missing),
            (Fate::Live { target, .. }, copies) if copies < target.into() => Some(Trouble::Short(copies as u8)),
            (Fate::Live { target, .. }, _) if self.lacks_spread(&made(), target) => Some(Trouble::OneRack),
            (Fate::Live { target, .. }, _) if census.readable().filter(stays).count() < target.into() => {
                Some(Trouble::Leaving)
            }
            _ => None,
        };
        self.repairs.set_trouble(chunk, trouble);
        let proven = self.proven_holder(chunk, &census);
        self.proven.remove(&chunk);
        if !self.may_delete(namespace) {
            // Safe mode may begin and end between two ticks, and what it spared must still be looked at again.
            self.review.deleting = false;
            return;
        }
        let spare = |node: &NodeIndex| self.is_spare(fate, &census, *node);
        let mut deletable: Vec<NodeIndex> = census.quarantined.iter().copied().filter(spare).collect();
        let good = census.good.iter().copied().filter(spare);
        if let Fate::Live { .. } = fate {
            // One at a time, since each trim changes which others are spare. Failing a reason, the fullest node's goes.
            let moved_from = self.balance.source_of(chunk);
            let claim_to_stay =
                |node: &NodeIndex| (stays(node), moved_from != Some(*node), self.nodes[*node].free_bytes);
            let surplus = good.filter(|node| Some(*node) != proven).min_by_key(claim_to_stay);
            deletable.extend(surplus);
            match proven {
                _ if deletable.is_empty() => {}
                Some(holder) => drop(self.proven.insert(chunk, holder)),
                None => return self.seek_proof(chunk, &census, surplus),
            }
        } else {
            deletable.extend(good);
        }
        for node in deletable {
            self.nodes[node].deletable.insert(chunk);
        }
    }

    pub(super) fn is_deletable(&self, namespace: &Namespace, chunk: ChunkId, node: NodeIndex) -> bool {
        let (fate, census) = (namespace.fate(chunk), self.census(chunk));
        let is_safe = fate == Fate::Dead || self.proven_holder(chunk, &census).is_some_and(|holder| holder != node);
        self.may_delete(namespace) && is_safe && self.is_spare(fate, &census, node)
    }

    pub(super) fn is_spare(&self, fate: Fate, census: &Census, node: NodeIndex) -> bool {
        let quarantined = census.quarantined.contains(&node);
        if !(quarantined || census.good.contains(&node)) || census.copying.contains(&node) {
            return false;
        }
        match fate {
            Fate::Dead => true,
            Fate::Writing | Fate::Foreign => false,
            Fate::Live { target, .. } => {
                let others = || census.staying().filter(|other| *other != node);
                let needs_spread = if census.leaving.contains(&node) {
                    self.review.several_racks
                } else {
                    self.nodes.span_racks(census.staying())
                };
                let keeps_spread = self.nodes.span_racks(others()) || !needs_spread;
                others().count() >= target.into() && (quarantined || target == 1 || keeps_spread)
            }
        }
    }
}
