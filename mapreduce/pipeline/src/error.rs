//! Why a pipeline cannot start, and why a stage fails.

use chunkmill_mapreduce::{Error, JobReport};

use crate::follow::SubmitError;

/// The stages do not form a graph that can run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GraphError {
    #[error("two stages are named {0:?}; rename one")]
    DuplicateName(String),
    /// Two stages write the same folder, or one writes inside the other's.
    #[error("stage {:?} writes {} and stage {:?} writes {}; give each a folder of its own", stages[0], outputs[0], stages[1], outputs[1])]
    OverlappingOutputs { stages: [String; 2], outputs: [String; 2] },
    #[error("stage {stage:?} reads its own output {output}, which is a cycle; write it outside the input")]
    ReadsOwnOutput { stage: String, output: String },
    /// `stage` reads the output of the first of `through`, and so on. The last of them reads the output of `stage`.
    #[error(
        "the stages form a cycle: {stage:?} reads the output of {}{stage:?}; change an input or an output",
        chain(through)
    )]
    Cycle { stage: String, through: Vec<String> },
    #[error("there is no stage {name:?} to force; the stages are: {}", stages.join(", "))]
    NoStageToForce { name: String, stages: Vec<String> },
}

fn chain(stages: &[String]) -> String {
    stages.iter().map(|stage| format!("{stage:?}, which reads that of ")).collect()
}

/// A pipeline has been refused, and none of its stages has started.
#[derive(Debug, thiserror::Error)]
pub enum PipelineError {
    #[error(transparent)]
    Graph(#[from] GraphError),
    /// A stage's job is wrong whatever its input holds, or the cluster cannot be asked about it.
    #[error("stage {stage:?}")]
    Stage { stage: String, source: Error },
    /// The plan was made for a cluster and the client is local, or the other way round.
    #[error("the pipeline's paths were resolved for other storage than this client's; plan it again")]
    WrongStorage,
}

/// Why a stage has failed.
#[derive(Debug, thiserror::Error)]
pub enum StageError {
    /// Its job is not known to have started.
    #[error(transparent)]
    Submit(#[from] SubmitError),
    /// Its job has failed, or has been killed.
    #[error("{} {}: {}", .0.job, .0.state, .0.error.as_deref().unwrap_or_default())]
    Job(Box<JobReport>),
    /// Its job has started, but could not be followed or killed. It may still be running.
    #[error("{error}")]
    Lost { job: String, error: Error },
    /// Its job has been told to end, but its end was not seen.
    #[error("{error}")]
    KillUnconfirmed { job: String, error: Error },
}
