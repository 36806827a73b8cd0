//! What stops the leader from planning a job's submission, its tasks or its publication.

use chunkmill_dfs_state::{PathError, Refusal};
use chunkmill_mapreduce_state::{JobRefusal, SUCCESS_FILE};
use serde::{Deserialize, Serialize};

use super::spec::UnreadableSpec;
use crate::outside::OutsideError;

/// Why a job cannot be planned.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum PlanError {
    /// The DFS refuses a path or a pattern.
    #[error(transparent)]
    Dfs(#[from] Refusal),
    /// Under `--local`, this machine's file system does. The message names the path and the cause.
    #[error("{0}")]
    LocalFiles(String),
    /// The job table would not admit the job.
    #[error(transparent)]
    NotAdmitted(#[from] JobRefusal),
    #[error(transparent)]
    UnreadableSpec(#[from] UnreadableSpec),
    #[error("with {path} the input has more than {limit} files, which is the limit; run several jobs")]
    TooManyFiles { path: String, limit: usize },
    #[error(
        "the input {folder} holds the folder {name}; name it too, or add \
         -D mapreduce.input.fileinputformat.input.dir.recursive=true"
    )]
    NestedInputFolder { folder: String, name: String },
    #[error("the job's input keeps being removed while it is being submitted; run the job again")]
    InputKeepsChanging,
    #[error("the job would have {maps} maps, and the limit is {limit}; raise --split-size")]
    TooManyMaps { maps: u64, limit: u64 },
    #[error("cannot ship dfs:{0}: it is a folder; put an archive of it there and use --archive")]
    ShippedFolder(String),
    #[error("{0} is gone")]
    ShippedFileGone(String),
    #[error("the output {0} already exists and is a file; choose another path, or remove it")]
    OutputIsFile(String),
    #[error("the output {0} already exists; choose another folder, or replace it with --overwrite")]
    OutputExists(String),
    #[error(
        "the output {output} already exists and this stage did not write it: stage {stage:?} of the pipeline \
         {pipeline:?} did; remove it, choose another, or put name = {pipeline:?} above the first stage if \
         this is that pipeline"
    )]
    OutputOfOtherStage { output: String, pipeline: String, stage: String },
    #[error("the output {0} already exists and this stage did not write it all; remove it, or choose another")]
    OutputNotOfStage(String),
    #[error("cannot overwrite {output}: the job reads {input}; choose another output")]
    OutputHoldsInput { output: String, input: String },
    #[error(
        "cannot overwrite {0}: it has no {marker}, so no job wrote it; remove it yourself, or choose another output",
        marker = SUCCESS_FILE
    )]
    OutputNotOfJob(String),
    /// Holds the message, which is the same as when one task's counter overflows.
    #[error("{0}")]
    CounterOverflow(String),
    #[error("the result of {input} cannot be named {name:?}: {flaw}; rename the file, or leave it out")]
    BadResultName { input: String, name: String, flaw: String },
    #[error(
        "the results of {first} and {second} would both take the name {name}; use --output-suffix to keep the \
         extensions, or a pattern such as '/{{a,b}}' to keep the folders' names"
    )]
    ResultNamesClash { first: String, second: String, name: String },
    #[error("no schema holds all of the output: {0}")]
    NoTableSchema(String),
    #[error("a side file would replace the folder {0}; give the file another name, or remove the folder")]
    SideFileOverFolder(String),
    #[error(
        "{0} holds parts of a table with fewer keys, which would stay beside the new ones; remove the output first"
    )]
    OtherTableLayout(String),
    #[error(transparent)]
    Outside(#[from] OutsideError),
    #[error("cannot add to the table, since {part} would stay: {difference}; all parts need one schema, so {remedy}")]
    OtherTableSchema { part: String, difference: String, remedy: String },
    #[error("cannot write {output:?}: {flaw}; choose another output")]
    BadOutputName { output: String, flaw: String },
}

impl From<PathError> for PlanError {
    fn from(error: PathError) -> Self {
        Self::Dfs(error.into())
    }
}

/// The log stores a planning error as text, so that a later release may plan differently.
impl From<PlanError> for JobRefusal {
    fn from(error: PlanError) -> Self {
        match error {
            PlanError::NotAdmitted(refusal) => refusal,
            error => Self::PlanningFailed(error.to_string()),
        }
    }
}
