//! Sorted records on disk, as spills and as the segments of a map's output.
//!
//! A run is a sequence of blocks of whole records. A block opens with `CR`, a version, a byte that is 1 for LZ4, and
//! then as little-endian `u32`s its stored length, its unpacked length and the CRC-32 of its stored bytes.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3Default;

use super::record::{RecordLayout, append};
use crate::cpu::{CACHE_LINE_BYTES, prefetch};
use crate::limits::{MAX_EMITTED_BYTES, MemoryBudget};
use crate::page_cache;
use crate::protocol::{Fault, Segment};
use crate::task::Task;

const MAGIC_AND_VERSION: [u8; 3] = *b"CR\x01";
const HEADER_BYTES: usize = 16;
const MAX_BLOCK_BYTES: usize = MAX_EMITTED_BYTES + (1 << 20);
const PREFETCH_BYTES: usize = 1024;
/// One byte of an LZ4 block lengthens a match by at most this.
const LZ4_BEST_RATIO: usize = 255;

/// Where a run is.
#[derive(Clone)]
pub(crate) enum Run {
    /// In a file of this task.
    Spill { file: Arc<File>, range: Range<u64> },
    /// With the worker, which is asked only when the run's turn comes, since descriptors are few.
    Segment { map: u32 },
    /// A segment in the worker's file of copies, which is open already.
    Copy { map: u32, file: Arc<File>, range: Range<u64> },
}

/// Writes runs back to back in one file.
pub(super) struct RunWriter {
    task: Task,
    budget: MemoryBudget,
    file: Arc<File>,
    /// Sealed blocks, and from `block_start` on the open one.
    pending: Vec<u8>,
    block_start: usize,
    packed: Vec<u8>,
    run: Range<u64>,
    run_crc: crc32fast::Hasher,
    /// Absent for a spill, which nothing compares.
    digest: Option<Xxh3Default>,
}

impl RunWriter {
    pub fn new(task: &Task, file: File) -> Self {
        Self {
            task: task.clone(),
            budget: task.budget(),
            file: Arc::new(file),
            pending: vec![0; HEADER_BYTES],
            block_start: 0,
            packed: Vec::new(),
            run: 0..0,
            run_crc: crc32fast::Hasher::new(),
            digest: Some(Xxh3Default::new()),
        }
    }

    /// Writes to a file that vanishes with its last run.
    pub fn temporary(task: &Task) -> Result<Self, Fault> {
        let file = tempfile::tempfile_in(&task.spec().scratch).map_err(|cause| task.scratch_failed(cause))?;
        Ok(Self { digest: None, ..Self::new(task, file) })
    }

    /// Adds the encoded record that lies there in `buffer`.
    #[inline(always)]
    pub fn push(&mut self, buffer: &[u8], record: Range<usize>) -> Result<(), Fault> {
        append(&mut self.pending, buffer, record);
        if self.pending.len() - self.block_start >= self.budget.block_bytes + HEADER_BYTES {
            self.seal_block()?;
        }
        Ok(())
    }

    /// The run can be read once [`flush`](Self::flush) has been called.
    pub fn end_run(&mut self) -> Result<(Run, Segment), Fault> {
        if self.pending.len() > self.block_start + HEADER_BYTES {
            self.seal_block()?;
        }
        let range = self.run.clone();
        self.run.start = range.end;
        self.digest.iter_mut().for_each(|digest| digest.update(&range.end.to_le_bytes()));
        let segment = Segment { bytes: range.end - range.start, crc: std::mem::take(&mut self.run_crc).finalize() };
        Ok((Run::Spill { file: self.file.clone(), range }, segment))
    }

    /// Covers every byte, and where each run ends. The blocks' CRCs would not do: records that end in their own CRC
    /// can change and leave those as they were.
    pub fn digest(&self) -> u64 {
        self.digest.as_ref().expect("a spill is not asked for its digest").digest()
    }

    /// Writes the sealed blocks.
    pub fn flush(&mut self) -> Result<(), Fault> {
        self.write(self.block_start)
    }

    fn write(&mut self, bytes: usize) -> Result<(), Fault> {
        (&*self.file).write_all(&self.pending[..bytes]).map_err(|cause| self.task.scratch_failed(cause))?;
        self.pending.drain(..bytes);
        self.block_start -= bytes;
        self.task.progress();
        Ok(())
    }

    fn seal_block(&mut self) -> Result<(), Fault> {
        let body = self.block_start + HEADER_BYTES;
        let unpacked_bytes = self.pending.len() - body;
        let packed = self.task.spec().compress_shuffle && self.pack(body);

        let (header, stored) = self.pending[self.block_start..].split_at_mut(HEADER_BYTES);
        let [m, a, version] = MAGIC_AND_VERSION;
        let mut stored_crc = crc32fast::Hasher::new();
        stored_crc.update(stored);
        let [stored_bytes, unpacked_bytes, crc] =
            [stored.len() as u32, unpacked_bytes as u32, stored_crc.clone().finalize()].map(u32::to_le_bytes);
        header.copy_from_slice([[m, a, version, packed.into()], stored_bytes, unpacked_bytes, crc].as_flattened());
        self.run_crc.update(header);
        self.run_crc.combine(&stored_crc);
        let block = &self.pending[self.block_start..];
        self.digest.iter_mut().for_each(|digest| digest.update(block));
        self.run.end += (self.pending.len() - self.block_start) as u64;

        self.block_start = self.pending.len();
        self.pending.extend_from_slice(&[0; HEADER_BYTES]);
        // The page cache takes an aligned write in one large page, and any other in many small ones.
        let unaligned_bytes = (self.run.end % self.budget.io_bytes as u64) as usize;
        if self.block_start > unaligned_bytes { self.write(self.block_start - unaligned_bytes) } else { Ok(()) }
    }

    /// Compresses the pending bytes from `body` on, if that makes them fewer.
    fn pack(&mut self, body: usize) -> bool {
        let records = &self.pending[body..];
        self.packed.resize(lz4_flex::block::get_maximum_output_size(records.len()), 0);
        match lz4_flex::compress_into(records, &mut self.packed) {
            Ok(length) if length < records.len() => {
                self.pending.truncate(body);
                self.pending.extend_from_slice(&self.packed[..length]);
                true
            }
            _ => false,
        }
    }
}

/// Reads the records of one run.
pub(super) struct RunReader {
    task: Task,
    file: Arc<File>,
    start: u64,
    /// What follows `header` in the file.
    unread: Range<u64>,
    /// The map whose segment this is.
    map: Option<u32>,
    /// Of the next block. It is read along with the block before it.
    header: Option<[u8; HEADER_BYTES]>,
    block: Vec<u8>,
    block_bytes: usize,
    packed: Vec<u8>,
    /// Where the next record starts in `block`.
    next: usize,
}

impl RunReader {
    /// The reader stands before the first record.
    pub fn open(task: &Task, run: Run) -> Result<Self, Fault> {
        let (file, unread, map) = match run {
            Run::Spill { file, range } => (file, range, None),
            Run::Copy { map, file, range } => (file, range, Some(map)),
            Run::Segment { map } => task.segment(map).map(|(file, range)| (Arc::new(file), range, Some(map)))?,
        };
        let (block, packed, next) = Default::default();
        let (task, start) = (task.clone(), unread.start);
        let mut reader = Self { task, file, start, unread, map, header: None, block, block_bytes: 0, packed, next };
        let first = reader.read_stored(0).and_then(|()| reader.read_block());
        first.map_err(|cause| reader.failed(cause))?;
        Ok(reader)
    }

    pub fn buffered_bytes(&self) -> usize {
        self.block.len() + self.packed.len()
    }

    /// Visits up to `most` more records, all of one block, or none if the run has ended.
    #[inline(always)]
    pub fn visit_next(&mut self, most: usize, mut visit: impl FnMut(&[u8], RecordLayout)) -> Result<(), Fault> {
        if self.next == self.block_bytes {
            if self.header.is_none() {
                self.release_pages();
                return Ok(());
            }
            self.read_block().map_err(|cause| self.failed(cause))?;
        }
        let (records, mut next) = (&self.block[..self.block_bytes], self.next);
        for _ in 0..most {
            if next == records.len() {
                break;
            }
            let Some(layout) = RecordLayout::parse(records, next) else { return Err(self.failed(damaged())) };
            // A processor follows only a few streams by itself, and the blocks of a wide merge outgrow its cache.
            prefetch(records, layout.end + PREFETCH_BYTES);
            prefetch(records, layout.end + PREFETCH_BYTES + CACHE_LINE_BYTES);
            visit(&self.block, layout);
            next = layout.end;
        }
        self.next = next;
        Ok(())
    }

    /// The block of the records that were visited last.
    #[inline(always)]
    pub fn block(&self) -> &[u8] {
        &self.block
    }

    /// A large page that two segments share is left to the later one, whose reduce tends to end later.
    fn release_pages(&self) {
        if self.map.is_some() && self.task.releases_segments() {
            let page_start = |offset: u64| offset - offset % self.task.budget().io_bytes as u64;
            page_cache::release(&self.file, page_start(self.start)..page_start(self.unread.end));
        }
    }

    fn read_block(&mut self) -> io::Result<()> {
        let Some(header) = self.header else { return Ok(()) };
        let field = |index: usize| u32::from_le_bytes(header.as_chunks().0[index]);
        let (stored_bytes, unpacked_bytes) = (field(1) as usize, field(2) as usize);
        check(header[..3] == MAGIC_AND_VERSION && stored_bytes <= unpacked_bytes && unpacked_bytes <= MAX_BLOCK_BYTES)?;
        // The checksum does not cover this length, and it is about to be allocated.
        check(unpacked_bytes <= stored_bytes * LZ4_BEST_RATIO)?;
        check(unpacked_bytes > 0 && header[3] == u8::from(stored_bytes < unpacked_bytes))?;
        self.read_stored(stored_bytes)?;
        check(crc32fast::hash(&self.block[..stored_bytes]) == field(3))?;
        if stored_bytes < unpacked_bytes {
            std::mem::swap(&mut self.block, &mut self.packed);
            self.block.resize(unpacked_bytes, 0);
            let unpacked = lz4_flex::decompress_into(&self.packed[..stored_bytes], &mut self.block);
            check(unpacked.is_ok_and(|length| length == unpacked_bytes))?;
        }
        (self.next, self.block_bytes) = (0, unpacked_bytes);
        Ok(())
    }

    /// Reads `length` bytes into `block`, and the header after them unless the run ends there.
    fn read_stored(&mut self, length: usize) -> io::Result<()> {
        let left = self.unread.end - self.unread.start;
        let total = if left == length as u64 { length } else { length + HEADER_BYTES };
        check(total as u64 <= left)?;
        if total > self.block.capacity() || total < self.block.capacity() / 4 {
            self.block = Vec::with_capacity(total + total / 8);
        }
        self.block.resize(total, 0);
        self.file.read_exact_at(&mut self.block, self.unread.start)?;
        self.header = self.block[length..].first_chunk().copied();
        self.unread.start += total as u64;
        self.task.consume(if self.map.is_some() { total } else { 0 });
        Ok(())
    }

    fn failed(&self, cause: io::Error) -> Fault {
        match self.map {
            Some(map) => self.task.fail(Fault::BadSegment { map }),
            None => self.task.scratch_failed(cause),
        }
    }
}

fn check(holds: bool) -> io::Result<()> {
    if holds { Ok(()) } else { Err(damaged()) }
}

fn damaged() -> io::Error {
    io::Error::other("a spill came back damaged")
}
