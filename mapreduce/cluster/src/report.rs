//! What users learn of a job.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// A job's state, progress and results. Its JSON form is what `mapreduce --json` prints.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct JobReport {
    /// The job's id.
    pub job: String,
    /// The name that it was given, else that of the job within its program.
    pub name: String,
    /// Who submitted it.
    pub owner: String,
    /// The folder that it publishes.
    pub output: String,
    /// Whether it runs, and if not, how it ended.
    pub state: JobState,
    /// Why it failed or was killed.
    pub error: Option<String>,
    /// The task that made it fail, if one did.
    pub failed_task: Option<String>,
    /// When it was submitted, in RFC 3339.
    pub submitted: String,
    /// How long it ran, or has run so far.
    pub seconds: f64,
    /// Zero until the splits are known.
    pub maps: u32,
    /// Maps that have a winning attempt.
    pub maps_done: u32,
    /// Maps whose output was kept from an earlier run.
    pub maps_reused: u32,
    /// R.
    pub reduces: u32,
    /// Reduces that have a winning attempt.
    pub reduces_done: u32,
    /// Attempts beyond one for each task.
    pub attempts: Attempts,
    /// Where each map's winning attempt ran.
    pub locality: Locality,
    /// Values by group and name, with each task counted once. They include running tasks.
    pub counters: BTreeMap<String, BTreeMap<String, i64>>,
    /// Bad records and files that were left out; at most the first 10,000.
    pub skipped: Vec<Skipped>,
    /// The heaviest partition, once the job has succeeded.
    pub skew: Option<Skew>,
    /// What the user may want to change.
    pub warnings: Vec<String>,
}

impl JobReport {
    /// The value of a counter; zero if nothing counted it.
    pub fn counter(&self, group: &str, name: &str) -> i64 {
        self.counters.get(group).and_then(|group| group.get(name)).copied().unwrap_or(0)
    }

    /// Without what can be long, for a list of jobs.
    pub(crate) fn in_brief(self) -> Self {
        Self { counters: BTreeMap::new(), skipped: Vec::new(), skew: None, ..self }
    }
}

/// Whether a job runs, and if not, how it ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum JobState {
    /// It has not ended.
    #[default]
    Running,
    /// Its output is published.
    Succeeded,
    /// It published nothing.
    Failed,
    /// Somebody ended it, and it published nothing.
    Killed,
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Killed => "killed",
        })
    }
}

/// Counts of attempts beyond one for each task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attempts {
    /// Ended in an error.
    pub failed: u32,
    /// Went with their node, or finished but lost their output.
    pub lost: u32,
    /// Started beside a slow one.
    pub backup: u32,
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

/// What one attempt printed, and how it ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct AttemptLog {
    /// Such as `map-00003`.
    pub task: String,
    /// From 0.
    pub attempt: u32,
    /// Where it ran.
    pub node: String,
    /// `running`, `succeeded`, `killed`, or `failed` and the cause.
    pub outcome: String,
    /// When it started, in milliseconds since 1970 by its node's clock.
    pub started_ms: u64,
    /// How long it ran.
    pub seconds: f64,
    /// The end of its standard output and error.
    pub text: String,
}
