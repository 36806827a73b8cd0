//! Runs the search that follows a restore: reads origin tables from the nodes, and logs what they show.

use std::time::{Duration, Instant};

use chunkmill_common::rpc::NotLeader;
use chunkmill_dfs_protocol::origin_table::OriginTable;
use chunkmill_dfs_protocol::{OriginTableProtocol, TableRequest};
use chunkmill_dfs_state::{ChunkId, CompactionStep, DfsCommand, NodeAddress};
use futures_util::{StreamExt, stream};

use super::compactor::PLANNING_SHARE;
use crate::RestoreSearch;
use crate::server::request_error::RequestError;
use crate::server::{ActiveLeader, DfsMachine};

/// The pause between passes while no node comes or goes. A shorter `dead-after` shortens it.
const PAUSE: Duration = Duration::from_secs(5);
const TABLES_AT_ONCE: usize = 16;
/// Long enough for a node to check a whole replica.
const TABLE_WAIT: Duration = Duration::from_secs(15);

impl<M: DfsMachine> ActiveLeader<M> {
    /// Runs until this master no longer leads.
    pub(crate) async fn search(&self) -> Result<(), NotLeader> {
        let (mut search, mut due, mut searched) = (RestoreSearch::default(), Instant::now(), None);
        loop {
            let next = self.wait_for(|leader, dfs| {
                if !dfs.namespace().is_searching() {
                    (search, searched) = Default::default();
                    return None;
                }
                let occasion = (leader.reports()?, dfs.namespace().search_after_safe_mode());
                let pause = PAUSE.min(dfs.settings().dead_after / 2);
                let is_news = searched.as_ref() != Some(&occasion) || leader.is_search_behind(dfs.namespace());
                (is_news || Instant::now() >= due).then_some((occasion, pause))
            });
            let ((reports, released), pause) = next.await?;
            self.read_tables(&mut search).await;
            let started = Instant::now();
            let steps = self.plan_search(&mut search).await;
            due = Instant::now() + pause.max(started.elapsed() * PLANNING_SHARE);
            for step in steps {
                self.log_search(step).await?;
            }
            searched = Some((reports.clone(), released));
            let end = self.with_both(|leader, dfs| {
                leader.note_searched(reports);
                leader.end_of_search(dfs)
            });
            if let Some(step) = end {
                self.log_search(step).await?;
            }
        }
    }

    /// In safe mode, holds a request back while the search has yet to act on what the nodes have reported.
    pub(crate) async fn await_search(&self) -> Result<(), RequestError> {
        if !self.log().peek(|machine| machine.dfs().namespace().in_safe_mode()) {
            return Ok(());
        }
        match self.wait_or_refuse(|leader, dfs| (!leader.is_search_behind(dfs.namespace())).then_some(())).await {
            // Files that need no repair are served even while a long search goes on.
            Ok(()) | Err(RequestError::Refuse(_)) => Ok(()),
            Err(redirect) => Err(redirect),
        }
    }

    async fn read_tables(&self, search: &mut RestoreSearch) {
        let mut cursor = None;
        loop {
            let (mut chunks, next) = self.with_both(|leader, dfs| leader.origin_table_chunks_after(dfs, cursor));
            chunks.retain(|chunk| !search.has_read(*chunk));
            let snapshot = (!chunks.is_empty()).then(|| self.log().peek(|machine| machine.dfs().clone()));
            let tables = stream::iter(chunks).map(|chunk| async move { (chunk, self.read_table(chunk).await) });
            let mut tables = tables.buffer_unordered(TABLES_AT_ONCE);
            while let Some((chunk, table)) = tables.next().await {
                if let Some((snapshot, table)) = snapshot.as_ref().zip(table) {
                    search.learn(snapshot, chunk, table);
                }
            }
            cursor = next;
            if cursor.is_none() {
                return;
            }
            tokio::task::yield_now().await;
        }
    }

    async fn read_table(&self, chunk: ChunkId) -> Option<(u32, OriginTable)> {
        let (nodes, request) = self.with_leader(|leader| leader.table_sources(chunk));
        for node in nodes {
            match self.read_table_at(&node, request).await {
                Ok(table) => return Some(table),
                Err(error) => tracing::warn!(%chunk, node = node.name, %error, "cannot read an origin table"),
            }
        }
        None
    }

    async fn read_table_at(
        &self,
        node: &NodeAddress,
        mut request: TableRequest,
    ) -> Result<(u32, OriginTable), Box<dyn std::error::Error + Send + Sync>> {
        let mut opening = Vec::new();
        loop {
            let piece = self.endpoint().call::<OriginTableProtocol>(node.address, &request, TABLE_WAIT).await??;
            opening.extend_from_slice(&piece);
            if piece.is_empty() || opening.len() >= OriginTable::length_of(&opening)? as usize {
                return Ok(OriginTable::decode(&opening)?);
            }
            request = TableRequest { start: opening.len() as u32, verify: false, ..request };
        }
    }

    async fn plan_search(&self, search: &mut RestoreSearch) -> Vec<CompactionStep> {
        let (snapshot, this) = (self.log().peek(|machine| machine.dfs().clone()), self.clone());
        let mut lent = std::mem::take(search);
        let plan = move || (lent.plan(&snapshot, |chunk| this.with_leader(|leader| leader.copies(chunk))), lent);
        let steps;
        (steps, *search) = tokio::task::spawn_blocking(plan).await.unwrap_or_default();
        steps
    }

    /// A step that is refused was stale, and the next pass plans anew.
    async fn log_search(&self, step: CompactionStep) -> Result<(), NotLeader> {
        if let CompactionStep::Adopt(adoption) = &step {
            tracing::info!(chunk = %adoption.chunk, extents = adoption.edits.len(), "found bytes that compaction moved");
        }
        self.propose(None, DfsCommand::Compact(step)).await.map(drop)
    }
}
