//! The options of a job that its program sees. They are the same for all its tasks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Which job of a program runs, and how it reads and writes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setup {
    /// May be absent when the program holds one job.
    pub job: Option<String>,
    pub params: BTreeMap<String, String>,
    /// Settings of a job that is configured by a command line of its own, such as a script's. Opaque to the engine.
    #[serde(with = "serde_bytes")]
    pub config: Vec<u8>,
    pub input: Input,
    pub output: Output,
}

/// How files become records.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    /// Absent means the job's own choice.
    pub format: Option<Format>,
    /// Ends a record, in place of LF, CRLF and CR.
    pub delimiter: Option<Vec<u8>>,
    /// A WHATWG label, such as `utf-16le` or `latin1`.
    pub encoding: Option<String>,
    pub lines_per_record: Option<u32>,
    pub lines_per_task: Option<u64>,
    /// The first row of each CSV file names the columns, and is no record.
    pub csv_header: bool,
    pub csv_separator: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
/// A kind of input file.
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
}

/// How results become files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    pub compress: Option<Codec>,
    pub folders_by_key: bool,
}

/// A compression format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Codec {
    /// Files named `.gz`.
    Gzip,
    /// Files named `.zst`.
    Zstd,
    /// Files named `.bz2`.
    Bzip2,
    /// Files named `.deflate`: a zlib stream, Hadoop's default.
    Deflate,
}

impl Codec {
    /// The extension of a file so compressed, without its dot.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Gzip => "gz",
            Self::Zstd => "zst",
            Self::Bzip2 => "bz2",
            Self::Deflate => "deflate",
        }
    }

    /// The codec that a file's extension names, in any letter case. Such a file is never split.
    pub fn of_path(path: &str) -> Option<Self> {
        let (_, extension) = path.rsplit_once('.')?;
        match extension.to_ascii_lowercase().as_str() {
            "gz" | "gzip" => Some(Self::Gzip),
            "zst" | "zstd" => Some(Self::Zstd),
            "bz2" | "bzip2" => Some(Self::Bzip2),
            "deflate" => Some(Self::Deflate),
            _ => None,
        }
    }
}
