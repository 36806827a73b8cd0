//! Where compaction has moved bytes, for readers that learned their extents before the move.
//!
//! It maps byte ranges and not files, so it also serves a reader whose file was since moved, appended to or replaced.

use alloc::collections::VecDeque;
use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use chunkmill_state::{Digest, DigestHasher, DigestedMap};
use serde::{Deserialize, Serialize};

use crate::{ChunkId, ChunkState, Extent, Namespace, Uptime};

/// Moves are grouped into generations of this length, and are forgotten a generation at a time.
const GENERATION: Duration = Duration::from_secs(3600);
const KEEP_FOR: Duration = Duration::from_secs(24 * 3600);
/// With more moves than this, which take 48 bytes each, they are kept only for the length of a generation.
const MAX_MOVES: usize = 1 << 20;
/// The most moves that one request follows.
const MAX_HOPS: usize = 1 << 14;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(in super::super) struct Forwarding {
    /// Oldest first.
    generations: VecDeque<Generation>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Generation {
    ends: Uptime,
    /// The key is the old chunk, the end of the range in it, and the new chunk. The last is needed because copies of a
    /// file may have been moved to different chunks.
    moves: DigestedMap<(ChunkId, u32, ChunkId), ExtentMove>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct ExtentMove {
    old_offset: u32,
    new_offset: u32,
}

impl Digest for ExtentMove {}

impl Digest for Forwarding {
    fn feed(&self, hasher: &mut DigestHasher) {
        self.generations.iter().for_each(|generation| generation.moves.feed(hasher.add(&generation.ends)));
    }
}

impl Forwarding {
    pub fn record(&mut self, now: Uptime, old: &[Extent], new: Extent) {
        let current = self.generations.pop_back_if(|latest| now < latest.ends);
        let mut current = current.unwrap_or(Generation { ends: now + GENERATION, moves: DigestedMap::default() });
        let mut new_offset = new.offset;
        for extent in old {
            let moved = ExtentMove { old_offset: extent.offset, new_offset };
            current.moves.insert((extent.chunk, extent.end(), new.chunk), moved);
            new_offset += extent.length;
        }
        self.generations.push_back(current);
    }

    pub fn has_expired(&self, now: Uptime) -> bool {
        let is_crowded = self.generations.iter().map(|generation| generation.moves.len()).sum::<usize>() > MAX_MOVES;
        self.generations
            .front()
            .is_some_and(|oldest| oldest.ends + if is_crowded { GENERATION } else { KEEP_FOR } <= now)
    }

    pub fn forget_expired(&mut self, now: Uptime) {
        if self.has_expired(now) {
            self.generations.pop_front();
        }
    }

    /// Where an extent has moved. The ranges in one chunk never overlap, so the one that holds the extent is the first
    /// to end at or after it.
    fn destinations(&self, extent: Extent) -> impl Iterator<Item = Extent> {
        self.generations.iter().flat_map(move |generation| {
            let moves = generation.moves.iter_from(&(extent.chunk, extent.end(), ChunkId::from_u128(0)));
            moves.map_while(move |&((old, _, chunk), ExtentMove { old_offset, new_offset })| {
                let lead = extent.offset.checked_sub(old_offset).filter(|_| old == extent.chunk)?;
                Some(Extent { chunk, offset: new_offset.checked_add(lead)?, ..extent })
            })
        })
    }
}

impl Namespace {
    /// Maps each extent to the same bytes in a live chunk. If there is none, the extent is returned unchanged.
    pub fn follow(&self, extents: &[Extent]) -> Vec<Extent> {
        let mut hops = 0..MAX_HOPS;
        let mut find = |extent: Extent| {
            let mut candidates = vec![extent];
            while let Some(candidate) = candidates.pop() {
                if matches!(self.chunk_state(candidate.chunk), ChunkState::Live { .. }) {
                    return Some(candidate);
                }
                hops.next()?;
                candidates.extend(self.compaction.forwarding.destinations(candidate));
            }
            None
        };
        extents.iter().map(|&extent| find(extent).unwrap_or(extent)).collect()
    }
}
