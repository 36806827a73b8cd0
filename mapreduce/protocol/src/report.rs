//! What users learn of a job.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

use chunkmill_mapreduce_state::{Attempts, JobOutcome, JobRecord, Locality, ReuseSummary, Skew, Skipped, Totals};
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
    /// What it waits for, while it could run a task and runs none.
    pub waiting_for: Option<String>,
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
    /// Maps that have a committed attempt.
    pub maps_done: u32,
    /// Maps whose output was kept from an earlier run.
    pub maps_reused: u32,
    /// Under `--each-file`, the input files whose results were kept from an earlier run.
    pub files_reused: u32,
    /// Why an incremental job that has succeeded ran maps and did not reuse them.
    pub rerun_reasons: Vec<String>,
    /// The number of reduce tasks.
    pub reduces: u32,
    /// Reduces that have a committed attempt.
    pub reduces_done: u32,
    /// Attempts beyond one for each task.
    pub attempts: Attempts,
    /// Where each map's committed attempt ran.
    pub locality: Locality,
    /// Values by group and name, with each task counted once. They include running tasks.
    pub counters: BTreeMap<String, BTreeMap<String, i64>>,
    /// Bad records and files that were left out; at most the first 10,000.
    pub skipped: Vec<Skipped>,
    /// The heaviest partition, once the job has succeeded.
    pub skew: Option<Skew>,
    /// What the user may want to change.
    pub warnings: Vec<String>,
    /// The cluster has lost the job's S3 credentials, and waits for its owner to give them again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub needs_credentials: bool,
}

impl JobReport {
    /// The value of a counter; zero if nothing counted it.
    pub fn counter(&self, group: &str, name: &str) -> i64 {
        self.counters.get(group).and_then(|group| group.get(name)).copied().unwrap_or(0)
    }
}

/// What only Chunkmill's own crates use of [`JobReport`].
#[easy_ext::ext(JobReportExt)]
pub impl JobReport {
    /// What the log says of a job. `uptime_ms` is the present one.
    fn of(record: &JobRecord, uptime_ms: u64) -> Self {
        let (plan, summary) = (&record.plan, record.summary.as_deref());
        let Totals { maps_done, maps_reused, reduces_done, attempts, locality, mut counters, skipped } =
            summary.map_or_else(|| record.results.totals(), |summary| summary.totals.clone());
        let engine = counters.entry("task".to_owned()).or_default();
        for name in ["map_input_records", "map_output_records", "shuffle_bytes", "output_records"] {
            engine.entry(name.to_owned()).or_default();
        }
        let (state, error, failed_task) = match record.outcome().filter(|_| !record.is_finishing()) {
            None => (JobState::Running, None, None),
            Some(JobOutcome::Succeeded) => (JobState::Succeeded, None, None),
            Some(JobOutcome::Killed { by }) => (JobState::Killed, Some(format!("killed by {by}")), None),
            Some(JobOutcome::Failed { error, task }) => (JobState::Failed, Some(error.clone()), *task),
        };
        let ReuseSummary { files_reused, rerun_reasons } = record.reuse();
        let running_ms = uptime_ms.saturating_sub(record.submitted_uptime_ms);
        let submitted = UNIX_EPOCH + Duration::from_millis(record.submitted_ms);
        Self {
            job: record.id.to_string(),
            name: plan.name.clone(),
            owner: plan.owner.clone(),
            output: plan.output.clone(),
            state,
            waiting_for: None,
            error,
            failed_task: failed_task.map(|task| task.to_string()),
            submitted: humantime::format_rfc3339_seconds(submitted).to_string(),
            seconds: summary.map_or(running_ms, |summary| summary.duration_ms) as f64 / 1000.0,
            maps: summary.map_or(record.maps().unwrap_or(0), |summary| summary.maps),
            maps_done,
            maps_reused,
            files_reused,
            rerun_reasons,
            reduces: plan.reducers,
            reduces_done,
            attempts,
            locality,
            counters,
            skipped: skipped.into_inner(),
            skew: summary.and_then(|summary| summary.skew.clone()),
            warnings: plan.warnings.clone(),
            needs_credentials: false,
        }
    }

    /// The report without its long fields, for a list of jobs.
    fn abridged(self) -> Self {
        // Release 0.1 stored names of any length.
        let name = self.name[..self.name.floor_char_boundary(crate::limits::MAX_NAME_BYTES)].to_owned();
        Self { name, counters: BTreeMap::new(), skipped: Vec::new(), skew: None, rerun_reasons: Vec::new(), ..self }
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
    /// The whole message of a failure, of which `outcome` has the first line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// What it failed on, if one file is known to be the cause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_input: Option<FailedInput>,
}

/// The input on which an attempt failed. Only a task's last attempt searches for the record's line and text.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct FailedInput {
    /// The file's path.
    pub file: String,
    /// The byte at which the record starts.
    pub offset: Option<u64>,
    /// The line on which it starts, from 1.
    pub line: Option<u64>,
    /// Its first 200 bytes, as text.
    pub record: Option<String>,
}
