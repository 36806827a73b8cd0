//! Chooses nodes for new replicas: over two racks where there are two, and in proportion to free space.

use std::time::Instant;

use chunkmill_dfs_protocol::Allocation;
use chunkmill_dfs_state::{DfsState, Namespace, NodeAddress, Refusal};

use crate::decisions::Leader;
use crate::decisions::tables::node_index::NodeIndex;

/// The most full nodes that a refusal names.
const NAMED_NODES: usize = 3;

impl Leader {
    /// A chain for one chunk, or `None` while it is worth waiting for more nodes to find this leader.
    pub fn allocate(
        &mut self,
        now: Instant,
        dfs: &DfsState,
        wanted: &Allocation,
    ) -> Option<Result<Vec<NodeAddress>, Refusal>> {
        let chain = self.place(wanted);
        let required = dfs.settings().required_copies(wanted.replicas);
        if chain.len() >= required.into() {
            (chain.len() == wanted.replicas.into() || self.nodes_had_time_to_connect(now)).then_some(Ok(chain))
        } else {
            self.has_initial_reports.then(|| Err(self.shortage(dfs.namespace(), wanted, required)))
        }
    }

    /// The best chain to be had now, however short.
    pub fn place(&mut self, wanted: &Allocation) -> Vec<NodeAddress> {
        let mut vacant: Vec<NodeIndex> = self.able(wanted).collect();
        let mut near =
            wanted.near.as_deref().and_then(|name| self.nodes.find(name)).filter(|near| vacant.contains(near));
        let mut chain = Vec::new();
        while chain.len() < wanted.replicas.into() {
            let mut candidates = vacant.clone();
            self.narrow_to_other_racks(&mut candidates, &chain);
            let Some(next) = near.take().or_else(|| self.draw(&candidates)) else { break };
            vacant.retain(|node| *node != next);
            // The node goes next to the chain's other nodes in its rack, so that the bytes enter each rack once.
            let neighbour = chain.iter().rposition(|node| self.nodes.rack(*node) == self.nodes.rack(next));
            chain.insert(neighbour.map_or(chain.len(), |position| position + 1), next);
        }
        chain.into_iter().map(|node| NodeAddress::clone(&self.nodes[node].address)).collect()
    }

    fn with_space(&self, wanted: &Allocation) -> impl Iterator<Item = NodeIndex> {
        let with_space = self.nodes.up().filter(|(_, node)| node.takes_replicas() && node.has_space_for(wanted.length));
        with_space.filter(|(_, node)| !wanted.full.contains(&node.address.name)).map(|(index, _)| index)
    }

    fn able(&self, wanted: &Allocation) -> impl Iterator<Item = NodeIndex> {
        self.with_space(wanted).filter(|node| !wanted.avoid.contains(&self.nodes[*node].address.name))
    }

    /// If `holders` share one rack and some candidates lie outside it, keeps only those and returns true.
    pub(crate) fn narrow_to_other_racks(&self, candidates: &mut Vec<NodeIndex>, holders: &[NodeIndex]) -> bool {
        let Some(&holder) = holders.first() else { return false };
        let elsewhere = |node: &NodeIndex| self.nodes.rack(*node) != self.nodes.rack(holder);
        let narrows = !holders.iter().any(elsewhere) && candidates.iter().any(elsewhere);
        if narrows {
            candidates.retain(elsewhere);
        }
        narrows
    }

    /// Picks at random, weighted by free space, so that disks of any size fill up together.
    pub(crate) fn draw(&mut self, candidates: &[NodeIndex]) -> Option<NodeIndex> {
        let weight = |node: &NodeIndex| u128::from(self.nodes[*node].free_bytes) + 1;
        let mut point = self.rng.u128(..candidates.iter().map(weight).sum::<u128>().max(1));
        candidates.iter().copied().find(|node| point.checked_sub(weight(node)).map(|rest| point = rest).is_none())
    }

    fn shortage(&self, namespace: &Namespace, wanted: &Allocation, required: u8) -> Refusal {
        let known = self.nodes.iter().filter(|(_, node)| node.stays()).count() as u32;
        let up = self.nodes.up().filter(|(_, node)| node.takes_replicas()).count() as u32;
        let not_full = self.with_space(wanted).count() as u32;
        if up < required.into() {
            Refusal::TooFewNodes { up, known, required }
        } else if not_full < required.into() {
            let with_space = Vec::from_iter(self.with_space(wanted));
            let full = self.nodes.up().filter(|(index, node)| node.takes_replicas() && !with_space.contains(index));
            let full = full.take(NAMED_NODES).map(|(_, node)| node.name_with_disks()).collect();
            Refusal::DisksFull { full, with_room: not_full, up, required, trash_bytes: namespace.space().trash.bytes }
        } else {
            Refusal::TooFewReachable { reachable: self.able(wanted).count() as u32, known, required }
        }
    }
}
