//! A run's place in a merge: its current record, and the number by which that is compared.
//!
//! Records are decoded some at a time. Each step of a merge waits for the one before, and would otherwise wait for the
//! decoding too.

use std::ops::Range;

use super::record::{RecordLayout, ShuffleRecord, load_short};
use super::run::RunReader;
use crate::cpu::{CACHE_LINE_BYTES, prefetch};
use crate::protocol::Fault;

pub(super) const PREFIX_BYTES: usize = 14;
const DECODED_RECORDS: usize = 32;

/// The sort key of a record. From the high bits down: 14 bytes of key, the key's length (15 if longer), and the run's
/// number.
#[derive(Clone, Copy, Default)]
pub(super) struct RunHead(pub u128);

impl RunHead {
    /// After every record, since no key has this length.
    pub const END: Self = Self(u128::MAX);

    #[inline(always)]
    pub fn run(self) -> usize {
        usize::from(self.0 as u8)
    }

    /// Whether only the rest of their keys can order the two.
    #[inline(always)]
    pub fn ties_with(self, other: Self) -> bool {
        usize::from((self.0 >> 8) as u8) == PREFIX_BYTES + 1 && (self.0 ^ other.0) >> 8 == 0
    }
}

/// Where a record lies in its block.
#[derive(Clone, Copy, Default)]
pub(super) struct RecordPlace {
    sort: u32,
    pub group_len: u32,
    payload: u32,
    end: u32,
}

impl RecordPlace {
    #[inline(always)]
    pub fn sort_range(&self) -> Range<usize> {
        self.sort as usize..self.payload as usize
    }

    #[inline(always)]
    pub fn payload_range(&self) -> Range<usize> {
        self.payload as usize..self.end as usize
    }

    #[inline(always)]
    pub fn record_in<'a>(&self, block: &'a [u8]) -> ShuffleRecord<'a> {
        let (sort, payload) = (&block[self.sort_range()], &block[self.payload_range()]);
        ShuffleRecord { sort, group_len: self.group_len as usize, payload }
    }
}

pub(super) struct RunCursor {
    reader: RunReader,
    number: u8,
    decoded: [(RunHead, RecordPlace); DECODED_RECORDS],
    decoded_count: usize,
    /// Where the first of `decoded` starts.
    decoded_start: usize,
    current: usize,
}

impl RunCursor {
    /// The cursor stands before the first record.
    pub fn new(reader: RunReader, number: u8) -> Self {
        Self { reader, number, decoded: Default::default(), decoded_count: 0, decoded_start: 0, current: 0 }
    }

    /// Moves to the next record, and returns its sort key or [`RunHead::END`].
    #[inline(always)]
    pub fn advance(&mut self) -> Result<RunHead, Fault> {
        self.current += 1;
        if self.current >= self.decoded_count {
            self.decode()?;
        }
        let (head, place) = &self.decoded[self.current % DECODED_RECORDS];
        // In a wide merge the record has left the cache since it was decoded.
        if place.end - place.sort > CACHE_LINE_BYTES as u32 / 2 {
            let (block, start) = (self.block(), place.sort as usize);
            [start, start + CACHE_LINE_BYTES, place.end as usize].into_iter().for_each(|at| prefetch(block, at));
            prefetch(&self.decoded, self.current + 2);
        }
        Ok(*head)
    }

    #[inline(never)]
    fn decode(&mut self) -> Result<(), Fault> {
        self.decoded[0].0 = RunHead::END;
        let (decoded, number, mut count, mut start) = (&mut self.decoded, usize::from(self.number), 0, 0);
        self.reader.visit_next(DECODED_RECORDS, |block, layout| {
            let length = layout.payload - layout.sort;
            let prefix = load_short(block, layout.sort, length.min(PREFIX_BYTES)).swap_bytes();
            let head = RunHead(prefix | (length.min(PREFIX_BYTES + 1) << 8 | number) as u128);
            let RecordLayout { sort, group_len, payload, end, .. } = layout;
            let [sort, group_len, payload, end] = [sort, group_len, payload, end].map(|offset| offset as u32);
            decoded[count % DECODED_RECORDS] = (head, RecordPlace { sort, group_len, payload, end });
            if count == 0 {
                start = layout.start;
            }
            count += 1;
        })?;
        (self.current, self.decoded_count, self.decoded_start) = (0, count, start);
        Ok(())
    }

    #[inline(always)]
    pub fn block(&self) -> &[u8] {
        self.reader.block()
    }

    /// That of the current record.
    #[inline(always)]
    pub fn place(&self) -> &RecordPlace {
        &self.decoded[self.current % DECODED_RECORDS].1
    }

    /// The part of the block that holds the current record with its header.
    #[inline(always)]
    pub fn encoded_range(&self) -> Range<usize> {
        let before = self.current.checked_sub(1);
        before.map_or(self.decoded_start, |before| self.decoded[before].1.end as usize)..self.place().end as usize
    }
}
