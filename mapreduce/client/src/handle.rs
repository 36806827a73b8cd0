//! A job that has been submitted.

use std::time::Duration;

use chunkmill_dfs_client::ConnectionExt;
use chunkmill_mapreduce_protocol::Error;
use chunkmill_mapreduce_protocol::outside::Access;
use chunkmill_mapreduce_protocol::report::{AttemptLog, JobReport, JobState};
use chunkmill_mapreduce_protocol::services::{JobRequest, JobResponse};
use chunkmill_outside::aws_settings;

use crate::{Backend, Client, unexpected};

/// A submitted job. Dropping the handle leaves it running.
#[derive(Clone, Debug)]
pub struct JobHandle {
    pub(crate) client: Client,
    id: String,
    /// What the job was submitted with, if this process submitted it.
    access: Option<Access>,
}

impl JobHandle {
    pub(crate) fn new(client: Client, id: String) -> Self {
        Self { client, id, access: None }
    }

    pub(crate) fn with_access(self, access: Option<Access>) -> Self {
        Self { access, ..self }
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
        // A mere look at the job may come from a shell that has the keys of another account.
        let only_looks = matches!(request, JobRequest::Report { wait: Duration::ZERO, .. }) && self.access.is_none();
        let JobResponse::Report(report) = self.client.call(request).await? else { return Err(unexpected()) };
        let mut report = report.into_inner();
        if report.needs_credentials && (only_looks || !self.give_credentials(&report.owner).await) {
            let remedy = format!("its owner can give them again with \"mapreduce wait {}\"", report.job);
            report.warnings.push(format!("the job waits for its S3 credentials, which a restart has lost; {remedy}"));
        }
        Ok(report)
    }

    /// Returns whether the cluster has taken them. Only a job's owner sends any.
    async fn give_credentials(&self, owner: &str) -> bool {
        let is_owner =
            matches!(&self.client.0, Backend::Cluster(dfs) if dfs.masters().endpoint().identity().name == owner);
        let find = || self.access.clone().or_else(|| aws_settings::from_environment().ok());
        let Some(access) = is_owner.then(find).flatten() else { return false };
        let answer = self.client.call(JobRequest::GiveCredentials { job: self.id.clone(), access }).await;
        matches!(answer, Ok(JobResponse::Report(report)) if !report.needs_credentials)
    }
}
