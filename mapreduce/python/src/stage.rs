//! What one job of a program does, as `chunkmill._planner` describes it in JSON.
//!
//! A function is an index into the list of pickles that is shipped with the job.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::table::TextSchema;

/// A map reads the source and applies `map`. If there is a shuffle, a reduce applies `reduce` to what that gives. The
/// sink takes what is left.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stage {
    pub source: Source,
    pub map: Vec<Step>,
    pub shuffle: Option<Shuffle>,
    pub reduce: Vec<Step>,
    pub sink: Sink,
    /// In either case, a failure must name its row of Parquet input, and not only its batch.
    pub map_calls_functions: bool,
    pub skips: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Source {
    /// A user's files. `roots` has the part of each path or pattern that precedes any wildcard.
    Files { format: FileFormat, roots: Vec<String> },
    /// Earlier jobs' results, which are all in batches or all not. `columns` are those that they are known to have.
    Parts {
        folders: Vec<Folder>,
        schema: Option<TextSchema>,
        columns: Vec<String>,
        is_union: bool,
        in_batches: bool,
        whole_files: bool,
        gathers: bool,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum FileFormat {
    Text { with_path: bool },
    Jsonl,
    Csv { types: BTreeMap<String, CsvType> },
    Parquet,
    WholeFiles,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CsvType {
    Int,
    Float,
    Bool,
    Function(usize),
}

/// One earlier job's result, by the last name of its path.
#[derive(Deserialize)]
pub struct Folder {
    pub name: String,
    /// For each file, the index of its first element in the dataset. Only [`Shuffle::Balance`] needs them.
    #[serde(default)]
    pub starts: BTreeMap<String, u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Step {
    Map(usize),
    FlatMap(usize),
    Filter(usize),
    MapPartitions(usize),
    MapBatches {
        function: usize,
        rows: usize,
        format: String,
    },
    Select(Vec<String>),
    Sample {
        fraction: f64,
        seed: u64,
    },
    Limit(u64),
    /// Gives one element, unless the task has none.
    Fold(usize),
    /// Gives one element: the types that the text in the rows could be read as.
    InferFromText,
    /// Joins with a side that is shipped in these files.
    Broadcast {
        join: Join,
        side: Side,
        files: Vec<String>,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Key {
    /// The element itself.
    Element,
    Column(String),
    Columns(Vec<String>),
    Function(usize),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Shuffle {
    Reduce {
        key: Key,
        value: Key,
        function: usize,
        combines: bool,
    },
    Count(Key),
    Group {
        key: Key,
        sort_by: Option<Key>,
        function: usize,
    },
    Distinct(Key),
    Aggregate {
        keys: Vec<String>,
        aggregates: Vec<Aggregate>,
    },
    /// The source's first folder is the left side, and its second the right.
    Join(Join),
    Sort {
        key: Key,
        descending: bool,
    },
    Random(u64),
    Hash(Key),
    /// Cuts so many elements into equal stretches.
    Balance(u64),
    /// Sends all elements to one reduce, in their order.
    Gather,
}

#[derive(Deserialize)]
pub struct Aggregate {
    pub name: String,
    pub operator: Operator,
    /// Absent only where rows are counted.
    pub column: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operator {
    Count,
    Sum,
    Min,
    Max,
    Mean,
    CountDistinct,
}

#[derive(Deserialize)]
pub struct Join {
    pub left: JoinSide,
    pub right: JoinSide,
    pub how: JoinKind,
    /// Whether both sides' rows have schemas, and the keys are columns.
    pub of_tables: bool,
}

#[derive(Deserialize)]
pub struct JoinSide {
    pub key: Key,
    /// The columns of all its rows together, if they are needed and known.
    pub columns: Vec<String>,
    pub schema: Option<TextSchema>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Left,
    Right,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    Semi,
    Anti,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Sink {
    /// An intermediate file.
    Elements,
    /// An intermediate file that says what schema its rows need.
    InferredRows,
    /// An intermediate file of batches, if the rows have a schema.
    Batches,
    /// Only counts the elements.
    Count,
    /// One file for each name and bytes.
    Files,
    /// The job's options give the format. The schema is absent if it follows from the source's, or if none is needed.
    Table { schema: Option<TextSchema>, partition_by: Option<Key> },
}

impl Key {
    pub fn columns(&self) -> Option<&[String]> {
        match self {
            Self::Column(name) => Some(std::slice::from_ref(name)),
            Self::Columns(names) => Some(names),
            Self::Element | Self::Function(_) => None,
        }
    }
}

impl Side {
    pub fn other(self) -> Self {
        if self == Self::Left { Self::Right } else { Self::Left }
    }
}

impl Shuffle {
    /// Whether its records hold many rows, by the hashes of their keys.
    pub fn uses_buckets(&self) -> bool {
        matches!(self, Self::Aggregate { .. } | Self::Join(Join { of_tables: true, .. }))
    }
}

impl Step {
    /// Whether it takes more elements before it gives the results of one.
    pub fn reads_ahead(&self) -> bool {
        matches!(self, Self::MapPartitions(_) | Self::MapBatches { .. })
    }
}
