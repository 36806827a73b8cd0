//! Making sure of one replica before others of a live chunk are deleted, since a replica that is listed as good may
//! have rotted unnoticed.

use std::collections::BTreeSet;

use chunkmill_dfs_protocol::{Heartbeat, Order};
use chunkmill_dfs_state::{ChunkId, Fate, Namespace};

use super::Leader;
use super::nodes::NodeIndex;
use super::verdict::Census;

/// A node re-reads one replica at a time, and a reader's complaint must not wait behind thousands.
const CHECKS_PER_NODE: usize = 32;

/// The replicas that one node is to re-read, so that their chunks can be trimmed.
#[derive(Default)]
pub(super) struct Checks {
    wanted: BTreeSet<ChunkId>,
    /// These go before any that are wanted later, so that checks which fail again and again hold up no others.
    due: BTreeSet<ChunkId>,
    ordered: BTreeSet<ChunkId>,
}

impl Checks {
    fn covers(&self, chunk: ChunkId) -> bool {
        [&self.wanted, &self.due, &self.ordered].iter().any(|chunks| chunks.contains(&chunk))
    }

    pub fn give_orders(&mut self) -> Vec<Order> {
        if self.due.is_empty() {
            std::mem::swap(&mut self.due, &mut self.wanted);
        }
        let room = CHECKS_PER_NODE - self.ordered.len();
        let chunks: Vec<ChunkId> = std::iter::from_fn(|| self.due.pop_first()).take(room).collect();
        self.ordered.extend(&chunks);
        chunks.into_iter().map(|chunk| Order::Verify { chunk }).collect()
    }
}

impl Leader {
    /// The node whose replica has been re-read since the chunk came to have a surplus. That replica stays.
    pub(super) fn proven_holder(&self, chunk: ChunkId, census: &Census) -> Option<NodeIndex> {
        self.proven.get(&chunk).copied().filter(|node| census.staying().any(|other| other == *node))
    }

    /// Has one good replica re-read, but not that on `except`.
    pub(super) fn seek_proof(&mut self, chunk: ChunkId, census: &Census, except: Option<NodeIndex>) {
        let keepers: Vec<NodeIndex> = census.staying().filter(|node| Some(*node) != except).collect();
        if !census.good.iter().any(|node| self.nodes[*node].checks.covers(chunk))
            && let Some(node) = self.rng.choice(keepers)
        {
            self.nodes[node].checks.wanted.insert(chunk);
        }
    }

    /// Closes the checks that a node is no longer at, and returns their chunks. One that failed, or whose order or
    /// outcome was lost, proves nothing, and another node is asked.
    pub(super) fn end_checks(
        &mut self,
        namespace: &Namespace,
        index: NodeIndex,
        heartbeat: &Heartbeat,
    ) -> Vec<ChunkId> {
        let ordered = &mut self.nodes[index].checks.ordered;
        let ended: Vec<ChunkId> = ordered.extract_if(.., |chunk| !heartbeat.verifying.contains(chunk)).collect();
        for &chunk in &ended {
            if heartbeat.verified.contains(&chunk) {
                self.proven.insert(chunk, index);
            } else if let Fate::Live { target, .. } = namespace.fate(chunk)
                && let census = self.census(chunk)
                && census.good.len() + census.quarantined.len() > target.into()
            {
                self.seek_proof(chunk, &census, Some(index));
            }
        }
        ended
    }
}
