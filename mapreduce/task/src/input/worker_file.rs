//! The stored bytes of an input file, as the worker supplies them: verified ranges of local files, or streams.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::file::RandomAccess;
use crate::protocol::{CHECKSUM_BLOCK_BYTES, Fault, FileSplit, TaskRequest, WorkerReply};
use crate::task::Task;

const BLOCK_BYTES: usize = CHECKSUM_BLOCK_BYTES as usize;

/// The file behind one of the task's file splits.
#[derive(Clone)]
pub(super) struct WorkerFile {
    task: Task,
    /// The index of the file split, by which the worker knows the file.
    file_split: u32,
    /// Reading these bytes is what counts as the task's progress.
    split: Range<u64>,
    file_bytes: u64,
}

impl WorkerFile {
    pub fn new(task: &Task, index: u32, split: &FileSplit) -> Self {
        Self { task: task.clone(), file_split: index, split: split.start..split.end, file_bytes: split.file_bytes }
    }

    pub fn reader(&self, range: Range<u64>) -> WorkerReader {
        WorkerReader { file: self.clone(), offset: range.start, supply: None, supply_end: range.start, range }
    }
}

impl RandomAccess for WorkerFile {
    fn size(&self) -> u64 {
        self.file_bytes
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file_bytes.saturating_sub(offset).min(buffer.len() as u64);
        self.reader(offset..offset + length).read_exact(&mut buffer[..length as usize]).map(|()| length as usize)
    }

    fn stream(self: Arc<Self>, range: Range<u64>) -> Box<dyn Read + Send> {
        Box::new(self.reader(range))
    }
}

/// Reads a file from the start of a range, and past its end if the last record needs that.
pub(super) struct WorkerReader {
    file: WorkerFile,
    range: Range<u64>,
    offset: u64,
    /// What the worker gave for the last request.
    supply: Option<ByteSource>,
    /// The offset at which `supply` is used up.
    supply_end: u64,
}

enum ByteSource {
    Stream(File),
    Local(LocalSpan),
}

impl WorkerReader {
    fn ask(&mut self, suspect: bool) -> Result<(), Fault> {
        self.supply = None;
        // Beyond the range the requests start small, since the bytes are probably remote, and then double.
        let wanted = if self.offset < self.range.end {
            self.range.end - self.offset
        } else {
            (self.offset - self.range.end).max(4096)
        };
        let length = wanted.min(self.file.file_bytes - self.offset);
        let request = TaskRequest::Read { file_split: self.file.file_split, offset: self.offset, length, suspect };
        let (supply, supplied) = match self.file.task.ask(request)? {
            (WorkerReply::Stream { length }, Some(file)) => (ByteSource::Stream(file), length),
            (WorkerReply::Range { start, span, lead, length, checksums }, Some(file))
                if !suspect && lead + length <= span =>
            {
                (
                    ByteSource::Local(LocalSpan {
                        file,
                        start,
                        span,
                        at: lead,
                        checksums,
                        block: Vec::new(),
                        cached: None,
                    }),
                    length,
                )
            }
            _ => return Err(self.file.task.fail(Fault::Worker)),
        };
        (self.supply, self.supply_end) = (Some(supply), self.offset + supplied);
        Ok(())
    }

    fn read_supply(&mut self, buffer: &mut [u8]) -> Result<usize, Fault> {
        let length = (self.supply_end - self.offset).min(buffer.len() as u64) as usize;
        let read = match &mut self.supply {
            Some(ByteSource::Stream(file)) => {
                rustix::io::retry_on_intr(|| rustix::io::read(&*file, &mut buffer[..length])).ok()
            }
            Some(ByteSource::Local(local)) => match local.read(&mut buffer[..length]) {
                None => return self.ask(true).and_then(|()| self.read_supply(buffer)),
                read => read,
            },
            None => None,
        };
        read.filter(|&read| read > 0).ok_or_else(|| self.file.task.fail(Fault::Worker))
    }
}

impl Read for WorkerReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.offset >= self.file.file_bytes || buffer.is_empty() {
            return Ok(0);
        }
        if self.offset == self.supply_end {
            self.ask(false).map_err(io::Error::other)?;
        }
        let read = self.read_supply(buffer).map_err(io::Error::other)?;
        let (start, split) = (self.offset, &self.file.split);
        self.offset += read as u64;
        let within_split = self.offset.min(self.range.end).min(split.end).saturating_sub(start.max(split.start));
        self.file.task.consume(within_split as usize);
        Ok(read)
    }
}

/// A span of a file on this machine.
struct LocalSpan {
    file: File,
    start: u64,
    span: u64,
    /// The position of the next byte, from the span's start.
    at: u64,
    checksums: Vec<u32>,
    /// A verified block, for reads of less than one checksum covers. `cached` is its position.
    block: Vec<u8>,
    cached: Option<u64>,
}

impl LocalSpan {
    /// `None` if the file is cut short, unreadable or corrupt.
    fn read(&mut self, buffer: &mut [u8]) -> Option<usize> {
        let lead = self.at as usize % BLOCK_BYTES;
        let length = if self.checksums.is_empty() {
            self.read_verified(buffer, self.at)?
        } else if lead == 0 && buffer.len() >= BLOCK_BYTES {
            let whole = buffer.len() / BLOCK_BYTES * BLOCK_BYTES;
            self.read_verified(&mut buffer[..whole], self.at)?
        } else {
            let block_at = self.at - lead as u64;
            if self.cached != Some(block_at) {
                let mut block = std::mem::take(&mut self.block);
                block.resize((self.span - block_at).min(CHECKSUM_BLOCK_BYTES) as usize, 0);
                self.read_verified(&mut block, block_at)?;
                (self.block, self.cached) = (block, Some(block_at));
            }
            (&self.block[lead..]).read(buffer).ok()?
        };
        self.at += length as u64;
        Some(length)
    }

    fn read_verified(&self, buffer: &mut [u8], at: u64) -> Option<usize> {
        self.file.read_exact_at(buffer, self.start + at).ok()?;
        let mut blocks = buffer.chunks(BLOCK_BYTES).zip(at as usize / BLOCK_BYTES..);
        let intact = |(block, index)| self.checksums.get(index) == Some(&crc32fast::hash(block));
        (self.checksums.is_empty() || blocks.all(intact)).then_some(buffer.len())
    }
}
