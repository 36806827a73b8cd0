//! Records in memory, waiting to be sorted.
//!
//! They are divided into bins as they arrive, by their partition and their key's first byte. The bins are sorted one at
//! a time. So only one bin needs sort entries, and with most keys its records are sorted and read within the cache.

use std::ops::Range;

use super::record::{RecordLayout, SHORT_BYTES, ShuffleRecord};
use super::run::RunWriter;
use super::sort::{self, LOOKAHEAD, SortEntry};
use crate::cpu::{CACHE_LINE_BYTES, huge_vec, prefetch};
use crate::protocol::Fault;

/// Where there are many partitions, fewer bits of the key choose the bin, so that the bins stay this few.
const MAX_BINS: usize = 4096;
const MIN_BYTES_PER_BIN: usize = 256;
/// A bin's chunks grow to this size, unless a record needs more.
const MAX_CHUNK_BYTES: usize = 8 << 10;
const MIN_RECORD_BYTES: usize = 3;

/// Encoded records in chunks of the arena. A later record has a higher offset.
#[derive(Clone, Default)]
struct Bin {
    closed: Vec<Range<u32>>,
    /// The records of the open chunk.
    open: Range<u32>,
    /// Where the open chunk ends.
    limit: u32,
    records: u32,
}

pub(super) struct SortBuffer {
    arena: Vec<u8>,
    bins: Vec<Bin>,
    /// How many bits of a key's first byte choose its bin.
    key_bits: u32,
    chunks: usize,
    /// No bin has more records.
    most_records: usize,
    entries: Vec<SortEntry>,
    spare: Vec<SortEntry>,
}

impl SortBuffer {
    pub fn new(partitions: u32, limit_bytes: usize) -> Self {
        let bins_per_partition = MAX_BINS.min(limit_bytes / MIN_BYTES_PER_BIN) / (partitions as usize).max(1);
        let key_bits = bins_per_partition.clamp(1, 256).ilog2();
        let bins = vec![Bin::default(); (partitions as usize) << key_bits];
        let (arena, entries, spare) = Default::default();
        Self { arena, bins, key_bits, chunks: 0, most_records: 0, entries, spare }
    }

    pub fn is_empty(&self) -> bool {
        self.arena.is_empty()
    }

    /// Adds the record and returns true, unless that would exceed `limit_bytes`. An empty buffer takes any record.
    #[inline(always)]
    pub fn try_push(&mut self, partition: u32, record: &ShuffleRecord, limit_bytes: usize) -> bool {
        let first_byte = record.sort.first().copied().unwrap_or(0);
        let index = ((partition as usize) << 8 | usize::from(first_byte)) << self.key_bits >> 8;
        let (bin, length) = (&self.bins[index], record.encoded_bytes());
        if bin.open.end as usize + length > bin.limit as usize && !self.open_chunk(index, length, limit_bytes) {
            return false;
        }
        let bin = &mut self.bins[index];
        let start = bin.open.end as usize;
        bin.open.end += length as u32;
        bin.records += 1;
        record.encode(&mut self.arena[start..start + length]);
        true
    }

    /// Gives a bin a new chunk for a record of `length` bytes, if that fits.
    #[cold]
    fn open_chunk(&mut self, index: usize, length: usize, limit_bytes: usize) -> bool {
        let bin = &mut self.bins[index];
        // Records tend to be alike, so little is left over of a multiple of this one's length.
        let chunk_bytes = (MAX_CHUNK_BYTES / length).min(bin.records as usize / 2).max(1) * length;
        let most_records = self.most_records.max(bin.records as usize + 1 + (chunk_bytes - length) / MIN_RECORD_BYTES);
        let (start, limit) = (self.arena.len(), self.arena.len() + chunk_bytes);
        // A list of chunks may have twice the capacity that it needs.
        let index_bytes = most_records * size_of::<SortEntry>() + 2 * self.chunks * size_of::<Range<u32>>();
        if start > 0 && limit + index_bytes > limit_bytes {
            return false;
        }
        if self.arena.capacity() == 0 {
            // Only the pages that are touched take memory.
            self.arena = huge_vec(limit_bytes);
        }
        self.arena.resize(limit, 0);
        let closed = std::mem::replace(&mut bin.open, start as u32..start as u32);
        bin.closed.extend((!closed.is_empty()).then_some(closed));
        (bin.limit, self.most_records, self.chunks) = (limit as u32, most_records, self.chunks + 1);
        true
    }

    pub fn sorted(&mut self) -> SortedRun<'_> {
        if self.entries.capacity() < self.most_records {
            self.entries = huge_vec(self.most_records);
        }
        self.entries.clear();
        let Self { arena, bins, entries, spare, .. } = self;
        SortedRun { arena, bins, key_bits: self.key_bits, next_bin: 0, entries, next_entry: 0, spare }
    }

    pub fn clear(&mut self) {
        self.arena.clear();
        self.bins.fill(Bin::default());
        (self.chunks, self.most_records, self.entries) = (0, 0, Vec::new());
    }
}

/// The records of one full buffer, by partition and then by sort bytes.
pub struct SortedRun<'a> {
    arena: &'a [u8],
    bins: &'a [Bin],
    key_bits: u32,
    next_bin: usize,
    /// Those of the bin before `next_bin`, in order.
    entries: &'a mut Vec<SortEntry>,
    next_entry: usize,
    spare: &'a mut Vec<SortEntry>,
}

impl<'a> SortedRun<'a> {
    /// The next record and its partition.
    #[inline]
    pub fn next_record(&mut self) -> Option<(u32, ShuffleRecord<'a>)> {
        while self.next_entry == self.entries.len() {
            self.sort_next_bin()?;
        }
        let layout = locate(self.arena, self.entries, self.next_entry);
        self.next_entry += 1;
        Some((((self.next_bin - 1) >> self.key_bits) as u32, layout.record_in(self.arena)))
    }

    /// Writes the records of `partition`. Those of the partitions before it must have been written.
    pub(super) fn copy_to(&mut self, writer: &mut RunWriter, partition: u32) -> Result<(), Fault> {
        while self.next_bin >> self.key_bits == partition as usize && self.sort_next_bin().is_some() {
            let (arena, entries) = (self.arena, self.entries.as_slice());
            (0..entries.len()).try_for_each(|index| {
                let layout = locate(arena, entries, index);
                writer.push(arena, layout.start..layout.end)
            })?;
            self.next_entry = entries.len();
        }
        Ok(())
    }

    /// `None` if no bin is left.
    fn sort_next_bin(&mut self) -> Option<()> {
        let (arena, bin) = (self.arena, self.bins.get(self.next_bin)?);
        (self.next_bin, self.next_entry) = (self.next_bin + 1, 0);
        let mut entries = std::mem::take(self.entries);
        entries.clear();
        let mut chunks = bin.closed.iter().chain([&bin.open]).peekable();
        while let Some(chunk) = chunks.next() {
            // Each record's place depends on the one before, so the next chunk is fetched at the pace of this one.
            let ahead = chunks.peek().map_or(0, |next| (next.start - chunk.start) as usize);
            let mut at = chunk.start as usize;
            while at < chunk.end as usize {
                prefetch(arena, at + ahead);
                prefetch(arena, at + ahead + CACHE_LINE_BYTES);
                let layout = RecordLayout::parse(arena, at).expect("a chunk holds whole records");
                entries.push(SortEntry::of(arena, &layout, 0));
                at = layout.end;
            }
        }
        sort::sort(&mut entries, arena, self.spare);
        *self.entries = entries;
        Some(())
    }
}

/// Finds an entry's record, and prefetches a later one.
#[inline(always)]
fn locate(arena: &[u8], entries: &[SortEntry], index: usize) -> RecordLayout {
    let layout = entries[index].layout(arena);
    if let Some(ahead) = entries.get(index + LOOKAHEAD) {
        // The record ahead is likely about as long as this one, and a short one is copied with what follows it.
        let length = (layout.end - layout.start).clamp(SHORT_BYTES, 2 * CACHE_LINE_BYTES);
        prefetch(arena, ahead.offset());
        prefetch(arena, ahead.offset() + length);
        if length > CACHE_LINE_BYTES {
            prefetch(arena, ahead.offset() + CACHE_LINE_BYTES);
        }
    }
    layout
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorting_is_stable_whatever_the_keys_share() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let stems: Vec<Vec<u8>> = (0..rng.usize(1..4)).map(|_| vec![rng.u8(..2); rng.usize(..200)]).collect();
            let (tail, alphabet) = (rng.usize(..20), rng.u8(1..=255) >> rng.u8(..8));
            let mut records: Vec<_> = (0..rng.u32(..if seed % 20 == 0 { 20_000 } else { 300 }))
                .map(|number| {
                    let mut key = stems[rng.usize(..stems.len())].clone();
                    key.extend((0..rng.usize(..=tail)).map(|_| rng.u8(..=alphabet)));
                    (rng.u32(..3) * 200, key, number.to_le_bytes().to_vec())
                })
                .collect();

            let mut buffer = SortBuffer::new(401, 1 << rng.u32(16..24));
            for (partition, sort, payload) in &records {
                assert!(buffer.try_push(*partition, &ShuffleRecord { sort, group_len: 0, payload }, 1 << 24));
            }
            let mut run = buffer.sorted();
            let sorted = std::iter::from_fn(|| run.next_record());
            let sorted = sorted.map(|(partition, record)| (partition, record.sort.to_vec(), record.payload.to_vec()));
            records.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
            assert!(sorted.eq(records), "seed {seed}");
        }
    }

    #[test]
    fn a_full_buffer_is_within_its_limit_and_mostly_used() {
        for (partitions, longest, alphabet) in [(1, 10, 0), (1, 10, 255), (5000, 100, 255), (3, 20_000, 9)] {
            let (mut rng, limit_bytes) = (fastrand::Rng::with_seed(1), 4 << 20);
            let (mut buffer, mut record_bytes) = (SortBuffer::new(partitions, limit_bytes), 0);
            loop {
                let sort = vec![rng.u8(..=alphabet); rng.usize(1..=longest)];
                let record = ShuffleRecord { sort: &sort, group_len: 0, payload: &[] };
                if !buffer.try_push(rng.u32(..partitions), &record, limit_bytes) {
                    break;
                }
                record_bytes += record.encoded_bytes();
            }
            let mut run = buffer.sorted();
            while run.next_record().is_some() {}
            let entry_bytes = buffer.entries.capacity() * size_of::<SortEntry>();
            assert!(buffer.arena.len() + entry_bytes <= limit_bytes, "{partitions} {longest} {alphabet}");
            assert!(record_bytes + entry_bytes > limit_bytes / 2, "{partitions} {longest} {alphabet}");
        }
    }
}
