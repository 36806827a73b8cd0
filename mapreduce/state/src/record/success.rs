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
    /// For an output outside the cluster, where each of those files waits.
    pub staged: Vec<StagedFile>,
}

/// An [`AttemptSuccess`] as release 0.1 stored it, in the log and in map outputs.
#[derive(Deserialize)]
pub struct AttemptSuccessV1 {
    attempt: AttemptId,
    output: TaskOutput,
    counters: Counters,
    skipped: JsonEncoded<Vec<Skipped>>,
    files: Vec<String>,
}

impl From<AttemptSuccessV1> for AttemptSuccess {
    fn from(AttemptSuccessV1 { attempt, output, counters, skipped, files }: AttemptSuccessV1) -> Self {
        Self { attempt, output, counters, skipped, files, staged: Vec::new() }
    }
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
    /// As `PartFile`, in an incremental job. The attempt's first `parts` files are part files, and the rest are side
    /// files. `used_number` says that the map's code asked for its number.
    ReusableParts {
        parts: u32,
        used_number: bool,
    },
    /// A map under `--each-file` has written its results. For each of the attempt's files, this is the index within the
    /// split of the input that it came from.
    FileResults(Vec<u32>),
    /// As `PartFile`, for a table whose schema the task inferred from its own rows. Only the leader reads `columns`.
    TablePart {
        columns: String,
    },
    /// As `Reduced`, for such a table.
    ReducedToTable {
        read: MapOutputsDigest,
        bytes: u64,
        heavy_keys: Vec<(String, u64)>,
        columns: String,
    },
}
