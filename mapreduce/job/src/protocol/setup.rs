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

/// How CSV files are read, beyond what [`Input`] says. A task asks for these, and gets them as JSON, so they can grow.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CsvOptions {
    /// Exactly so many lines lie above the table in each file.
    pub skip_lines: Option<u32>,
    /// Within quotes, a backslash escapes a quote or a backslash.
    pub backslash: bool,
    /// Each file keeps its own columns.
    pub separate_tables: bool,
    /// The columns of all files, which the client finds as it submits the job.
    pub table: Option<CsvTable>,
}

impl CsvOptions {
    pub const NONE: Self = Self { skip_lines: None, backslash: false, separate_tables: false, table: None };
}

/// The header that the rows of all files are aligned to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CsvTable {
    /// The file that it comes from, for messages.
    pub file: String,
    pub separator: u8,
    pub header: Vec<u8>,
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
    /// Files named `.xz`.
    Xz,
    /// Files named `.lz4`, in LZ4's frame format.
    Lz4,
}

impl Codec {
    /// The extension of a file so compressed, without its dot.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Gzip => "gz",
            Self::Zstd => "zst",
            Self::Bzip2 => "bz2",
            Self::Deflate => "deflate",
            Self::Xz => "xz",
            Self::Lz4 => "lz4",
        }
    }

    /// The codec that a file's extension names, in any letter case. Such a file is not split, but its content decides
    /// how it is read.
    pub fn of_path(path: &str) -> Option<Self> {
        let (_, extension) = path.rsplit_once('.')?;
        match extension.to_ascii_lowercase().as_str() {
            "gz" | "gzip" | "tgz" => Some(Self::Gzip),
            "zst" | "zstd" | "tzst" => Some(Self::Zstd),
            "bz2" | "bzip2" | "tbz2" => Some(Self::Bzip2),
            "deflate" => Some(Self::Deflate),
            "xz" | "txz" => Some(Self::Xz),
            "lz4" => Some(Self::Lz4),
            _ => None,
        }
    }
}
