//! A job that has been submitted.

use std::time::Duration;

use chunkmill_mapreduce_protocol::Error;
use chunkmill_mapreduce_protocol::report::{AttemptLog, JobReport, JobState};
use chunkmill_mapreduce_protocol::services::{JobRequest, JobResponse};

use crate::{Client, unexpected};

/// A submitted job. Dropping the handle leaves it running.
#[derive(Clone, Debug)]
pub struct JobHandle {
    pub(crate) client: Client,
    id: String,
}

impl JobHandle {
    pub(crate) fn new(client: Client, id: String) -> Self {
        Self { client, id }
    }

    /// The id by which [`Client::job`] and the `mapreduce` command find the job.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The job's current status.
    pub async fn report(&self) -> Result<JobReport, Error> {
        self.report_after(Duration::ZERO).await
    }

    /// The job's status once it has ended or `wait` has passed, whichever comes first. A wait is cut to 10 seconds.
    pub async fn report_after(&self, wait: Duration) -> Result<JobReport, Error> {
        self.ask(JobRequest::Report { job: self.id.clone(), wait }).await
    }

    /// Waits for the job to end. Whether it succeeded is in the report.
    pub async fn wait(&self) -> Result<JobReport, Error> {
        loop {
            let report = self.report_after(JobRequest::LONGEST_WAIT).await?;
            if report.state != JobState::Running {
                return Ok(report);
            }
        }
    }

    /// Kills the job, unless it has ended. The report says which.
    pub async fn kill(&self) -> Result<JobReport, Error> {
        self.ask(JobRequest::Kill { job: self.id.clone() }).await
    }

    /// The attempts of one task, such as `map-3`, or of all, with the end of what each printed.
    pub async fn logs(&self, task: Option<&str>) -> Result<Vec<AttemptLog>, Error> {
        let (task, mut all, mut after) = (task.map(str::parse).transpose()?, Vec::new(), None);
        loop {
            let JobResponse::Logs { logs, next } =
                self.client.call(JobRequest::Logs { job: self.id.clone(), task, after }).await?
            else {
                return Err(unexpected());
            };
            all.extend(logs.into_inner());
            after = next;
            if after.is_none() {
                return Ok(all);
            }
        }
    }

    async fn ask(&self, request: JobRequest) -> Result<JobReport, Error> {
        match self.client.call(request).await? {
            JobResponse::Report(report) => Ok(report.into_inner()),
            _ => Err(unexpected()),
        }
    }
}
