//! The log's entries about a running job, and the answers to all entries about jobs. Add variants only at the end.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use chunkmill_dfs_state::Refusal;
use serde::{Deserialize, Serialize};

use crate::ids::{JobId, TaskId, TaskKind};
use crate::{
    AttemptCommit, Attempts, JobOutcome, ManifestFile, ManifestHeader, MapResult, OutputState, PublishMode,
    ReusedResult, Split, StagedFile,
};

/// A log entry about a running job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum JobCommand {
    /// Lists some of the tasks of one kind, from number `first` on. If maps are listed and no plan tasks were, the job
    /// needs no plan tasks.
    Tasks {
        job: JobId,
        kind: TaskKind,
        first: u32,
        splits: Vec<Split>,
        is_last: bool,
    },
    CommitAttempt {
        job: JobId,
        commit: Box<AttemptCommit>,
        attempts: Attempts,
    },
    Publish {
        job: JobId,
        attempts: Attempts,
        publication: Box<Publication>,
    },
    End {
        job: JobId,
        outcome: JobOutcome,
        attempts: Option<Attempts>,
    },
    /// Restarts the job under a new release of Chunkmill, dropping the tasks and committed attempts of the old one.
    StartOver {
        job: JobId,
        release: String,
    },
    /// Takes over some results of an earlier run. An incremental job has at least one such entry before its maps.
    Reuse {
        job: JobId,
        batch: Box<ReuseBatch>,
    },
    /// Adds to the manifest of an incremental job that is about to be published.
    ExtendManifest {
        job: JobId,
        batch: Box<ManifestBatch>,
    },
    /// Drops the committed attempts of some tasks, so that they run again. `commit_count` is the one that the job must
    /// have. The first entry of several brings the new spec, and perhaps a warning.
    RerunTasks {
        job: JobId,
        commit_count: u64,
        tasks: Vec<TaskId>,
        spec: Option<String>,
        warning: Option<String>,
    },
    /// Settles that a complete job's files are published outside the cluster, and how. That takes many steps, which any
    /// later leader repeats.
    BeginPublishing {
        job: JobId,
        attempts: Attempts,
        commit_count: u64,
        mode: PublishMode,
    },
    /// Ends a job whose publishing has begun.
    EndPublishing {
        job: JobId,
        error: Option<String>,
    },
    /// What an ended job's attempts left outside the cluster has been removed, unless there is a warning.
    CleanedUp {
        job: JobId,
        warning: Option<String>,
    },
}

impl JobCommand {
    pub(crate) fn job(&self) -> JobId {
        use JobCommand::{
            BeginPublishing, CleanedUp, CommitAttempt, End, EndPublishing, ExtendManifest, Publish, RerunTasks, Reuse,
            StartOver, Tasks,
        };
        let (Tasks { job, .. }
        | CommitAttempt { job, .. }
        | Publish { job, .. }
        | End { job, .. }
        | RerunTasks { job, .. }
        | StartOver { job, .. }
        | Reuse { job, .. }
        | BeginPublishing { job, .. }
        | EndPublishing { job, .. }
        | CleanedUp { job, .. }
        | ExtendManifest { job, .. }) = self;
        *job
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReuseBatch {
    /// The first batch drops whatever was reused before.
    pub is_first: bool,
    /// For the job's [`crate::Manifest`].
    pub group_bytes: u64,
    pub table_schema: u128,
    /// The earlier run's output folder.
    pub from: String,
    pub results: Vec<ReusedResult>,
    /// For an output outside the cluster, the copy of each of the results' files.
    pub staged: Vec<StagedFile>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ManifestBatch {
    /// Only in the first batch, which drops whatever other batches have added.
    pub header: Option<ManifestHeader>,
    pub files: Vec<ManifestFile>,
    pub results: Vec<MapResult>,
}

/// How to turn a job's collected files into its output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Publication {
    /// With `seen`, the state on which the decision was made: the job's [`crate::JobRun::commit_count`], and what was
    /// at the output's path.
    pub commit_count: u64,
    pub seen: OutputState,
    pub mode: PublishMode,
    /// The encoded `StageMark` that a pipeline stage stores on its output folder.
    pub mark: Option<Vec<u8>>,
}

/// The result of applying an entry about jobs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum JobAnswer {
    Submitted(JobId),
    /// A pipeline stage that need not run.
    Unchanged,
    Refused(JobRefusal),
    Done,
    /// The state on which the entry was planned has changed, so the leader must plan it again.
    Rejected,
    /// As `Rejected`, for an attempt with a file whose name is taken, so that no other attempt would do better. It is
    /// taken by the task `other` or, with none, by a reused result.
    NameTaken {
        name: String,
        other: Option<TaskId>,
    },
}

/// Why a job is not admitted.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum JobRefusal {
    #[error(transparent)]
    Denied(Refusal),
    /// The leader could not plan the job. The log stores the reason as text.
    #[error("{0}")]
    PlanningFailed(String),
    #[error(
        "cannot write {output}: the running job {other_job} claims {claimed}; wait for it, kill it, or choose another output"
    )]
    Claimed { output: String, other_job: JobId, claimed: String },
    #[error(
        "{all} jobs are running and {own} of them are yours, which is the limit; wait for some to end, or kill some"
    )]
    TooManyJobs { own: usize, all: usize },
    #[error("the output {0} changed while the job was being submitted; look at it, and run the job again")]
    OutputChanged(String),
}
