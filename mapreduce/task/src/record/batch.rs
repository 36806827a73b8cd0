//! Consecutive records of one file, as a format hands them to the engine.

use std::any::Any;

use super::csv_fields::CsvSchema;
use crate::error::Result;

/// Some records, each followed by one LF.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    /// The records and their LFs.
    pub bytes: &'a [u8],
    /// One for each record. It may be empty if the records are lines and `bytes` is exactly what the file holds.
    pub spans: &'a [Span],
    /// Where the first record starts in its file.
    pub offset: u64,
    /// The file that the records come from.
    pub origin: &'a RecordOrigin,
}

/// The extent of one record of a [`Batch`].
#[derive(Clone, Copy)]
pub struct Span {
    /// The record's length in the batch, without its LF.
    pub length: usize,
    /// Where the record starts in its file, after unpacking and decoding.
    pub offset: u64,
}

/// What all records of one file, or of one member of an archive, have in common.
pub struct RecordOrigin {
    /// The file's path. A member's is like `logs.tar/a.log`.
    pub path: String,
    /// Whether the file is a member of an archive.
    pub is_member: bool,
    /// What the records' bytes mean.
    pub kind: RecordKind,
}

/// What the bytes of a record mean, and so which methods of [`Record`](super::Record) can decode them.
pub enum RecordKind {
    /// Text, or bytes that only the job understands.
    Bytes,
    /// A CSV row.
    CsvRow(Box<CsvSchema>),
    /// A key and a value in MessagePack.
    KvPair,
    /// The line `key TAB value`, which is stored as a [`KvPair`](Self::KvPair).
    KvPairAsText,
    /// A row as JSON, or a batch of rows. It comes with the decoded columns, in a type of the format's own.
    Columnar(Box<dyn Any + Send + Sync>),
    /// Bytes that only the job understands, and that this function shows as text.
    Encoded(fn(&[u8]) -> Result<String>),
}
