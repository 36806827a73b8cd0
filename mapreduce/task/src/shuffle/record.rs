//! A shuffled record, and its encoding in memory and in runs: three varint lengths, the sort bytes and the payload.

use std::ops::Range;

use crate::cpu::{copy_bytes, load_exactly};

/// One record between a map and a reduce.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShuffleRecord<'a> {
    /// The sort bytes: the encoded key, by which records are ordered as unsigned bytes.
    pub sort: &'a [u8],
    /// The length of the prefix of `sort` that makes a group.
    pub group_len: usize,
    /// The value's bytes, which the shuffle carries along and never interprets.
    pub payload: &'a [u8],
}

/// What [`append`] copies at the least.
pub(super) const SHORT_BYTES: usize = 32;

impl<'a> ShuffleRecord<'a> {
    /// What the records of one group share.
    #[inline]
    pub fn group(&self) -> &'a [u8] {
        &self.sort[..self.group_len]
    }

    #[inline(always)]
    fn lengths(&self) -> [usize; 3] {
        [self.sort.len(), self.sort.len() - self.group_len, self.payload.len()]
    }

    #[inline(always)]
    fn has_short_header(&self) -> bool {
        self.sort.len() | self.payload.len() < 0x80
    }

    #[inline(always)]
    pub(super) fn encoded_bytes(&self) -> usize {
        let varint_bytes = |length: usize| (length | 1).ilog2() as usize / 7 + 1;
        let header_bytes = if self.has_short_header() { 3 } else { self.lengths().map(varint_bytes).iter().sum() };
        header_bytes + self.sort.len() + self.payload.len()
    }

    /// `out` has the length of [`encoded_bytes`](Self::encoded_bytes).
    #[inline(always)]
    pub(super) fn encode(&self, out: &mut [u8]) {
        let header_bytes = if self.has_short_header() {
            out[..3].copy_from_slice(&self.lengths().map(|length| length as u8));
            3
        } else {
            write_long_header(self.lengths(), out)
        };
        let (sort, payload) = out[header_bytes..].split_at_mut(self.sort.len());
        copy_bytes(sort, self.sort);
        copy_bytes(payload, self.payload);
    }
}

/// Returns the header's length.
fn write_long_header(lengths: [usize; 3], out: &mut [u8]) -> usize {
    let mut at = 0;
    for mut length in lengths {
        while length >= 0x80 {
            out[at] = length as u8 | 0x80;
            (at, length) = (at + 1, length >> 7);
        }
        out[at] = length as u8;
        at += 1;
    }
    at
}

/// Where the parts of an encoded record lie in its buffer.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RecordLayout {
    pub start: usize,
    pub sort: usize,
    pub group_len: usize,
    pub payload: usize,
    pub end: usize,
}

impl RecordLayout {
    /// `None` unless a whole record starts at `start`.
    #[inline(always)]
    pub fn parse(buffer: &[u8], start: usize) -> Option<Self> {
        let short = *buffer.get(start..)?.first_chunk::<3>()?;
        let ([sort_len, order_len, payload_len], sort) = if short[0] | short[1] | short[2] < 0x80 {
            (short.map(usize::from), start + 3)
        } else {
            long_header(buffer, start)?
        };
        let (payload, group_len) = (sort + sort_len, sort_len.checked_sub(order_len)?);
        let end = payload + payload_len;
        (end <= buffer.len()).then_some(Self { start, sort, group_len, payload, end })
    }

    #[inline(always)]
    pub fn sort_in<'a>(&self, buffer: &'a [u8]) -> &'a [u8] {
        &buffer[self.sort..self.payload]
    }

    #[inline(always)]
    pub fn record_in<'a>(&self, buffer: &'a [u8]) -> ShuffleRecord<'a> {
        ShuffleRecord {
            sort: self.sort_in(buffer),
            group_len: self.group_len,
            payload: &buffer[self.payload..self.end],
        }
    }
}

fn long_header(buffer: &[u8], mut at: usize) -> Option<([usize; 3], usize)> {
    let mut lengths = [0; 3];
    for length in &mut lengths {
        for shift in (0..35).step_by(7) {
            let byte = *buffer.get(at)?;
            at += 1;
            *length |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
    }
    Some((lengths, at))
}

/// Appends a part of `buffer`. A short one is copied along with what follows it, which needs no call and no branch on
/// its length.
#[inline(always)]
pub(super) fn append(out: &mut Vec<u8>, buffer: &[u8], part: Range<usize>) {
    let length = part.end - part.start;
    match buffer[part.start..].first_chunk::<SHORT_BYTES>() {
        Some(more) if length <= more.len() => {
            let end = out.len() + length;
            out.extend_from_slice(more);
            out.truncate(end);
        }
        _ => out.extend_from_slice(&buffer[part]),
    }
}

/// The `length` bytes at `start`, up to 16, as a little-endian number.
///
/// Where `buffer` goes on for 16 bytes this is one load and one mask, with no branch on the length to mispredict.
#[inline(always)]
pub(super) fn load_short(buffer: &[u8], start: usize, length: usize) -> u128 {
    match buffer[start..].first_chunk() {
        Some(sixteen) => keep_first(sixteen, length),
        None => load_exactly(&buffer[start..start + length]),
    }
}

/// The first `length` bytes as a little-endian number.
#[inline(always)]
pub(super) fn keep_first(sixteen: &[u8; 16], length: usize) -> u128 {
    const MASKS: [u128; 17] = {
        let mut masks = [0; 17];
        let mut length = 1;
        while length <= 16 {
            masks[length] = u128::MAX >> (128 - 8 * length);
            length += 1;
        }
        masks
    };
    u128::from_le_bytes(*sixteen) & MASKS[length]
}
