//! The errors with which the job service answers a client.

use std::fmt;

use chunkmill_dfs_state::Refusal;
use chunkmill_mapreduce_state::JobRefusal;
use chunkmill_mapreduce_state::ids::{JobId, TaskId};
use chunkmill_state::{TooLarge, TooOld};
use serde::{Deserialize, Serialize};

use super::plan::PlanError;
use super::spec::{SpecError, UnreadableSpec};
use crate::scheduler_status::MAX_WEIGHT;

/// Why the leader did not do what a client asked. The client turns it into an [`Error`](super::Error).
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum JobServiceError {
    #[error(transparent)]
    Spec(#[from] SpecError),
    #[error(transparent)]
    Plan(#[from] PlanError),
    /// The caller lacks a right.
    #[error(transparent)]
    Denied(#[from] Refusal),
    #[error("cannot {action} {job}: only its owner, {owner}, or an administrator may")]
    NotOwner { action: OwnerAction, job: JobId, owner: String },
    #[error("there is no job {0}; see \"mapreduce list\"")]
    NoSuchJob(String),
    #[error("cannot run a job: no node is up; see \"chunkmill status\"")]
    NoNodeUp,
    /// The log's answer to a submission.
    #[error(transparent)]
    NotAdmitted(#[from] JobRefusal),
    #[error("cannot replay {job}: {reason}")]
    CannotReplay { job: JobId, reason: ReplayError },
    #[error(transparent)]
    UnreadableSpec(#[from] UnreadableSpec),
    #[error("the masters are too slow to take so many files at once; run several jobs")]
    SubmissionTimedOut,
    #[error("the leader changed meanwhile; run the job again")]
    LeaderChanged,
    #[error("the request's id was used before, for another request")]
    RequestIdReused,
    #[error("{}", TooOld)]
    RequestTooOld,
    #[error("{}", TooLarge)]
    RequestTooLarge,
    #[error("a weight cannot be {0}; give 1 to {MAX_WEIGHT}")]
    BadWeight(u32),
    #[error("there is no user or administrator {0}; see \"chunkmill members\"")]
    NoSuchPerson(String),
}

/// What only a job's owner or an administrator may do to it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum OwnerAction {
    Kill,
    ReadLogs,
    Replay,
}

impl fmt::Display for OwnerAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kill => "kill",
            Self::ReadLogs => "read the logs of",
            Self::Replay => "replay",
        })
    }
}

/// Why a job's task cannot be run again. Each message completes "cannot replay job-1: ".
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum ReplayError {
    #[error(
        "its program was kept until trash-for passed, the trash was emptied or later jobs took its place; \
         run the job again"
    )]
    Expired,
    #[error("its input {0} has been removed or replaced, and its space freed; run the job again")]
    InputFreed(String),
    #[error("its input {0} has been removed or cut short; run the job again")]
    LocalInputGone(String),
    #[error("it was killed, and a killed job keeps neither program nor input")]
    Killed,
    #[error("no task made it fail; name one, such as map-0")]
    NoFailedTask,
    #[error("its plan tasks did not finish, so it has no others")]
    PlanTasksUnfinished,
    #[error("it has no task {task}; there are {count} of that kind, numbered from 0")]
    NoSuchTask { task: TaskId, count: u32 },
}
