//! The methods of [`Job`] and [`Client`] that only Chunkmill's own programs use. They are in extension traits to keep
//! them out of the stable API.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use chunkmill_mapreduce_local::LocalRunner;
use chunkmill_mapreduce_protocol::Error;
use chunkmill_mapreduce_protocol::outside::Access;
use chunkmill_mapreduce_protocol::scheduler_status::SchedulerStatus;
use chunkmill_mapreduce_protocol::services::{JobRequest, JobResponse};
use chunkmill_mapreduce_protocol::spec::{PackageDigest, SubmitOptions};
use chunkmill_task::job_registry::JobRegistry;

use crate::job::Attachment;
use crate::{Backend, Client, CommandInvocation, Job, JobHandle, OutsideClient, unexpected, unshipped};

/// What the command line and pipelines set and read on a job.
#[easy_ext::ext(JobExt)]
pub impl Job {
    /// Records the programs that the job's shell commands run.
    fn running(self, invocations: Vec<CommandInvocation>) -> Self {
        Self { invocations, ..self }
    }

    /// Says that the job's program holds these jobs, so that it need not be asked.
    fn described_by(self, registry: fn() -> JobRegistry) -> Self {
        Self { registry: Some(registry), ..self }
    }

    /// Sets the folder from which the job's relative local paths start.
    fn relative_to(self, base: impl Into<PathBuf>) -> Self {
        Self { base: base.into(), ..self }
    }

    /// As [`Job::archive`], for a plain tar archive that nodes keep unpacked between jobs, and that tasks only read.
    fn package(mut self, source: impl Into<PathBuf>, folder: impl Into<String>, digest: PackageDigest) -> Self {
        let (source, name) = (source.into(), Some(folder.into()));
        self.attachments.push(Attachment { source, name, unpack: true, package: Some(digest) });
        self
    }

    /// What its relative local paths start from. It is empty for the working folder.
    fn base(&self) -> &Path {
        &self.base
    }

    /// The sources of the files and archives that it ships.
    fn shipped_files(&self) -> Vec<&Path> {
        self.attachments.iter().map(|attachment| attachment.source.as_path()).collect()
    }

    fn options(&self) -> &SubmitOptions {
        &self.options
    }

    fn options_mut(&mut self) -> &mut SubmitOptions {
        &mut self.options
    }

    /// The absolute paths that the job's commands, parameters and environment name. It may use them
    /// without shipping them.
    fn named_paths(&self) -> Vec<String> {
        unshipped::named_paths(self)
    }
}

/// What the command line and pipelines do with a client.
#[easy_ext::ext(ClientExt)]
pub impl Client {
    /// As [`Client::local`], in an executable that itself serves the built-in jobs.
    fn local_with(built_ins: fn() -> JobRegistry) -> Self {
        Self(Backend::Local(Arc::new(LocalRunner::new(Some(built_ins)))), None)
    }

    /// Whether its jobs run on this machine, over local paths.
    fn is_local(&self) -> bool {
        matches!(self.0, Backend::Local(_))
    }

    /// As [`Client::submit`], with `None` for a pipeline stage that need not run.
    async fn submit_stage(&self, job: Job) -> Result<Option<JobHandle>, Error> {
        self.submit_unless_unchanged(job).await
    }

    /// Makes all the checks of [`Self::submit_stage`], and starts nothing.
    async fn would_run(&self, job: Job) -> Result<bool, Error> {
        self.dry_run(job).await
    }

    /// What asks about storage outside the cluster with this access.
    fn outside_client(&self, access: Access) -> OutsideClient {
        OutsideClient::new(if let Backend::Cluster(dfs) = &self.0 { Some(dfs) } else { None }, access)
    }

    /// Who uses a cluster, and who waits for it.
    async fn scheduler_status(&self) -> Result<SchedulerStatus, Error> {
        match self.call(JobRequest::SchedulerStatus).await? {
            JobResponse::SchedulerStatus(status) => Ok(status),
            _ => Err(unexpected()),
        }
    }

    /// Sets a member's weight in the sharing of a cluster.
    async fn set_weight(&self, member: String, weight: u32) -> Result<(), Error> {
        match self.call(JobRequest::SetWeight { member, weight }).await? {
            JobResponse::WeightSet => Ok(()),
            _ => Err(unexpected()),
        }
    }

    /// Changes the list of what a cluster's users may reach outside it, and returns that list.
    async fn allow(&self, added: Vec<String>, removed: Vec<String>) -> Result<Vec<String>, Error> {
        match self.call(JobRequest::Allow { added, removed }).await? {
            JobResponse::Allowed(places) => Ok(places),
            _ => Err(unexpected()),
        }
    }
}
