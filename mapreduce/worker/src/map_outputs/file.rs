//! A file with the output of one map, or the merged outputs of several. It says what it is, so a folder of them needs
//! no list:
//!
//! ```text
//! segments: by partition, and within a partition by output
//! index:    a row for each partition: start u64, (length u64, CRC u32) for each output, CRC u32 of the row
//! results:  the AttemptSuccess of each output
//! footer:   index start u64, results start u64, results' CRC u32, magic, version
//! ```
//! The files are not synced. One that a power cut or rot has damaged fails a checksum, and its maps run again.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use bytes::{Buf, BufMut};
use chunkmill_common::codec::{self, Format};
use chunkmill_mapreduce_state::AttemptSuccess;
use chunkmill_task::protocol::Segment;

const FORMAT: Format = Format::new("map output", *b"CMmo", 2);
const FOOTER_BYTES: usize = 20 + Format::HEADER_BYTES;
pub const MAX_RESULTS_BYTES: usize = 64 << 20;

/// What it takes to find a partition's row in a file.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// Where the index starts.
    pub segment_bytes: u64,
    pub outputs: usize,
}

/// One partition's segments in one file, which lie back to back.
pub struct IndexRow {
    pub start: u64,
    pub segments: Vec<Segment>,
}

impl Layout {
    pub fn row_bytes(self) -> usize {
        12 + 12 * self.outputs
    }

    pub fn read_row(self, file: &File, partition: u32) -> io::Result<IndexRow> {
        let mut row = vec![0; self.row_bytes()];
        file.read_exact_at(&mut row, self.segment_bytes + u64::from(partition) * self.row_bytes() as u64)?;
        IndexRow::decode(&row, partition)
    }
}

impl IndexRow {
    pub fn decode(row: &[u8], partition: u32) -> io::Result<Self> {
        let (mut fields, crc) = row.split_last_chunk().ok_or_else(damaged)?;
        if u32::from_le_bytes(*crc) != row_crc(fields, partition) {
            return Err(damaged());
        }
        let start = fields.get_u64_le();
        let segments =
            fields.chunks_exact(12).map(|mut entry| Segment { bytes: entry.get_u64_le(), crc: entry.get_u32_le() });
        Ok(Self { start, segments: segments.collect() })
    }

    /// Where each segment starts.
    pub fn starts(&self) -> impl Iterator<Item = u64> {
        self.segments.iter().scan(self.start, |next, segment| Some(std::mem::replace(next, *next + segment.bytes)))
    }
}

fn row_crc(fields: &[u8], partition: u32) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(!partition);
    hasher.update(fields);
    hasher.finalize()
}

/// Builds what follows a file's segments.
#[derive(Default)]
pub struct Trailer {
    index: Vec<u8>,
    partitions: u32,
    pub segment_bytes: u64,
}

impl Trailer {
    pub fn add_partition(&mut self, segments: &[Segment]) {
        let row = self.index.len();
        self.index.put_u64_le(self.segment_bytes);
        for segment in segments {
            self.index.put_u64_le(segment.bytes);
            self.index.put_u32_le(segment.crc);
            self.segment_bytes = self.segment_bytes.saturating_add(segment.bytes);
        }
        self.index.put_u32_le(row_crc(&self.index[row..], self.partitions));
        self.partitions += 1;
    }

    /// `results` are the outputs' encoded results, back to back.
    pub fn write(self, results: &[u8], mut file: impl Write) -> io::Result<()> {
        let (results_start, mut bytes) = (self.segment_bytes + self.index.len() as u64, self.index);
        bytes.put_slice(results);
        bytes.put_u64_le(self.segment_bytes);
        bytes.put_u64_le(results_start);
        bytes.put_u32_le(crc32fast::hash(results));
        bytes.put_slice(&FORMAT.header());
        file.write_all(&bytes)
    }
}

/// Returns where the index starts, and the encoded results.
pub fn read_results(file: &File) -> io::Result<(u64, Vec<u8>)> {
    let results_end = file.metadata()?.len().checked_sub(FOOTER_BYTES as u64).ok_or_else(damaged)?;
    let mut footer = [0; FOOTER_BYTES];
    file.read_exact_at(&mut footer, results_end)?;
    let mut fields = &footer[..];
    let (index_start, results_start, crc) = (fields.get_u64_le(), fields.get_u64_le(), fields.get_u32_le());
    FORMAT.check(fields).map_err(io::Error::other)?;
    let length = results_end.checked_sub(results_start).filter(|&length| length <= MAX_RESULTS_BYTES as u64);
    let mut results = vec![0; length.filter(|_| index_start <= results_start).ok_or_else(damaged)? as usize];
    file.read_exact_at(&mut results, results_start)?;
    if crc32fast::hash(&results) == crc { Ok((index_start, results)) } else { Err(damaged()) }
}

pub fn describe(file: &File) -> io::Result<(Layout, Vec<AttemptSuccess>)> {
    let (segment_bytes, results) = read_results(file)?;
    let mut rest = &results[..];
    let successes = std::iter::from_fn(|| (!rest.is_empty()).then(|| codec::decode_from(&mut rest)));
    let successes: Vec<_> = successes.collect::<Result<_, _>>().map_err(io::Error::other)?;
    Ok((Layout { segment_bytes, outputs: successes.len() }, successes))
}

/// Whether the error means that the output is lost, and is not a passing shortage of descriptors or memory.
pub fn is_output_damaged(error: &io::Error) -> bool {
    !matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

pub fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the map's output is damaged")
}
