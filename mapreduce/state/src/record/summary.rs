//! What is kept of a job that has ended.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::ids::TaskId;
use crate::json_encoded::JsonEncoded;

/// Values by group and name.
pub type Counters = BTreeMap<String, BTreeMap<String, i64>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobSummary {
    pub outcome: JobOutcome,
    pub duration_ms: u64,
    pub maps: u32,
    pub totals: Totals,
    pub skew: Option<Skew>,
    pub reuse: ReuseSummary,
    /// What its attempts left outside the cluster has yet to be removed. Until then it still claims its output.
    pub needs_cleanup: bool,
}

/// What an incremental job reused, beyond the maps that its totals count.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ReuseSummary {
    /// The input files of `--each-file` whose results were reused.
    pub files_reused: u32,
    pub rerun_reasons: Vec<String>,
}

/// How a job ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum JobOutcome {
    Succeeded,
    Failed { error: String, task: Option<TaskId> },
    Killed { by: String },
}

impl JobOutcome {
    pub(crate) fn disallowed_by(admin: &str) -> Self {
        Self::Killed { by: alloc::format!("{admin}, who took from its owner the rights that it needs") }
    }

    pub fn failure(error: String) -> Self {
        Self::Failed { error, task: None }
    }
}

/// Sums over the committed attempts of a job's tasks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Totals {
    pub maps_done: u32,
    pub maps_reused: u32,
    pub reduces_done: u32,
    pub attempts: Attempts,
    pub locality: Locality,
    pub counters: Counters,
    pub skipped: JsonEncoded<Vec<Skipped>>,
}

/// Counts of attempts beyond one for each task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attempts {
    /// Ended in an error.
    pub failed: u32,
    /// Were lost with their node, or finished but lost their output.
    pub lost: u32,
    /// Started beside a slow one.
    pub backup: u32,
    /// Were ended to give their slot to another job.
    #[serde(default)]
    pub preempted: u32,
}

/// Counts of maps by their distance from their input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Locality {
    /// On a node that holds a replica.
    pub node: u32,
    /// In a rack that holds one.
    pub rack: u32,
    /// Elsewhere.
    pub remote: u32,
}

/// A record, key or file that a job left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Skipped {
    /// The input file; for a key, the part file that it would have gone to.
    pub file: String,
    /// The byte at which the record starts; zero for a key or a whole file.
    pub offset: u64,
    /// The key on which a reduce failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// Why the whole file was left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bad_file: Option<String>,
}

/// Lets a worker build a [`Skipped`], which users' programs only read.
pub trait SkippedExt {
    fn new(file: String, offset: u64, key: Option<String>, bad_file: Option<String>) -> Self;
}

impl SkippedExt for Skipped {
    fn new(file: String, offset: u64, key: Option<String>, bad_file: Option<String>) -> Self {
        Self { file, offset, key, bad_file }
    }
}

/// The partition with the most shuffled bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Skew {
    /// Its number, which is also its part file's.
    pub partition: u32,
    /// What its reduce task read.
    pub bytes: u64,
    /// What the average reduce task read.
    pub mean_bytes: u64,
    /// Its heaviest keys with their numbers of records, heaviest first.
    pub keys: Vec<(String, u64)>,
}
