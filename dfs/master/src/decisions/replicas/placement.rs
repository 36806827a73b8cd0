//! Chooses nodes for new replicas: over two racks where there are two, and in proportion to free space.

use std::time::Instant;

use chunkmill_dfs_protocol::Allocation;
use chunkmill_dfs_state::{DfsState, Namespace, NodeAddress, Refusal};

use crate::decisions::Leader;
use crate::decisions::tables::node_index::NodeIndex;
use crate::decisions::tables::nodes::NodeRegistry;

/// The most full nodes that a refusal names.
const NAMED_NODES: usize = 3;
const QUICK_DRAWS: usize = 4;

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
        let mut total = 0;
        let able = Vec::from_iter(self.able(wanted).map(|node| {
            total += self.weight(node);
            (total, node)
        }));
        let near = wanted.near.as_deref().and_then(|name| self.nodes.find(name));
        let mut near = near.filter(|near| able.iter().any(|(_, node)| node == near));
        let mut chain = Vec::new();
        while chain.len() < wanted.replicas.into() {
            let Some(next) = near.take().or_else(|| self.draw_next(&able, &chain)) else { break };
            // The node goes next to the chain's other nodes in its rack, so that the bytes enter each rack once.
            let neighbour = chain.iter().rposition(|node| self.nodes.rack(*node) == self.nodes.rack(next));
            chain.insert(neighbour.map_or(chain.len(), |position| position + 1), next);
        }
        chain.into_iter().map(|node| NodeAddress::clone(&self.nodes[node].address)).collect()
    }

    /// A node that is not in the chain. If the chain lies in one rack, the node is from another if possible.
    fn draw_next(&mut self, able: &[(u128, NodeIndex)], chain: &[NodeIndex]) -> Option<NodeIndex> {
        let only_rack = chain.first().filter(|_| !self.nodes.span_racks(chain.iter().copied()));
        let spread = only_rack.and_then(|&at| self.draw_where(able, |nodes, node| nodes.rack(node) != nodes.rack(at)));
        spread.or_else(|| self.draw_where(able, |_, node| !chain.contains(&node)))
    }

    /// As [`Self::draw`] from the nodes that suit. Each comes with the sum of the weights up to its own. Most suit, so a
    /// few draws from all usually save a look at each.
    fn draw_where(
        &mut self,
        able: &[(u128, NodeIndex)],
        suits: impl Fn(&NodeRegistry, NodeIndex) -> bool,
    ) -> Option<NodeIndex> {
        let &(total, _) = able.last()?;
        let points = (0..QUICK_DRAWS).map(|_| self.rng.u128(..total));
        let mut drawn = points.map(|point| able[able.partition_point(|(sum, _)| *sum <= point)].1);
        drawn.find(|node| suits(&self.nodes, *node)).or_else(|| {
            self.draw(&Vec::from_iter(able.iter().map(|(_, node)| *node).filter(|node| suits(&self.nodes, *node))))
        })
    }

    fn weight(&self, node: NodeIndex) -> u128 {
        u128::from(self.nodes[node].free_bytes) + 1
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
        let total: u128 = candidates.iter().map(|node| self.weight(*node)).sum();
        let mut point = self.rng.u128(..total.max(1));
        candidates.iter().copied().find(|node| point.checked_sub(self.weight(*node)).map(|rest| point = rest).is_none())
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
