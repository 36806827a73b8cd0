//! Records in memory, waiting to be sorted: their bytes in one arena and an entry for each.

use super::record::{MAX_HEADER_BYTES, RecordLayout, SHORT_BYTES, ShuffleRecord};
use super::run::RunWriter;
use super::sort::{self, LOOKAHEAD, SortEntry};
use crate::cpu::{huge_vec, prefetch};
use crate::protocol::Fault;

#[derive(Default)]
pub(super) struct SortBuffer {
    arena: Vec<u8>,
    entries: Vec<SortEntry>,
}

impl SortBuffer {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether the buffer would stay within `limit_bytes`. An empty one takes any record.
    #[inline]
    pub fn has_space_for(&self, record: &ShuffleRecord, limit_bytes: usize) -> bool {
        let used = self.arena.len() + (self.entries.len() + 1) * size_of::<SortEntry>();
        used + MAX_HEADER_BYTES + record.sort.len() + record.payload.len() <= limit_bytes || self.is_empty()
    }

    #[inline(always)]
    pub fn push(&mut self, partition: u32, record: &ShuffleRecord, limit_bytes: usize) {
        if self.entries.capacity() == 0 {
            self.reserve(limit_bytes);
        }
        self.entries.push(SortEntry::new(partition, record.sort, 0..record.sort.len(), self.arena.len()));
        record.encode(&mut self.arena);
    }

    /// Either part may come to fill the limit, but only the pages that are touched take memory.
    #[cold]
    fn reserve(&mut self, limit_bytes: usize) {
        self.arena = huge_vec(limit_bytes);
        self.entries = huge_vec(limit_bytes / size_of::<SortEntry>() + 1);
    }

    pub fn sorted(&mut self) -> SortedRun<'_> {
        sort::sort(&mut self.entries, &self.arena);
        SortedRun { arena: &self.arena, entries: &self.entries }
    }

    pub fn clear(&mut self) {
        self.arena.clear();
        self.entries.clear();
    }
}

/// The records of one full buffer, by partition and then by sort bytes.
pub struct SortedRun<'a> {
    arena: &'a [u8],
    entries: &'a [SortEntry],
}

impl<'a> SortedRun<'a> {
    /// The next record and its partition.
    #[inline]
    pub fn next_record(&mut self) -> Option<(u32, ShuffleRecord<'a>)> {
        self.advance().map(|(partition, layout)| (partition, layout.record_in(self.arena)))
    }

    /// Writes the records that come next and belong to `partition`.
    pub(super) fn copy_to(&mut self, writer: &mut RunWriter, partition: u32) -> Result<(), Fault> {
        while self.entries.first().is_some_and(|entry| entry.partition() == partition)
            && let Some((_, layout)) = self.advance()
        {
            writer.push(self.arena, &layout)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn advance(&mut self) -> Option<(u32, RecordLayout)> {
        let entry = self.entries.split_off_first()?;
        let layout = entry.layout(self.arena);
        if let Some(ahead) = self.entries.get(LOOKAHEAD) {
            // The record ahead is likely about as long as this one, and a short one is copied with what follows it.
            let length = (layout.end - layout.start).clamp(SHORT_BYTES, 128);
            prefetch(self.arena, ahead.offset());
            prefetch(self.arena, ahead.offset() + length);
            if length > 64 {
                prefetch(self.arena, ahead.offset() + 64);
            }
        }
        Some((entry.partition(), layout))
    }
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

            let mut buffer = SortBuffer::default();
            for (partition, sort, payload) in &records {
                buffer.push(*partition, &ShuffleRecord { sort, group_len: 0, payload }, 1 << 20);
            }
            let mut run = buffer.sorted();
            let sorted = std::iter::from_fn(|| run.next_record());
            let sorted = sorted.map(|(partition, record)| (partition, record.sort.to_vec(), record.payload.to_vec()));
            records.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
            assert!(sorted.eq(records), "seed {seed}");
        }
    }
}
