//! A buffer that slides over a stream and grows to hold a whole record.

use std::io::{self, Read};
use std::ops::Range;

use super::reader::{Frame, Reader};
use crate::{MAX_RECORD_BYTES, Result};

/// Room for what ends a record of the greatest length.
const MAX_FRAME_BYTES: usize = MAX_RECORD_BYTES + 4096;

pub(crate) struct Window<R> {
    stream: R,
    buffer: Vec<u8>,
    held: Range<usize>,
    /// Of the first byte held, in the stream.
    pub offset: u64,
    at_end: bool,
    read_bytes: usize,
}

impl<R: Read> Window<R> {
    /// `buffer` is only memory to reuse.
    pub fn new(stream: R, buffer: Vec<u8>, read_bytes: usize) -> Self {
        Self { stream, buffer, held: 0..0, offset: 0, at_end: false, read_bytes }
    }

    pub fn into_buffer(self) -> Vec<u8> {
        self.buffer
    }

    /// Reads the stream to its end.
    pub fn discard(mut self) -> io::Result<()> {
        io::copy(&mut self.stream, &mut io::sink()).map(drop)
    }

    #[inline]
    pub fn held(&self) -> &[u8] {
        &self.buffer[self.held.clone()]
    }

    /// Whether the stream ends with what is held.
    pub fn at_end(&self) -> bool {
        self.at_end
    }

    #[inline]
    pub fn consume(&mut self, length: usize) -> &[u8] {
        self.offset += length as u64;
        self.held.start += length;
        self.just_consumed(length)
    }

    #[inline]
    pub fn just_consumed(&self, length: usize) -> &[u8] {
        &self.buffer[self.held.start - length..self.held.start]
    }

    /// What is held, which is `length` bytes or more unless the stream ends first.
    pub fn at_least(&mut self, length: usize) -> io::Result<&[u8]> {
        while self.held.len() < length && !self.at_end {
            self.fill()?;
        }
        Ok(self.held())
    }

    /// Reads more: so much that a long record, which is searched again after each call, costs linear time.
    pub fn fill(&mut self) -> io::Result<()> {
        let kept = self.held.len();
        let room = kept.min(MAX_FRAME_BYTES.saturating_sub(kept) + 1).max(self.read_bytes);
        self.buffer.copy_within(self.held.clone(), 0);
        self.held = 0..kept;
        if self.buffer.len() < kept + room {
            self.buffer.resize(kept + room, 0);
        }
        while self.held.end - kept <= kept.min(room - 1) / 2 && !self.at_end {
            match self.stream.read(&mut self.buffer[self.held.end..kept + room]) {
                Ok(read) => (self.held.end, self.at_end) = (self.held.end + read, read == 0),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(())
    }

    /// Consumes the next record, if it starts before `end`, and returns its offset and body.
    #[inline]
    pub fn next_record(&mut self, reader: &dyn Reader, end: u64) -> Result<Option<(u64, &[u8])>> {
        while self.offset < end && !self.at_least(1)?.is_empty() {
            let (offset, held) = (self.offset, self.held.len());
            let frame = reader.read(self.held(), self.at_end);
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

fn too_long(offset: u64) -> crate::Error {
    let limit = MAX_RECORD_BYTES >> 20;
    format!("the record at byte {offset} is longer than the limit of {limit} MiB; check --format and --delimiter")
        .into()
}
