//! Where a record begins and ends in a stream of bytes.

use std::ops::Range;

use memchr::memchr2;

/// What a [`Reader`](crate::formats::Reader) found.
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
pub(in crate::formats) fn up_to_line_end(bytes: &[u8], end: Option<usize>, at_end: bool) -> Frame {
    let (end, length) = match end.map(|end| (end, &bytes[end..])) {
        Some((end, [b'\r', b'\n', ..])) => (end, end + 2),
        None | Some((_, [b'\r'])) if !at_end => return Frame::Incomplete,
        Some((end, _)) => (end, end + 1),
        None => (bytes.len(), bytes.len()),
    };
    Frame::Record { body: 0..end, length }
}

/// The line that `bytes` starts with. A line ends at LF, CRLF or a lone CR.
#[inline]
pub(in crate::formats) fn line(bytes: &[u8], at_end: bool) -> Frame {
    up_to_line_end(bytes, memchr2(b'\n', b'\r', bytes), at_end)
}
