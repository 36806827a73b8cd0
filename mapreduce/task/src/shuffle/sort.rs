//! Sorting records by fixed-width prefixes of their keys.
//!
//! Entries are sorted on eleven bytes of key. Those that tie skip whatever they all share, load their next eleven, and
//! are sorted again, so no byte of a long common prefix is compared more than once per record.

use std::ops::Range;

use super::radix::{self, Number};
use super::record::{RecordLayout, load_short};
use crate::cpu::prefetch;

const PREFIX_BYTES: usize = 11;

/// How many entries ahead a record is prefetched.
pub(super) const LOOKAHEAD: usize = 16;

/// From the high bits down: eleven bytes of key, how many bytes the key has from there on (12 if more), and the
/// record's offset in the arena. The offset makes equal keys keep the order of emission.
pub(super) type SortEntry = Number;

impl SortEntry {
    /// The first `depth` bytes of the record's key are known to tie.
    #[inline(always)]
    pub fn of(arena: &[u8], record: &RecordLayout, depth: usize) -> Self {
        let (start, length) = (record.sort + depth, record.payload - record.sort - depth);
        let prefix = load_short(arena, start, length.min(PREFIX_BYTES)).swap_bytes();
        Self::new(prefix | (length.min(PREFIX_BYTES + 1) as u128) << 32 | u128::from(record.start as u32))
    }

    #[inline(always)]
    pub fn offset(self) -> usize {
        self.get() as u32 as usize
    }

    #[inline(always)]
    pub fn layout(self, arena: &[u8]) -> RecordLayout {
        RecordLayout::parse(arena, self.offset()).expect("an entry points at a record")
    }

    #[inline(always)]
    fn ties_with(self, other: Self) -> bool {
        usize::from((self.get() >> 32) as u8) > PREFIX_BYTES && (self.get() ^ other.get()) >> 32 == 0
    }
}

/// Ranges of entries that their prefixes cannot decide, each with the number of bytes known to tie.
type Ties = Vec<(Range<usize>, usize)>;

/// Orders entries by key and offset. `spare` is only memory to reuse.
pub(super) fn sort(entries: &mut [SortEntry], arena: &[u8], spare: &mut Vec<SortEntry>) {
    let mut ties = Ties::new();
    sort_prefixes(entries, 0..entries.len(), 0, &mut ties, spare);
    while let Some((range, depth)) = ties.pop() {
        if let Some((next, _)) = ties.iter().rev().nth(3) {
            entries[next.clone()].iter().take(4).for_each(|entry| prefetch(arena, entry.offset()));
        }
        let tied = &mut entries[range.clone()];
        let depth = depth + shared_bytes(tied, arena, depth);
        for_each_prefetched(tied, arena, depth, |entry| {
            *entry = SortEntry::of(arena, &entry.layout(arena), depth);
            true
        });
        sort_prefixes(entries, range, depth, &mut ties, spare);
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
    radix::sort(&mut entries[range.clone()], spare);
    let mut start = range.start;
    while let Some(tied) = radix::next_tie(&entries[..range.end], start, SortEntry::ties_with) {
        start = tied.end;
        ties.push((tied, depth + PREFIX_BYTES));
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
