//! What a task process reports at its end.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::formats::{Format, InputOptions, Splitting};

/// Values by group and name. The engine's own are in the group `task`: `map_input_records`, `map_input_bytes`,
/// `map_output_records`, `shuffle_bytes` (counted by reduces), `output_records`, `output_bytes` and others.
pub type Counters = BTreeMap<String, BTreeMap<String, i64>>;

/// The error message for a counter that overflows, in one task or in the sum of all.
pub fn counter_overflow(group: &str, name: &str) -> String {
    format!("the counter {group}.{name} overflows a signed 64-bit integer; count in larger units")
}

/// The result of a task that succeeded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub product: Product,
    pub counters: Counters,
    pub skipped: Vec<SkippedRecord>,
}

/// What a task has made. Each kind of assignment has its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Product {
    Description(Description),
    /// Ascending offsets at which a record starts, neither 0 nor the file's end.
    Cuts(Vec<u64>),
    /// The keys that separate the partitions, as ascending sort bytes.
    Boundaries(Vec<Vec<u8>>),
    /// One segment per partition. The digest is equal for two runs exactly if their output is.
    MapOutput {
        segments: Vec<Segment>,
        digest: u64,
    },
    /// The task wrote its part of the job's output. A reduce names its heaviest few keys, heaviest first.
    Part {
        heavy_keys: Vec<HeavyKey>,
    },
    /// A trial run ended without failing, or there was no record to preview.
    Nothing,
    /// In place of `Description`, which only programs of release 0.1 give. `input` includes what the job's code has
    /// chosen.
    FullDescription {
        description: Description,
        input: InputOptions,
        separate_tables: bool,
        tables: TableSupport,
    },
    RecordPreview(RecordPreview),
    /// In place of `Part`, if the task inferred its table's schema. `columns` is an
    /// [`InferredType`](crate::table::InferredType) as JSON.
    TablePart {
        heavy_keys: Vec<HeavyKey>,
        columns: String,
    },
}

/// What a job can do with tables.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TableSupport {
    pub has_parquet: bool,
    /// Whether the job has a reader of its own, and so takes no format.
    pub has_reader: bool,
    /// The format of the table that it writes unless the user chooses.
    pub output_format: Option<Format>,
}

/// A record as an error message shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordPreview {
    pub path: String,
    /// Where it starts, in unpacked bytes.
    pub offset: u64,
    /// The line on which it starts, from 1.
    pub line: Option<u64>,
    /// At most its first 200 bytes, and then `...`.
    pub text: String,
}

/// How a job wants to be run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    /// The job's name within its program.
    pub name: String,
    /// Used unless the user gives a number. Absent means that the input's size decides.
    pub default_reducers: Option<u32>,
    /// Whether partitions are ranges of keys, so that a sample must be taken when there are two or more.
    pub ranged: bool,
    pub splitting: Splitting,
    /// Whether one map may read several small files.
    pub gather: bool,
    /// Whether a map's output depends on its number or on the number of maps, so that it cannot be
    /// reused once they change.
    pub positional: bool,
}

/// One partition of a map's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub bytes: u64,
    /// The CRC-32 of all its bytes, by which workers check a transfer.
    pub crc: u32,
}

/// One of the keys that had the most records in a reduce.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeavyKey {
    /// For people to read; at most 200 bytes.
    pub key: String,
    pub records: u64,
}

/// A record that was left out because the user's code fails on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SkippedRecord {
    /// `offset` is where it starts, in unpacked bytes.
    Record { file_split: u32, offset: u64 },
    /// For people to read; at most 200 bytes.
    Key(String),
    /// A record of an archive's member, which has this path.
    InMember { path: String, offset: u64 },
    /// A whole file, on which the command of `--each-file` fails.
    File { file_split: u32, cause: String },
}
