//! What a map is given: a record, or a block of them.

use std::ops::Deref;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::batch::{Batch, RecordKind, RecordOrigin};
use super::line_ends::LineEnds;
use crate::error::Result;
use crate::value::{self, render};

/// One record of the input: a line without its end, a CSV row, a kv pair or a whole file. It dereferences to its bytes.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    bytes: &'a [u8],
    offset: u64,
    origin: &'a RecordOrigin,
}

impl<'a> Record<'a> {
    /// The bytes, which need not be UTF-8.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The path of the record's file. That of an archive's member goes on after the archive's, as in `logs.tar/a.log`.
    pub fn path(&self) -> &'a str {
        &self.origin.path
    }

    /// Where the record starts in its file, after unpacking and decoding.
    #[inline]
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

    /// A row of [`Format::Csv`](crate::formats::Format::Csv) as a tuple, a `Vec` or a struct. If the file has a header,
    /// structs and maps are filled by the columns' names.
    pub fn row<T: DeserializeOwned>(&self) -> Result<T> {
        match &self.origin.kind {
            RecordKind::CsvRow(schema) => schema.deserialize(self.bytes),
            _ => Err("the job reads CSV rows; pass --format csv".into()),
        }
    }

    /// The key and value of a record of [`Format::Kv`](crate::formats::Format::Kv). Strings and byte
    /// strings may be borrowed.
    pub fn pair<K: Deserialize<'a>, V: Deserialize<'a>>(&self) -> Result<(K, V)> {
        match self.origin.kind {
            RecordKind::KvPair => value::unpack(self.bytes),
            _ => Err("the job reads typed pairs; pass --format kv".into()),
        }
    }

    pub(crate) fn kind(&self) -> &'a RecordKind {
        &self.origin.kind
    }

    /// Appends the record, a kv pair as `key TAB value`.
    #[inline]
    pub(crate) fn write_text(&self, out: &mut Vec<u8>) -> Result {
        match self.origin.kind {
            RecordKind::KvPair => return render::text(self.bytes, out),
            RecordKind::Encoded(as_text) => out.extend(as_text(self.bytes)?.into_bytes()),
            _ => out.extend_from_slice(self.bytes),
        }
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

/// Many consecutive lines of one file. It dereferences to their bytes, with each line ended by one LF, whatever
/// ended it in the file.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub(crate) batch: Batch<'a>,
    /// The index of the task's file split that the records come from.
    pub(crate) file_split: u32,
    /// The number of the first record within the task.
    pub(crate) number: u64,
}

impl<'a> Block<'a> {
    /// The bytes of all the lines.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.batch.bytes
    }

    /// The path of the block's file.
    pub fn path(&self) -> &'a str {
        &self.batch.origin.path
    }

    /// The lines, one at a time.
    #[inline]
    pub fn records(&self) -> impl Iterator<Item = Record<'a>> + use<'a> {
        let Batch { bytes, spans, offset, origin } = self.batch;
        let (mut spans, mut ends, mut start) = (spans.iter(), LineEnds::new(bytes), 0);
        std::iter::from_fn(move || {
            let (end, offset) = match spans.next() {
                Some(span) => (start + span.length, span.offset),
                None if start == bytes.len() => return None,
                None => (ends.next()?, offset + start as u64),
            };
            let record = Record { bytes: &bytes[start..end], offset, origin };
            start = end + 1;
            Some(record)
        })
    }
}

impl Deref for Block<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.batch.bytes
    }
}
