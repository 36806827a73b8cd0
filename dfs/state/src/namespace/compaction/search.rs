//! The search that follows a restore, for bytes that compaction moved after the backup was taken.
//!
//! It begins with safe mode, but outlasts it, since a compacted chunk that a file needs may be on nodes that are down.
//! Such chunks are kept until the leader has read their origin tables, or no file is short of replicas.

use chunkmill_state::{Digest, DigestHasher, DigestedMap};
use serde::{Deserialize, Serialize};

use super::Namespace;
use crate::{ChunkEvent, ChunkId, Refusal};

/// The state of a search that continues after safe mode has ended.
#[derive(Clone, Serialize, Deserialize)]
pub struct RestoreSearchState {
    /// The log's serial number when safe mode ended. The search ignores chunks that this log has compacted since.
    since: u64,
    discarded: DigestedMap<ChunkId, ()>,
}

impl Digest for RestoreSearchState {
    fn feed(&self, hasher: &mut DigestHasher) {
        self.discarded.feed(hasher.add(&self.since));
    }
}

impl Namespace {
    pub fn is_searching(&self) -> bool {
        self.in_safe_mode() || self.compaction.search.is_some()
    }

    /// The id of the search that has continued since safe mode ended. Only such a search may discard chunks.
    pub fn search_after_safe_mode(&self) -> Option<u64> {
        self.compaction.search.as_ref().filter(|_| !self.in_safe_mode()).map(|search| search.since)
    }

    /// Whether this chunk may hold bytes that files have lost. If so it is not dead, and files can be pointed at it.
    pub fn is_search_candidate(&self, chunk: ChunkId) -> bool {
        let mark = chunk.write().0;
        let covers = |search: &RestoreSearchState| {
            !(mark.serial > search.since && self.history.issued(mark)) && search.discarded.get(&chunk).is_none()
        };
        chunk.is_compacted() && (self.in_safe_mode() || self.compaction.search.as_ref().is_some_and(covers))
    }

    pub(crate) fn release(&mut self) {
        if self.in_safe_mode() {
            self.compaction.search =
                Some(RestoreSearchState { since: self.mark().serial, discarded: DigestedMap::default() });
        }
        self.history.release();
    }

    pub(super) fn discard_search_candidates(&mut self, search: u64, chunks: &[ChunkId]) -> Result<(), Refusal> {
        let discarded = &mut self.search_mut(search)?.discarded;
        chunks.iter().for_each(|chunk| discarded.insert(*chunk, ()));
        chunks.iter().for_each(|chunk| self.chunks.touch(ChunkEvent::Chunk(*chunk)));
        Ok(())
    }

    pub(super) fn end_search(&mut self, search: u64) -> Result<(), Refusal> {
        self.search_mut(search)?;
        self.compaction.search = None;
        self.chunks.touch_all();
        Ok(())
    }

    /// The search with this id. A step is refused if safe mode has begun again since it was planned.
    fn search_mut(&mut self, since: u64) -> Result<&mut RestoreSearchState, Refusal> {
        let is_current = self.search_after_safe_mode() == Some(since);
        self.compaction.search.as_mut().filter(|_| is_current).ok_or(Refusal::SafeMode)
    }
}
