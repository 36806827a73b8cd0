//! Tells the search after a restore which origin tables to read, from which nodes, and when it is done.

use chunkmill_dfs_protocol::TableRequest;
use chunkmill_dfs_state::{ChunkId, ChunkState, CompactionStep, DfsState, Namespace, NodeAddress};

use crate::LiveCopies;
use crate::decisions::Leader;

const SCANNED_PER_PAGE: usize = 16 << 10;

/// The session of each node that is up and has reported. It changes whenever a node comes or goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReportSessions(Vec<Option<u64>>);

impl Leader {
    /// Returns `None` while some nodes have yet to report.
    pub fn reports(&self) -> Option<ReportSessions> {
        let sessions = self.nodes.iter().map(|(_, node)| node.is_up().then_some(node.session));
        self.locations_complete().then(|| ReportSessions(sessions.collect()))
    }

    /// Records that a pass of the search, which began with these reports, has been logged.
    pub(crate) fn note_searched(&mut self, reports: ReportSessions) {
        self.searched = Some(reports);
    }

    /// Whether the search has yet to act on the latest reports, so that files which seem damaged may be about to be
    /// repaired.
    pub(crate) fn is_search_behind(&self, namespace: &Namespace) -> bool {
        namespace.in_safe_mode() && self.reports().is_none_or(|reports| self.searched != Some(reports))
    }

    /// A page of the chunks whose origin tables are to be read, and the cursor if there may be more.
    pub fn origin_table_chunks_after(
        &self,
        dfs: &DfsState,
        cursor: Option<ChunkId>,
    ) -> (Vec<ChunkId>, Option<ChunkId>) {
        // A chunk that the backup knows matters only if its write is open, since files were then still being pointed at
        // it. After safe mode that write may have expired, so all tables are read while any chunk is missing.
        let reads_all = !dfs.namespace().in_safe_mode() && self.repairs.missing > 0;
        let matters = |chunk: ChunkId| match dfs.namespace().chunk_state(chunk) {
            ChunkState::Live { .. } if dfs.namespace().chunks().table_length(chunk) == 0 => false,
            ChunkState::Live { .. } => {
                reads_all || dfs.namespace().is_open(chunk.write()) || !dfs.namespace().has_issued(chunk)
            }
            _ => true,
        };
        let page = self.locations.after(cursor.as_ref()).take(SCANNED_PER_PAGE);
        let mut page: Vec<ChunkId> = page.map(|(chunk, _)| chunk).collect();
        let cursor = page.get(SCANNED_PER_PAGE - 1).copied();
        page.retain(|&chunk| dfs.namespace().is_search_candidate(chunk) && matters(chunk));
        (page, cursor)
    }

    /// The nodes to ask in turn for a chunk's origin table, and what to ask them.
    pub fn table_sources(&self, chunk: ChunkId) -> (Vec<NodeAddress>, TableRequest) {
        let summary = self.replica_summary(chunk);
        // A single replica may be corrupt, so it is verified before it replaces replicas on nodes that are down.
        let must_verify = summary.readable().count() < 2 && !self.are_all_up();
        let nodes = summary.readable().chain(summary.quarantined.iter().copied().filter(|_| !must_verify));
        let nodes = nodes.map(|node| NodeAddress::clone(&self.nodes[node].address)).collect();
        (nodes, TableRequest { chunk, start: 0, verify: must_verify })
    }

    /// Counts a chunk's replicas. Damaged ones count only if all nodes are up, since a node that is down might have the
    /// same bytes in a good replica of another chunk.
    pub fn copies(&self, chunk: ChunkId) -> LiveCopies {
        let summary = self.replica_summary(chunk);
        let damaged = if summary.quarantined.is_empty() || !self.are_all_up() { 0 } else { summary.quarantined.len() };
        LiveCopies { good: summary.readable().count(), damaged }
    }

    /// The entry that ends the search, once every chunk has all its replicas.
    pub fn end_of_search(&self, dfs: &DfsState) -> Option<CompactionStep> {
        let health = self.health(dfs);
        let is_whole = health.complete && health.missing == 0 && health.under_replicated == 0;
        dfs.namespace()
            .search_after_safe_mode()
            .filter(|_| is_whole && self.has_caught_up(dfs.namespace()))
            .map(CompactionStep::EndSearch)
    }

    fn are_all_up(&self) -> bool {
        self.nodes.iter().all(|(_, node)| node.is_up())
    }
}
