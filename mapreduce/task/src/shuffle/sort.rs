//! Sorting records by fixed-width prefixes of their keys.
//!
//! Entries are sorted on seven bytes of key. Those that tie skip whatever they all share, load their next seven, and
//! are sorted again, so no byte of a long common prefix is compared more than once per record.

use std::ops::Range;

use super::radix;
use super::record::{RecordLayout, load_short};
use crate::cpu::prefetch;

const PREFIX_BYTES: usize = 7;

/// How many entries ahead a record is prefetched.
pub(super) const LOOKAHEAD: usize = 32;

/// From the high bits down: the partition, seven bytes of key, how many bytes the key has from there on (8 if more),
/// and the record's offset in the arena. The offset makes equal keys keep the order of emission.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SortEntry(u128);

impl SortEntry {
    /// `key` is the part of `buffer` that holds the key, less any bytes that are known to tie.
    #[inline]
    pub fn new(partition: u32, buffer: &[u8], key: Range<usize>, offset: usize) -> Self {
        let length = key.end - key.start;
        let bytes = load_short(buffer, key.start, length.min(PREFIX_BYTES)) as u64;
        let prefix = bytes.swap_bytes() | length.min(PREFIX_BYTES + 1) as u64;
        Self(u128::from(partition) << 96 | u128::from(prefix) << 32 | offset as u128)
    }

    #[inline]
    pub fn partition(self) -> u32 {
        (self.0 >> 96) as u32
    }

    #[inline]
    pub fn offset(self) -> usize {
        self.0 as u32 as usize
    }

    #[inline(always)]
    pub fn layout(self, arena: &[u8]) -> RecordLayout {
        RecordLayout::parse(arena, self.offset()).expect("an entry points at a record")
    }

    fn ties_with(self, other: Self) -> bool {
        (self.0 ^ other.0) >> 32 == 0 && usize::from((self.0 >> 32) as u8) > PREFIX_BYTES
    }
}

impl From<SortEntry> for u128 {
    #[inline]
    fn from(entry: SortEntry) -> Self {
        entry.0
    }
}

/// Ranges of entries that their prefixes cannot decide, each with the number of bytes known to tie.
type Ties = Vec<(Range<usize>, usize)>;

/// Orders entries by partition, key and offset.
pub(super) fn sort(entries: &mut [SortEntry], arena: &[u8]) {
    let (mut ties, mut spare) = (Ties::new(), Vec::new());
    sort_prefixes(entries, 0..entries.len(), 0, &mut ties, &mut spare);
    while let Some((range, depth)) = ties.pop() {
        if let Some((next, _)) = ties.iter().rev().nth(3) {
            entries[next.clone()].iter().take(4).for_each(|entry| prefetch(arena, entry.offset()));
        }
        let tied = &mut entries[range.clone()];
        let depth = depth + shared_bytes(tied, arena, depth);
        for_each_prefetched(tied, arena, depth, |entry| {
            let layout = entry.layout(arena);
            *entry = SortEntry::new(entry.partition(), arena, layout.sort + depth..layout.payload, entry.offset());
            true
        });
        sort_prefixes(entries, range, depth, &mut ties, &mut spare);
    }
}

/// Sorts a range by the prefixes that were loaded at `depth`, and notes the ranges that these cannot decide.
fn sort_prefixes(
    entries: &mut [SortEntry],
    range: Range<usize>,
    depth: usize,
    ties: &mut Ties,
    spare: &mut Vec<SortEntry>,
) {
    let mut start = range.start;
    let entries = &mut entries[range];
    radix::sort(entries, spare);
    for tied in entries.chunk_by(|a, b| a.ties_with(*b)) {
        if tied.len() > 1 {
            ties.push((start..start + tied.len(), depth + PREFIX_BYTES));
        }
        start += tied.len();
    }
}

/// How many bytes from `depth` on all these keys share.
fn shared_bytes(entries: &mut [SortEntry], arena: &[u8], depth: usize) -> usize {
    let rest = |entry: SortEntry| &entry.layout(arena).sort_in(arena)[depth..];
    let mut shared = rest(entries[0]);
    for_each_prefetched(&mut entries[1..], arena, depth, |entry| {
        let key = rest(*entry);
        if !key.starts_with(shared) {
            shared = &shared[..common_prefix(shared, key)];
        }
        !shared.is_empty()
    });
    shared.len()
}

fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    let whole = 16 * a.as_chunks::<16>().0.iter().zip(b.as_chunks::<16>().0).take_while(|(a, b)| a == b).count();
    whole + a[whole..].iter().zip(&b[whole..]).take_while(|(a, b)| a == b).count()
}

/// Visits entries until `visit` returns false.
#[inline]
fn for_each_prefetched(
    entries: &mut [SortEntry],
    arena: &[u8],
    depth: usize,
    mut visit: impl FnMut(&mut SortEntry) -> bool,
) {
    for index in 0..entries.len() {
        if let Some(ahead) = entries.get(index + LOOKAHEAD) {
            prefetch(arena, ahead.offset());
            prefetch(arena, ahead.offset() + depth + 16);
        }
        if !visit(&mut entries[index]) {
            break;
        }
    }
}
