//! The result that a worker reports for a successful attempt.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::ids::{AttemptId, MapOutputId, MapOutputsDigest};
use crate::json_encoded::JsonEncoded;
use crate::{Counters, Skipped, StagedFile};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AttemptSuccess {
    /// For a map output that was kept from an earlier job, this is that job's attempt.
    pub attempt: AttemptId,
    pub output: TaskOutput,
    pub counters: Counters,
    pub skipped: JsonEncoded<Vec<Skipped>>,
    /// The output files that the attempt stored in its private folder.
    pub files: Vec<String>,
    /// How many of `files`, from the first on, are part files or hold skipped records. The rest are side files.
    pub parts: u32,
    /// What the task inferred from the rows of its table, if it was given no schema. Only the leader reads it.
    pub columns: Option<String>,
    /// For an output outside the cluster, where each of those files waits.
    pub staged: Vec<StagedFile>,
}

/// What a task produced. `SplitPoints` and `Boundaries` come from the two kinds of plan task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaskOutput {
    SplitPoints(Vec<u64>),
    Boundaries(Vec<Vec<u8>>),
    MapOutput {
        name: MapOutputId,
        bytes: u64,
    },
    /// A map in a job with no reducers has written its part file.
    PartFile,
    Reduced {
        read: MapOutputsDigest,
        bytes: u64,
        /// The keys with the most records, each with its count, heaviest first.
        heavy_keys: Vec<(String, u64)>,
    },
    /// As `PartFile`, in an incremental job. `used_number` says that the map's code asked for its number.
    ReusableParts {
        used_number: bool,
    },
    /// A map under `--each-file` has written its results. For each of the attempt's files, this is the index within the
    /// split of the input that it came from.
    FileResults(Vec<u32>),
}
