//! What a pipeline reports while it runs, and when it has ended.

use chunkmill_mapreduce::JobReport;

use crate::error::StageError;

/// Something that has happened to a stage.
#[derive(Clone, Copy, Debug)]
pub enum PipelineEvent<'a> {
    /// The stage's job has been admitted under this id.
    Started { stage: &'a str, job: &'a str },
    /// The report of a job that is still running. One comes a few times a second.
    Progress { stage: &'a str, report: &'a JobReport },
    /// Each of a job's warnings comes once.
    Warning { stage: &'a str, message: &'a str },
    /// The stage has its outcome. A stage that is blocked or cancelled before its turn has no events.
    Ended { stage: &'a str, outcome: &'a StageOutcome },
}

/// How a stage has ended.
#[derive(Debug)]
pub enum StageOutcome {
    Succeeded(Box<JobReport>),
    /// Its output from an earlier run is still valid, so no job ran.
    Unchanged,
    /// In a dry run: the stage is out of date, and would run.
    WouldRun,
    /// This includes a stage whose job was killed because the pipeline was cancelled.
    Failed(StageError),
    /// It did not start, because it reads the output of this stage, which has neither succeeded nor is unchanged.
    Blocked {
        by: String,
    },
    /// It could have started, but the pipeline was cancelled first.
    Cancelled,
}

impl StageOutcome {
    /// Whether the stage's output is up to date, so that other stages may read it.
    pub fn is_up_to_date(&self) -> bool {
        matches!(self, Self::Succeeded(_) | Self::Unchanged)
    }

    /// The final report of the stage's job, if one ran to its end.
    pub fn job_report(&self) -> Option<&JobReport> {
        match self {
            Self::Succeeded(report) | Self::Failed(StageError::Job(report)) => Some(report),
            _ => None,
        }
    }

    /// The id of the stage's job, if one is known to have started.
    pub fn job_id(&self) -> Option<&str> {
        match self {
            Self::Failed(StageError::Lost { job, .. } | StageError::KillUnconfirmed { job, .. }) => Some(job),
            _ => self.job_report().map(|report| report.job.as_str()),
        }
    }
}

/// One stage's entry in a [`PipelineReport`].
#[derive(Debug)]
pub struct StageReport {
    pub name: String,
    pub outcome: StageOutcome,
}

/// How a pipeline has ended.
#[derive(Debug)]
pub struct PipelineReport {
    /// Every stage, after those whose output it reads.
    pub stages: Vec<StageReport>,
    /// Whether the run was cancelled before it ended. Running the pipeline again resumes it.
    pub cancelled: bool,
}

impl PipelineReport {
    /// Whether the output of every stage is up to date.
    pub fn succeeded(&self) -> bool {
        self.stages.iter().all(|stage| stage.outcome.is_up_to_date())
    }
}
