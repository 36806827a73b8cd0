//! Submits one job so that it can be cancelled, and follows it to its end. A pipeline does this for each stage.

use std::pin::pin;
use std::time::Duration;

use chunkmill_mapreduce::{Error, JobHandle, JobReport, JobState};

/// A job's end is heard of at once; this only paces the reports of its progress.
const REPORT_EVERY: Duration = Duration::from_millis(250);
/// How long a cancelled submission is given to name its job, so that the job can be killed.
const SUBMISSION_GRACE: Duration = Duration::from_secs(2);

/// Why a submission has given no job.
#[derive(Debug, thiserror::Error)]
pub enum SubmitError {
    #[error(transparent)]
    Failed(#[from] Error),
    /// The submission was cancelled and no answer came in time, so the job may have started.
    #[error("interrupted before the job was known to have started; see \"mapreduce list\"")]
    Abandoned,
}

/// Why a job is not known to have ended after a kill.
#[derive(Debug, thiserror::Error)]
pub enum KillError {
    /// It may still be running.
    #[error(transparent)]
    NotTold(Error),
    /// It has been told to end, but its end was not seen.
    #[error(transparent)]
    Unconfirmed(Error),
}

/// Waits for a submission, and also returns whether `cancel` completed meanwhile.
///
/// The request may be on its way by then, so a cancelled submission is not dropped at once.
pub async fn submit<T>(
    submission: impl Future<Output = Result<T, Error>>,
    cancel: impl Future,
) -> Result<(T, bool), SubmitError> {
    let mut submission = pin!(submission);
    tokio::select! {
        submitted = &mut submission => return Ok((submitted?, false)),
        _ = cancel => {}
    }
    let submitted = tokio::time::timeout(SUBMISSION_GRACE, submission).await;
    Ok((submitted.map_err(|_| SubmitError::Abandoned)??, true))
}

/// Passes on each report of a running job, and each of its warnings once. Returns its final report.
pub async fn watch(
    job: &JobHandle,
    mut on_report: impl FnMut(&JobReport),
    mut on_warning: impl FnMut(&str),
) -> Result<JobReport, Error> {
    let mut warned = Vec::new();
    loop {
        let report = job.report_after(REPORT_EVERY).await?;
        report.warnings.iter().filter(|&warning| !warned.contains(warning)).for_each(|warning| on_warning(warning));
        if report.state != JobState::Running {
            return Ok(report);
        }
        on_report(&report);
        warned = report.warnings;
    }
}

/// Kills a job, and returns once it has ended, whether by the kill or by itself.
pub async fn kill(job: &JobHandle) -> Result<JobReport, KillError> {
    let report = job.kill().await.map_err(KillError::NotTold)?;
    if report.state == JobState::Running { job.wait().await.map_err(KillError::Unconfirmed) } else { Ok(report) }
}
