//! The formats that a job or `--format` can choose.
//!
//! [`Format`] is stored and sent by the position of its variants, so a new one goes at the end.

use serde::{Deserialize, Serialize};

/// A kind of input file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Format {
    /// One record per line.
    Text,
    /// Typed keys and values, as an earlier job wrote them.
    Kv,
    /// One record per row; a quoted field may hold line ends.
    Csv,
    /// One JSON value per line.
    Jsonl,
    /// One record per file.
    WholeFile,
    /// One record per row. A program needs the crate `chunkmill-parquet` to read or write it.
    Parquet,
}
