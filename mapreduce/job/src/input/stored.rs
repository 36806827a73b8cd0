//! The stored bytes of an input file, as the worker supplies them: verified ranges of local files, or streams.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::Task;
use crate::protocol::{CHECKSUM_BLOCK_BYTES, Fault, Piece, Reply, Request};

const BLOCK_BYTES: usize = CHECKSUM_BLOCK_BYTES as usize;

/// Reads a file from the start of a range, and past its end if the last record needs that.
pub(super) struct Stored {
    task: Task,
    piece: u32,
    range: Range<u64>,
    file_bytes: u64,
    offset: u64,
    supply: Option<Supply>,
    /// The offset at which `supply` is used up.
    supply_end: u64,
}

enum Supply {
    Stream(File),
    Local(Local),
}

impl Stored {
    pub fn new(task: &Task, index: u32, piece: &Piece, range: Range<u64>) -> Self {
        let (offset, file_bytes) = (range.start, piece.file_bytes);
        Self { task: task.clone(), piece: index, range, file_bytes, offset, supply: None, supply_end: offset }
    }

    fn ask(&mut self, suspect: bool) -> Result<(), Fault> {
        self.supply = None;
        // Beyond the range the requests start small, since the bytes are probably remote, and then double.
        let wanted = if self.offset < self.range.end {
            self.range.end - self.offset
        } else {
            (self.offset - self.range.end).max(4096)
        };
        let length = wanted.min(self.file_bytes - self.offset);
        let request = Request::Read { piece: self.piece, offset: self.offset, length, suspect };
        let (supply, supplied) = match self.task.ask(request)? {
            (Reply::Stream { length }, Some(file)) => (Supply::Stream(file), length),
            (Reply::Range { start, span, lead, length, checksums }, Some(file))
                if !suspect && lead + length <= span =>
            {
                (
                    Supply::Local(Local { file, start, span, at: lead, checksums, block: Vec::new(), cached: None }),
                    length,
                )
            }
            _ => return Err(self.task.fail(Fault::Worker)),
        };
        (self.supply, self.supply_end) = (Some(supply), self.offset + supplied);
        Ok(())
    }

    fn read_supply(&mut self, buffer: &mut [u8]) -> Result<usize, Fault> {
        let length = (self.supply_end - self.offset).min(buffer.len() as u64) as usize;
        let read = match &mut self.supply {
            Some(Supply::Stream(file)) => {
                rustix::io::retry_on_intr(|| rustix::io::read(&*file, &mut buffer[..length])).ok()
            }
            Some(Supply::Local(local)) => match local.read(&mut buffer[..length]) {
                None => return self.ask(true).and_then(|()| self.read_supply(buffer)),
                read => read,
            },
            None => None,
        };
        read.filter(|&read| read > 0).ok_or_else(|| self.task.fail(Fault::Worker))
    }
}

impl Read for Stored {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.offset >= self.file_bytes || buffer.is_empty() {
            return Ok(0);
        }
        if self.offset == self.supply_end {
            self.ask(false).map_err(io::Error::other)?;
        }
        let read = self.read_supply(buffer).map_err(io::Error::other)?;
        self.task.consume(self.range.end.saturating_sub(self.offset).min(read as u64) as usize);
        self.offset += read as u64;
        Ok(read)
    }
}

impl Seek for Stored {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let offset = seek_target(to, self.offset, self.file_bytes)?;
        if offset != self.offset {
            // Requests start small again, since the next seek may come soon.
            (self.offset, self.supply_end, self.supply, self.range) = (offset, offset, None, offset..offset);
        }
        Ok(offset)
    }
}

/// Where a seek from `offset` leads in a file of this length.
pub fn seek_target(to: SeekFrom, offset: u64, length: u64) -> io::Result<u64> {
    let target = match to {
        SeekFrom::Start(target) => Some(target),
        SeekFrom::End(by) => length.checked_add_signed(by),
        SeekFrom::Current(by) => offset.checked_add_signed(by),
    };
    Ok(target.ok_or(io::ErrorKind::InvalidInput)?)
}

/// A span of a file on this machine.
struct Local {
    file: File,
    start: u64,
    span: u64,
    /// From the span's start.
    at: u64,
    checksums: Vec<u32>,
    /// For reads of less than a checksum covers.
    block: Vec<u8>,
    cached: Option<u64>,
}

impl Local {
    /// `None` if the file is cut, unreadable or rotten.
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
