//! The search that follows a restore, for bytes that compaction moved after the backup was taken.
//!
//! It begins with safe mode. A release does not end it, since a compacted chunk that a file needs may lie on nodes that
//! are down: such chunks stay until the leader has read their origin tables, or no file is short of replicas.

use chunkmill_state::{Digest, DigestHasher, DigestedMap};
use serde::{Deserialize, Serialize};

use super::Namespace;
use crate::{ChunkEvent, ChunkId, Refusal};

/// What goes on after a release.
#[derive(Clone, Serialize, Deserialize)]
pub struct RestoreSearchState {
    /// The serial of the release. What this log has compacted since is none of the search's business.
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

    /// Names the search that goes on since the last release, outside safe mode. Only such a one gives chunks up.
    pub fn released_search(&self) -> Option<u64> {
        self.compaction.search.as_ref().filter(|_| !self.in_safe_mode()).map(|search| search.since)
    }

    /// Whether this chunk may hold bytes that files have lost. If so it is not dead, and can be adopted.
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

    pub(super) fn discard_sought(&mut self, search: u64, chunks: &[ChunkId]) -> Result<(), Refusal> {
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

    /// A step is void if safe mode has begun again since it was planned.
    fn search_mut(&mut self, since: u64) -> Result<&mut RestoreSearchState, Refusal> {
        let is_current = self.released_search() == Some(since);
        self.compaction.search.as_mut().filter(|_| is_current).ok_or(Refusal::SafeMode)
    }
}
