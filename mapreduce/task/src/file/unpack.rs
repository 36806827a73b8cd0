//! Decompresses a file, choosing the codec by its content.

use std::io::{self, BufReader, Cursor, Read};

use super::content::{self, HEAD_BYTES};
use crate::codec::{self, Codec};

/// How many compressions and archives may lie within each other. Some files unpack to themselves.
pub(super) const MAX_LAYERS: usize = 8;

const PACKED_READ_BYTES: usize = 128 << 10;

/// Bytes that are read in order.
pub type Stream<'a> = Box<dyn Read + 'a>;

/// A file's content, of which the first bytes have been read.
pub struct Unpacked<'a> {
    /// The first 4 KiB, or all if there are fewer.
    pub head: Vec<u8>,
    rest: Stream<'a>,
    pub(crate) was_packed: bool,
}

impl<'a> Unpacked<'a> {
    /// `named` is the codec that the file's name suggests. It counts only where the content leaves it open.
    pub fn new(stored: impl Read + 'a, named: Option<Codec>) -> io::Result<Self> {
        Self::as_is(Box::new(stored))?.unpack(named)
    }

    pub(crate) fn unpack(self, mut named: Option<Codec>) -> io::Result<Self> {
        let mut file = self;
        for _ in 0..MAX_LAYERS {
            let Some(codec) = content::codec(&file.head, named.take()) else { return Ok(file) };
            let packed = BufReader::with_capacity(PACKED_READ_BYTES, file.into_stream());
            file = Self { was_packed: true, ..Self::as_is(codec::unpack(codec, packed)?)? };
        }
        Err(too_deep())
    }

    /// Reads the first bytes, without decompressing.
    pub(crate) fn as_is(mut rest: Stream<'a>) -> io::Result<Self> {
        let mut head = Vec::with_capacity(HEAD_BYTES);
        rest.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut head)?;
        Ok(Self { head, rest, was_packed: false })
    }

    /// All of the content, from its start.
    pub fn into_stream(self) -> Stream<'a> {
        Box::new(Cursor::new(self.head).chain(self.rest))
    }
}

pub(super) fn too_deep() -> io::Error {
    io::Error::other(format!("it is packed more than {MAX_LAYERS} times over"))
}
