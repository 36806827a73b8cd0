//! What a map is given: a record, or a block of them.

use std::ops::Deref;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::csv::{self, Csv};
use crate::output::render;
use crate::protocol::Format;
use crate::{Result, value};

pub(super) struct InputFile {
    pub path: String,
    /// Whether it lies in an archive, whose path is the start of its own.
    pub is_member: bool,
    pub piece: u32,
    pub format: Format,
    pub csv: Option<Csv>,
}

/// One record of the input: a line without its end, a CSV row, a kv pair or a whole file. It dereferences to its bytes.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    bytes: &'a [u8],
    offset: u64,
    file: &'a InputFile,
}

impl<'a> Record<'a> {
    /// The bytes, which need not be UTF-8.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The path of the record's file. That of an archive's member goes on after the archive's, as in `logs.tar/a.log`.
    pub fn path(&self) -> &'a str {
        &self.file.path
    }

    /// Where the record starts in its file, after unpacking and decoding.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The record as UTF-8.
    #[inline]
    pub fn text(&self) -> Result<&'a str> {
        str::from_utf8(self.bytes).map_err(|cause| format!("the record is not UTF-8 ({cause}); see --encoding").into())
    }

    /// The record as a JSON value.
    pub fn json<T: Deserialize<'a>>(&self) -> Result<T> {
        serde_json::from_slice(self.bytes).map_err(|cause| format!("cannot read the record as JSON: {cause}").into())
    }

    /// A row of [`Format::Csv`] as a tuple, a `Vec` or a struct. If the file has a header, structs and maps are filled
    /// by the columns' names.
    pub fn row<T: DeserializeOwned>(&self) -> Result<T> {
        let csv = self.file.csv.as_ref().ok_or("the job reads CSV rows; pass --format csv")?;
        csv.with_fields(self.bytes, |fields| {
            let row = fields.deserialize(csv.header.as_ref().map(|(_, names)| names));
            row.map_err(|cause| format!("cannot read the row {}: {cause}", csv::shown(self.bytes)).into())
        })
    }

    /// The key and value of a record of [`Format::Kv`]. Strings and byte strings may be borrowed.
    pub fn pair<K: Deserialize<'a>, V: Deserialize<'a>>(&self) -> Result<(K, V)> {
        match self.file.format {
            Format::Kv => value::unpack(self.bytes),
            _ => Err("the job reads typed pairs; pass --format kv".into()),
        }
    }

    /// Appends the record, a kv pair as `key TAB value`.
    #[doc(hidden)]
    pub fn write_text(&self, out: &mut Vec<u8>) -> Result {
        if self.file.format == Format::Kv {
            return render::text(self.bytes, out);
        }
        out.extend_from_slice(self.bytes);
        Ok(())
    }
}

impl Deref for Record<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.bytes
    }
}

/// A record of a block that is not simply a part of its file.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub length: usize,
    pub offset: u64,
}

/// Many consecutive lines of one file. It dereferences to their bytes, with each line ended by one LF, whatever
/// ended it in the file.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) file: &'a InputFile,
    /// Empty if the bytes are as in the file.
    pub(super) spans: &'a [Span],
    pub(crate) offset: u64,
    /// The number of the first record within the task.
    pub(crate) number: u64,
}

impl<'a> Block<'a> {
    /// The bytes of all the lines.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The path of the block's file.
    pub fn path(&self) -> &'a str {
        &self.file.path
    }

    /// The lines, one at a time.
    #[inline]
    pub fn records(&self) -> impl Iterator<Item = Record<'a>> + use<'a> {
        let Self { bytes, file, offset, .. } = *self;
        let (mut spans, mut ends, mut start) = (self.spans.iter(), memchr::memchr_iter(b'\n', bytes), 0);
        std::iter::from_fn(move || {
            let (end, offset) = match spans.next() {
                Some(span) => (start + span.length, span.offset),
                None if start == bytes.len() => return None,
                None => (ends.next()?, offset + start as u64),
            };
            let record = Record { bytes: &bytes[start..end], offset, file };
            start = end + 1;
            Some(record)
        })
    }

    #[doc(hidden)]
    pub fn piece(&self) -> u32 {
        self.file.piece
    }

    #[doc(hidden)]
    pub fn format(&self) -> Format {
        self.file.format
    }
}

impl Deref for Block<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.bytes
    }
}
