//! The result that a worker reports for a successful attempt.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::ids::{AttemptId, MapsHash, OutputName};
use crate::json_encoded::JsonEncoded;
use crate::{Counters, Skipped};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AttemptSuccess {
    /// A kept map output names the attempt of the earlier job that made it.
    pub attempt: AttemptId,
    pub output: TaskOutput,
    pub counters: Counters,
    pub skipped: JsonEncoded<Vec<Skipped>>,
    /// What it stored in its private folder, for the job's output.
    pub files: Vec<String>,
}

/// What a task produced. `SplitPoints` and `Boundaries` come from the two kinds of plan task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaskOutput {
    SplitPoints(Vec<u64>),
    Boundaries(Vec<Vec<u8>>),
    MapOutput {
        name: OutputName,
        bytes: u64,
    },
    /// The work of a map in a job with no reducers.
    PartFile,
    Reduced {
        read: MapsHash,
        bytes: u64,
        /// With their numbers of records, heaviest first.
        heavy_keys: Vec<(String, u64)>,
    },
}
