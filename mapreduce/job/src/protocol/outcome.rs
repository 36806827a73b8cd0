//! What a task process reports at its end.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Values by group and name. The engine's own are in the group `task`: `map_input_records`, `map_input_bytes`,
/// `map_output_records`, `shuffle_bytes` (counted by reduces), `output_records`, `output_bytes` and others.
pub type Counters = BTreeMap<String, BTreeMap<String, i64>>;

/// Why a job fails whose counter does not fit, in one task or over all.
pub fn counter_overflow(group: &str, name: &str) -> String {
    format!("the counter {group}.{name} overflows a signed 64-bit integer; count in larger units")
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub product: Product,
    pub counters: Counters,
    pub skipped: Vec<Skipped>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Product {
    Description(Description),
    /// Ascending offsets at which a record starts, neither 0 nor the file's end.
    Cuts(Vec<u64>),
    /// Ascending sort bytes.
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
    /// A trial came to its end.
    Nothing,
    /// In place of `Description`, of a job that reads CSV. `input` includes what the job's code has chosen.
    CsvDescription {
        description: Description,
        input: super::Input,
        separate_tables: bool,
    },
    Excerpt(Excerpt),
}

/// A record as an error message shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Excerpt {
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
    /// Whether a map's output depends on its number or on the number of maps, so that it cannot be reused once they change.
    pub positional: bool,
}

/// Where a file that is not compressed may be cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Splitting {
    Anywhere,
    /// Where a [`Work::Scan`](super::Work::Scan) says.
    ByScan,
    Never,
}

/// One partition of a map's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub bytes: u64,
    /// The CRC-32 of all its bytes, by which workers check a transfer.
    pub crc: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeavyKey {
    /// For people to read; at most 200 bytes.
    pub key: String,
    pub records: u64,
}

/// A record that was left out because the user's code fails on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Skipped {
    /// `offset` is where it starts, in unpacked bytes.
    Record { piece: u32, offset: u64 },
    /// For people to read; at most 200 bytes.
    Key(String),
    /// A record of an archive's member, which has this path.
    InMember { path: String, offset: u64 },
}

/// Why a task failed, where it lived to say so.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    /// The job cannot run as given, anywhere: an unknown job or parameter, a bad pattern. It is not tried again.
    Usage(String),
    /// The user's code returned an error or panicked, or a script exited badly or could not start.
    /// The position in the vitals says on what.
    Code(String),
    /// A piece's file cannot be decoded. The message does not repeat its path.
    BadFile { piece: u32, message: String },
    /// A segment failed its checksum or was cut.
    BadSegment { map: u32 },
    /// This machine's trouble, such as a full disk.
    Machine(String),
    /// The worker refused a request or cut a stream.
    Worker,
    /// As `BadFile`, from the first piece of a file that the other pieces leave to it.
    BadUnsplitFile { piece: u32, message: String },
}
