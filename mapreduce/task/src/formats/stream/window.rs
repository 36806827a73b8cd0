//! A buffer that slides over a stream and grows to hold a whole record.

use std::io::{self, Read};
use std::ops::Range;

use super::frame::Frame;
use crate::error::{Error, Result};
use crate::limits::MAX_RECORD_BYTES;

/// The longest record, and some bytes more for whatever ends it.
const MAX_FRAME_BYTES: usize = MAX_RECORD_BYTES + 4096;

/// The bytes of a stream that have been read but not yet consumed.
pub struct Window<R> {
    stream: R,
    buffer: Vec<u8>,
    held: Range<usize>,
    /// Where the first byte that is held lies in the stream.
    pub offset: u64,
    at_end: bool,
    read_bytes: usize,
}

impl<R: Read> Window<R> {
    /// `buffer` is only memory to reuse.
    pub(in crate::formats) fn new(stream: R, buffer: Vec<u8>, read_bytes: usize) -> Self {
        Self { stream, buffer, held: 0..0, offset: 0, at_end: false, read_bytes }
    }

    pub(super) fn into_buffer(self) -> Vec<u8> {
        self.buffer
    }

    /// Reads the stream to its end.
    pub(super) fn discard(&mut self) -> io::Result<()> {
        io::copy(&mut self.stream, &mut io::sink()).map(drop)
    }

    /// The bytes that have been read but not consumed.
    #[inline]
    pub fn held(&self) -> &[u8] {
        &self.buffer[self.held.clone()]
    }

    /// Whether the stream ends with what is held.
    pub fn at_end(&self) -> bool {
        self.at_end
    }

    /// Moves past `length` of the bytes that are held, and returns them.
    #[inline]
    pub fn consume(&mut self, length: usize) -> &[u8] {
        self.offset += length as u64;
        self.held.start += length;
        self.just_consumed(length)
    }

    #[inline]
    pub(super) fn just_consumed(&self, length: usize) -> &[u8] {
        &self.buffer[self.held.start - length..self.held.start]
    }

    /// What is held, which is `length` bytes or more unless the stream ends first.
    pub fn at_least(&mut self, length: usize) -> io::Result<&[u8]> {
        while self.held.len() < length && !self.at_end {
            self.fill()?;
        }
        Ok(self.held())
    }

    /// Reads more. A long record is searched again after each call, so what is held grows by half at least, which
    /// keeps the total time linear.
    pub fn fill(&mut self) -> io::Result<()> {
        let kept = self.held.len();
        let free_bytes = kept.min(MAX_FRAME_BYTES.saturating_sub(kept) + 1).max(self.read_bytes);
        self.buffer.copy_within(self.held.clone(), 0);
        self.held = 0..kept;
        if self.buffer.len() < kept + free_bytes {
            self.buffer.resize(kept + free_bytes, 0);
        }
        while self.held.end - kept <= kept.min(free_bytes - 1) / 2 && !self.at_end {
            match self.stream.read(&mut self.buffer[self.held.end..kept + free_bytes]) {
                Ok(read) => (self.held.end, self.at_end) = (self.held.end + read, read == 0),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(())
    }

    /// Consumes the next record, if it starts before `end`, and returns its offset and body.
    #[inline]
    pub(in crate::formats) fn next_record(
        &mut self,
        end: u64,
        mut find_frame: impl FnMut(&[u8], bool) -> Result<Frame>,
    ) -> Result<Option<(u64, &[u8])>> {
        while self.offset < end && !self.at_least(1)?.is_empty() {
            let (offset, held) = (self.offset, self.held.len());
            let frame = find_frame(self.held(), self.at_end);
            match frame.map_err(|cause| format!("{cause} (in the record at byte {offset})"))? {
                Frame::Record { body, .. } if body.len() > MAX_RECORD_BYTES => return Err(too_long(offset)),
                Frame::Record { body, length }
                    if (1..=held).contains(&length) && body.start <= body.end && body.end <= length =>
                {
                    return Ok(Some((offset, &self.consume(length)[body])));
                }
                Frame::Skip(length) if (1..=held).contains(&length) => _ = self.consume(length),
                Frame::Incomplete if self.at_end => {
                    return Err(format!("it ends within the record at byte {offset}").into());
                }
                Frame::Incomplete if held > MAX_FRAME_BYTES => return Err(too_long(offset)),
                Frame::Incomplete => self.fill()?,
                frame => return Err(format!("the reader answered {frame:?} for {held} bytes at byte {offset}").into()),
            }
        }
        Ok(None)
    }
}

fn too_long(offset: u64) -> Error {
    let limit = MAX_RECORD_BYTES >> 20;
    format!("the record at byte {offset} is longer than the limit of {limit} MiB; check --format and --delimiter")
        .into()
}
