//! The chunks that files refer to, and a journal of changes from which the leader learns what to repair or delete.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::Namespace;
use crate::{ChunkId, Extent, master::paged::PagedMap, protocol::WriteId};

const JOURNAL_ENTRIES: usize = 16 << 10;

/// What the log says of a chunk. Dead is final.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Live {
        length: u32,
        target: u8,
    },
    /// Its write is open.
    Writing,
    /// This log issued its id and nothing refers to it.
    Dead,
    /// Another history issued its id.
    Foreign,
}

#[derive(Clone, Copy)]
pub(crate) enum Touched {
    /// It died, or its target changed.
    Chunk(ChunkId),
    /// It closed, so each of its chunks is now live or dead.
    Write(WriteId),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Chunk {
    length: u32,
    /// The most copies that any file asks for.
    target: u8,
    /// How many extents ask for that many.
    references: u32,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ChunkTable {
    chunks: PagedMap<ChunkId, Chunk>,
    /// References from files that ask for fewer copies than the target, which is rare.
    lesser: PagedMap<(ChunkId, u8), u32>,
    #[serde(skip)]
    journal: VecDeque<Touched>,
    #[serde(skip)]
    journal_end: u64,
}

impl ChunkTable {
    pub fn len(&self) -> usize {
        self.chunks.len()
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

    /// Whether the extent leaves some of its chunk out, which other files may or may not be using.
    pub(super) fn is_part(&self, extent: &Extent) -> bool {
        extent.offset > 0 || self.chunks.get(&extent.chunk).is_some_and(|chunk| extent.length < chunk.length)
    }

    pub fn journal_end(&self) -> u64 {
        self.journal_end
    }

    /// What changed after `position`, or `None` if the journal no longer reaches back to it.
    pub fn touched_since(&self, position: u64) -> Option<impl Iterator<Item = Touched>> {
        let count = usize::try_from(self.journal_end.checked_sub(position)?).ok()?;
        Some(self.journal.range(self.journal.len().checked_sub(count)?..).copied())
    }

    pub(super) fn touch(&mut self, touched: Touched) {
        if self.journal.len() == JOURNAL_ENTRIES {
            self.journal.pop_front();
        }
        self.journal.push_back(touched);
        self.journal_end += 1;
    }

    /// Enters a chunk that the caller goes on to refer to.
    pub(super) fn seal(&mut self, id: ChunkId, length: u32, target: u8) {
        self.chunks.insert(id, Chunk { length, target, references: 0 });
    }

    pub(super) fn refer(&mut self, id: ChunkId, replicas: u8) {
        let chunk = self.chunks.get_mut(&id).expect("an extent's chunk is in the table");
        if replicas == chunk.target {
            chunk.references += 1;
        } else if replicas < chunk.target {
            let references = self.lesser.get(&(id, replicas)).map_or(1, |references| references + 1);
            self.lesser.insert((id, replicas), references);
        } else {
            self.lesser.insert((id, chunk.target), chunk.references);
            (chunk.target, chunk.references) = (replicas, 1);
            self.touch(Touched::Chunk(id));
        }
    }

    pub(super) fn release(&mut self, id: ChunkId, replicas: u8) {
        let chunk = self.chunks.get_mut(&id).expect("an extent's chunk is in the table");
        if replicas < chunk.target {
            let references = self.lesser.remove(&(id, replicas)).expect("every reference was counted");
            if references > 1 {
                self.lesser.insert((id, replicas), references - 1);
            }
            return;
        }
        chunk.references -= 1;
        if chunk.references > 0 {
            return;
        }
        match self.lesser.iter_from(&(id, 0)).take_while(|((other, _), _)| *other == id).last().copied() {
            Some((key @ (_, target), references)) => {
                (chunk.target, chunk.references) = (target, references);
                self.lesser.remove(&key);
            }
            None => drop(self.chunks.remove(&id)),
        }
        self.touch(Touched::Chunk(id));
    }
}

impl Namespace {
    pub fn fate(&self, id: ChunkId) -> Fate {
        match self.chunks.chunks.get(&id) {
            Some(chunk) => Fate::Live { length: chunk.length, target: chunk.target },
            None if self.is_open(id.write()) => Fate::Writing,
            None if self.history.accounts_for(id.write().0) => Fate::Dead,
            None => Fate::Foreign,
        }
    }
}
