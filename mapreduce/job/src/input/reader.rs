//! Finding where records begin and end: the trait, and the readers of the built-in formats.

use std::ops::Range;

use memchr::{memchr2, memmem};

use crate::Result;

/// Cuts files of a new kind into records; see [`Setup::reader`](crate::Setup::reader).
///
/// The engine does the buffering and unpacking. It splits a large file by running the reader over it once, so the
/// answer must depend on nothing but the arguments.
pub trait Reader: Send + Sync + 'static {
    /// Says what `bytes` begins with. It is not empty, and starts at the start of a file or where the last frame
    /// ended. `at_end` says that the file ends with it. An error marks the file as undecodable.
    fn read(&self, bytes: &[u8], at_end: bool) -> Result<Frame>;
}

/// What a [`Reader`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Frame {
    /// A record.
    Record {
        /// The bytes that the map gets.
        body: Range<usize>,
        /// The bytes that it takes up in the file: at least one, and `body` among them.
        length: usize,
    },
    /// This many bytes, at least one, are no record.
    Skip(usize),
    /// More bytes are needed. At the end of a file this means that the file is cut short.
    Incomplete,
}

/// The record that ends at the line end at `end`, or with the bytes if there is none.
#[inline]
pub(super) fn up_to_line_end(bytes: &[u8], end: Option<usize>, at_end: bool) -> Frame {
    let (end, length) = match end.map(|end| (end, &bytes[end..])) {
        Some((end, [b'\r', b'\n', ..])) => (end, end + 2),
        None | Some((_, [b'\r'])) if !at_end => return Frame::Incomplete,
        Some((end, _)) => (end, end + 1),
        None => (bytes.len(), bytes.len()),
    };
    Frame::Record { body: 0..end, length }
}

/// A line ends at LF, CRLF or a lone CR.
pub(super) struct Lines;

impl Reader for Lines {
    #[inline]
    fn read(&self, bytes: &[u8], at_end: bool) -> Result<Frame> {
        Ok(up_to_line_end(bytes, memchr2(b'\n', b'\r', bytes), at_end))
    }
}

/// Lines, but for blank ones.
pub(super) struct JsonLines;

impl Reader for JsonLines {
    fn read(&self, bytes: &[u8], at_end: bool) -> Result<Frame> {
        Ok(match Lines.read(bytes, at_end)? {
            Frame::Record { body, length } if bytes[body.clone()].trim_ascii_start().is_empty() => Frame::Skip(length),
            frame => frame,
        })
    }
}

pub(super) struct Delimited(pub memmem::Finder<'static>);

impl Reader for Delimited {
    fn read(&self, bytes: &[u8], at_end: bool) -> Result<Frame> {
        Ok(match self.0.find(bytes) {
            Some(end) => Frame::Record { body: 0..end, length: end + self.0.needle().len() },
            None => up_to_line_end(bytes, None, at_end),
        })
    }
}

/// So many lines make a record. The last of a file may have fewer.
pub(super) struct LineGroups(pub u32);

impl Reader for LineGroups {
    fn read(&self, bytes: &[u8], at_end: bool) -> Result<Frame> {
        let (mut end, mut taken) = (0, 0);
        for _ in 0..self.0 {
            if at_end && taken == bytes.len() {
                break;
            }
            let Frame::Record { body, length } = Lines.read(&bytes[taken..], at_end)? else {
                return Ok(Frame::Incomplete);
            };
            (end, taken) = (taken + body.end, taken + length);
        }
        Ok(Frame::Record { body: 0..end, length: taken })
    }
}

pub(super) struct WholeFile;

impl Reader for WholeFile {
    fn read(&self, bytes: &[u8], at_end: bool) -> Result<Frame> {
        Ok(up_to_line_end(bytes, None, at_end))
    }
}
