//! Answers clients' questions about replicas and nodes, and records where writers say that their chunks are.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chunkmill_dfs_protocol::KeptPage;
use chunkmill_dfs_protocol::status::{ChunkLocation, Health, KeptChunk, NodeStatus};
use chunkmill_dfs_state::{ChunkId, ChunkState, Commit, DfsState, NodeAddress, Refusal};

use super::Leader;
use super::tables::node_index::NodeIndex;

/// A running node that is not overloaded finds a new leader within this time.
const DISCOVERY_TIME: Duration = Duration::from_secs(1);
const KEPT_PER_PAGE: usize = 8192;

impl Leader {
    /// Whether the leader knows of all replicas, so that a chunk with no known location really has none.
    pub fn locations_complete(&self) -> bool {
        self.has_initial_reports && self.nodes.up().all(|(_, node)| node.reported)
    }

    /// Whether the nodes that this leader has not heard from are probably not running.
    pub(crate) fn nodes_had_time_to_connect(&self, now: Instant) -> bool {
        self.has_initial_reports || now >= self.started + DISCOVERY_TIME
    }

    /// `None` while no node is up and some may yet find this leader.
    pub fn has_live_node(&self) -> Option<bool> {
        let has_one = self.nodes.up().next().is_some();
        (has_one || self.has_initial_reports).then_some(has_one)
    }

    /// The live nodes with a good replica.
    pub fn holders(&self, chunk: ChunkId) -> Vec<Arc<NodeAddress>> {
        self.replica_summary(chunk).readable().map(|node| self.nodes[node].address.clone()).collect()
    }

    /// `None` while a live chunk has no location and reports are still to come.
    pub fn locate(&self, dfs: &DfsState, chunk: ChunkId) -> Option<ChunkLocation> {
        let ChunkState::Live { target, .. } = dfs.namespace().chunk_state(chunk) else {
            return Some(ChunkLocation::default());
        };
        let address = |node: NodeIndex| NodeAddress::clone(&self.nodes[node].address);
        let summary = self.replica_summary(chunk);
        let mut location = ChunkLocation::default();
        location.nodes = summary.readable().map(address).collect();
        location.quarantined = summary.quarantined.iter().copied().map(address).collect();
        location.target = target;
        (!location.nodes.is_empty() || self.locations_complete()).then_some(location)
    }

    /// Records where a writer says that its chunks are, until the nodes report them.
    pub fn note_written(&mut self, now: Instant, commit: &Commit) {
        for written in &commit.chunks {
            let Some(chunk) = commit.write.chunk(written.number) else { continue };
            self.note_written_chunk(now, chunk, &written.nodes);
        }
    }

    pub fn note_written_chunk(&mut self, now: Instant, chunk: ChunkId, nodes: &[String]) {
        for node in nodes.iter().filter_map(|name| self.nodes.find(name)) {
            self.locations.claim(now, chunk, node);
        }
    }

    /// Checks that the early chunks of a long write, for which the commit names no nodes, still have enough replicas.
    /// Returns `None` while reports that may show them are still to come.
    pub(crate) fn check_copies(&self, dfs: &DfsState, commit: &Commit) -> Option<Result<(), Refusal>> {
        let required = dfs.settings().required_copies(dfs.namespace().copies_for(&commit.target));
        let is_short = |chunk: ChunkId| {
            let summary = self.replica_summary(chunk);
            let copies = summary.readable().count();
            // If the write is closed, this is a retry, and the log has its answer.
            dfs.namespace().chunk_state(chunk) == ChunkState::Writing
                && (copies == 0 || copies + summary.awaited.len() < required.into())
        };
        let older = commit.chunks.iter().filter(|written| written.nodes.is_empty());
        if older.filter_map(|written| commit.write.chunk(written.number)).any(is_short) {
            self.locations_complete().then(|| Err(Refusal::CopiesLost(commit.target.place.clone())))
        } else {
            Some(Ok(()))
        }
    }

    /// By name, with `node-9` before `node-10`.
    pub fn nodes(&self) -> Vec<NodeStatus> {
        let mut nodes: Vec<NodeStatus> =
            self.nodes.iter().map(|(index, node)| node.status(self.departure_of(index))).collect();
        nodes.sort_by(|a, b| (a.node.name.len(), &a.node.name).cmp(&(b.node.name.len(), &b.node.name)));
        nodes
    }

    pub fn health(&self, dfs: &DfsState) -> Health {
        let mut health = Health::default();
        health.chunks = dfs.namespace().chunks().len() as u64;
        health.under_replicated = self.repairs.under_replicated;
        health.missing = self.repairs.missing;
        health.complete = self.locations_complete() && !self.rescan.is_scanning();
        health.safe_mode = dfs.namespace().in_safe_mode();
        health
    }

    /// The chunks that leaving safe mode would delete.
    pub fn kept(&self, dfs: &DfsState, after: Option<ChunkId>) -> KeptPage {
        let mut page = KeptPage { chunks: Vec::new(), next: None };
        if !dfs.namespace().in_safe_mode() {
            return page;
        }
        for (chunk, replicas) in self.locations.after(after.as_ref()).take(KEPT_PER_PAGE) {
            page.next = Some(chunk);
            let is_kept = match dfs.namespace().chunk_state(chunk) {
                ChunkState::Dead | ChunkState::Foreign => true,
                // A write that was open in the backup may have been committed since, and here it can only expire.
                ChunkState::Writing => chunk.write().0.era != dfs.namespace().mark().era,
                ChunkState::Live { .. } => false,
            };
            if is_kept {
                let nodes = replicas.iter().map(|replica| self.nodes[replica.node].address.name.clone()).collect();
                page.chunks.push(KeptChunk::new(chunk, nodes));
            }
        }
        page
    }
}
