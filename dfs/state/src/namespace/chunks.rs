//! The chunks that files refer to, and a journal of changes from which the leader learns what to repair or delete.

use alloc::collections::VecDeque;

use chunkmill_state::{Digest, DigestHasher, DigestedMap};
use serde::{Deserialize, Serialize};

use super::Namespace;
use crate::{ChunkId, Extent, WriteId};

const JOURNAL_ENTRIES: usize = 16 << 10;

/// A chunk's state according to the log. A dead chunk stays dead, unless safe mode begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChunkState {
    Live {
        length: u32,
        target: u8,
    },
    /// Its write is open.
    Writing,
    /// This log issued its id and nothing refers to it.
    Dead,
    /// Another history of the log issued its id, or it is a compacted chunk that may hold bytes from such a history.
    Foreign,
}

#[derive(Clone, Copy)]
pub enum ChunkEvent {
    /// The chunk died, or its target number of replicas changed.
    Chunk(ChunkId),
    /// The write closed, so each of its chunks is now live or dead.
    Write(WriteId),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Chunk {
    length: u32,
    /// The most replicas that any file that refers to it asks for.
    target: u8,
    /// How many extents ask for `target` replicas.
    references: u32,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ChunkTable {
    chunks: DigestedMap<ChunkId, Chunk>,
    /// Counts references by chunk and replicas, for the rare files that ask for fewer than the chunk's target.
    references_below_target: DigestedMap<(ChunkId, u8), u32>,
    /// The length of the origin table of each compacted chunk, after which its data starts.
    table_lengths: DigestedMap<ChunkId, u32>,
    #[serde(skip)]
    journal: VecDeque<ChunkEvent>,
    #[serde(skip)]
    journal_end: u64,
}

impl Digest for Chunk {}

impl Digest for ChunkTable {
    fn feed(&self, hasher: &mut DigestHasher) {
        self.chunks.feed(hasher);
        self.references_below_target.feed(hasher);
        self.table_lengths.feed(hasher);
    }
}

impl ChunkTable {
    pub(super) fn without_origins(
        chunks: DigestedMap<ChunkId, Chunk>,
        references_below_target: DigestedMap<(ChunkId, u8), u32>,
    ) -> Self {
        Self { chunks, references_below_target, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.chunks.len()
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub fn warm(&self, ids: &[ChunkId]) {
        self.chunks.warm(ids.iter());
    }

    pub fn ids_after(&self, cursor: Option<&ChunkId>) -> impl Iterator<Item = ChunkId> + use<'_> {
        self.chunks.iter_after(cursor).map(|(id, _)| *id)
    }

    pub fn ids_from(&self, first: ChunkId) -> impl Iterator<Item = ChunkId> {
        self.chunks.iter_from(&first).map(|(id, _)| *id)
    }

    /// Zero for a chunk that has no origin table.
    pub fn table_length(&self, id: ChunkId) -> u32 {
        id.is_compacted().then(|| self.table_lengths.get(&id).copied()).flatten().unwrap_or(0)
    }

    /// Whether the extent leaves some of its chunk's data out, which other files may or may not be using.
    pub fn is_part(&self, extent: &Extent) -> bool {
        let start = self.table_length(extent.chunk);
        extent.offset > start
            || self.chunks.get(&extent.chunk).is_some_and(|chunk| start + extent.length < chunk.length)
    }

    pub fn journal_end(&self) -> u64 {
        self.journal_end
    }

    /// What changed after `position`, or `None` if the journal no longer reaches back to it.
    pub fn touched_since(&self, position: u64) -> Option<impl Iterator<Item = ChunkEvent>> {
        let count = usize::try_from(self.journal_end.checked_sub(position)?).ok()?;
        Some(self.journal.range(self.journal.len().checked_sub(count)?..).copied())
    }

    pub(super) fn touch(&mut self, touched: ChunkEvent) {
        if self.journal.len() == JOURNAL_ENTRIES {
            self.journal.pop_front();
        }
        self.journal.push_back(touched);
        self.journal_end += 1;
    }

    /// Clears the journal, so that the leader rechecks every chunk.
    pub(super) fn touch_all(&mut self) {
        self.journal.clear();
        self.journal_end += 1;
    }

    /// As [`Self::seal`]. The table's length is zero only in version 1.
    pub(super) fn seal_compacted(&mut self, id: ChunkId, length: u32, table_length: u32, target: u8) {
        self.seal(id, length, target);
        if table_length > 0 {
            self.table_lengths.insert(id, table_length);
        }
    }

    /// Adds a chunk with no references. The caller must then add one.
    pub(super) fn seal(&mut self, id: ChunkId, length: u32, target: u8) {
        self.chunks.insert(id, Chunk { length, target, references: 0 });
    }

    pub(super) fn refer(&mut self, id: ChunkId, replicas: u8) {
        let refer = |chunk: &mut Chunk| {
            let before = *chunk;
            if replicas >= chunk.target {
                let others = if replicas == chunk.target { chunk.references } else { 0 };
                (chunk.target, chunk.references) = (replicas, others + 1);
            }
            before
        };
        let before = self.chunks.edit(&id, refer).expect("an extent's chunk is in the table");
        if replicas < before.target {
            let references = self.references_below_target.get(&(id, replicas)).map_or(1, |references| references + 1);
            self.references_below_target.insert((id, replicas), references);
        } else if replicas > before.target {
            self.references_below_target.insert((id, before.target), before.references);
            self.touch(ChunkEvent::Chunk(id));
        }
    }

    pub(super) fn release(&mut self, id: ChunkId, replicas: u8) {
        let release = |chunk: &mut Chunk| {
            chunk.references -= u32::from(replicas >= chunk.target);
            *chunk
        };
        let chunk = self.chunks.edit(&id, release).expect("an extent's chunk is in the table");
        if replicas < chunk.target {
            let references = self.references_below_target.remove(&(id, replicas)).expect("every reference was counted");
            if references > 1 {
                self.references_below_target.insert((id, replicas), references - 1);
            }
            return;
        }
        if chunk.references > 0 {
            return;
        }
        match self
            .references_below_target
            .iter_from(&(id, 0))
            .take_while(|((other, _), _)| *other == id)
            .last()
            .copied()
        {
            Some((key @ (_, target), references)) => {
                self.chunks.insert(id, Chunk { target, references, ..chunk });
                self.references_below_target.remove(&key);
            }
            None => {
                self.chunks.remove(&id);
                self.table_lengths.remove(&id);
            }
        }
        self.touch(ChunkEvent::Chunk(id));
    }
}

impl Namespace {
    pub fn has_issued(&self, id: ChunkId) -> bool {
        self.history.issued(id.write().0)
    }

    pub fn chunk_state(&self, id: ChunkId) -> ChunkState {
        match self.chunks.chunks.get(&id) {
            Some(chunk) => ChunkState::Live { length: chunk.length, target: chunk.target },
            None if self.is_open(id.write()) => ChunkState::Writing,
            None if self.history.issued_or_abandoned(id.write().0) && !self.is_search_candidate(id) => ChunkState::Dead,
            None => ChunkState::Foreign,
        }
    }
}
