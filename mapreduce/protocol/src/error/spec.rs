//! Faults in a job's options, which show without a look at any file.

use chunkmill_dfs::MAX_REPLICAS;
use chunkmill_dfs_protocol::TooLong;
use chunkmill_mapreduce_state::ids::JobId;
use serde::{Deserialize, Serialize};

use crate::labels::LabelError;
use crate::resources::MAX_GPUS;

/// Why a job's options are not accepted.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum SpecError {
    /// Holds the message, which names the option and its limit.
    #[error("{0}")]
    TooLong(String),
    #[error("the job has no input; give --input")]
    NoInput,
    #[error("the job has no output folder; give --output")]
    NoOutput,
    #[error("{reducers} reducers are too many; the limit is {limit}")]
    TooManyReducers { reducers: u32, limit: u32 },
    #[error("a file cannot have {0} copies; ask for 1 to {limit}", limit = MAX_REPLICAS)]
    BadReplicas(u8),
    #[error("a split cannot be empty; raise --split-size")]
    EmptySplit,
    #[error("a task needs at least 1MiB; raise --task-memory")]
    TaskMemoryTooSmall,
    #[error("a task needs at least 1MiB; raise --memory")]
    MemoryLimitTooSmall,
    #[error("a task needs at least one core; raise --cores")]
    NoCores,
    #[error("{0:?} cannot name an environment variable; write --env KEY=VALUE")]
    BadVariableName(String),
    #[error("the value of {0} holds a NUL character, which no environment variable can; leave it out")]
    NulInVariable(String),
    #[error("cannot ship anything as {0:?}; choose a plain file name")]
    BadShippedName(String),
    #[error("two shipped files are named {0}; rename one")]
    DuplicateShippedName(String),
    /// A built-in job rejects its name or its parameters, in its own words.
    #[error("{0}")]
    RejectedByJob(String),
    /// A built-in job failed for another reason while it was set up.
    #[error("cannot set the job up: {0}")]
    SetupFailed(String),
    #[error("{0:?} cannot end a file's name; choose a short extension or suffix without a /")]
    BadExtension(String),
    #[error("--files-per-task must be from 1 to {0}")]
    BadFilesPerTask(u32),
    #[error("cannot use {0}; write s3://bucket/prefix or file:///path")]
    BadUri(String),
    #[error("a task can have at most {MAX_GPUS} GPUs; lower --gpus")]
    TooManyGpus,
    #[error("cannot use --require: {0}")]
    BadLabel(#[from] LabelError),
}

impl From<TooLong> for SpecError {
    fn from(error: TooLong) -> Self {
        Self::TooLong(error.to_string())
    }
}

/// This release cannot parse the options that the log holds for a job.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("the options of {job} cannot be read: {reason}")]
pub struct UnreadableSpec {
    pub job: JobId,
    pub reason: String,
}
