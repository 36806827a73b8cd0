//! Submits jobs and follows them, on a cluster or on this machine.
//!
//! `chunkmill-mapreduce` re-exports the stable part of this crate. The rest, which includes every trait here, is
//! internal to Chunkmill and may change with any release.
// The traits have one implementation each, so their futures are as `Send` as those of inherent methods.
#![allow(async_fn_in_trait)]

mod csv_table;
mod describe;
mod existing_table;
mod ext;
mod handle;
mod input_files;
mod input_format;
mod job;
mod map_side;
mod misplaced_input;
mod outside;
mod packing;
mod parquet_table;
mod replay;
mod submit;
mod unshipped;

use std::path::Path;
use std::sync::Arc;

use chunkmill_dfs_client::ConnectionExt;
use chunkmill_mapreduce_local::LocalRunner;
use chunkmill_mapreduce_protocol::Error;
use chunkmill_mapreduce_protocol::outside::is_outside;
use chunkmill_mapreduce_protocol::report::JobReport;
use chunkmill_mapreduce_protocol::services::{JobRequest, JobResponse, JobService};

pub use ext::{ClientExt, JobExt};
pub use handle::JobHandle;
pub use input_files::blocking_file;
pub use job::{CommandInvocation, DFS_PREFIX, Job};
pub use outside::{OutsideClient, access_for};
pub use replay::{ReplayExt, ReplayOptions, Replayed};

/// Runs jobs. It needs a tokio runtime. Clones share it, and any number of calls may run at once.
///
/// While the masters restart or elect a leader, a call keeps trying for 30 seconds; a job is submitted only once.
#[derive(Clone)]
pub struct Client(Backend, Option<Arc<OutsideClient>>);

#[derive(Clone)]
enum Backend {
    Cluster(chunkmill_dfs::Client),
    Local(Arc<LocalRunner>),
}

impl Client {
    /// Uses the addresses and credentials in a cluster's folder. Nothing is sent yet.
    pub fn connect(cluster_folder: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(chunkmill_dfs::Client::connect(cluster_folder)?.into())
    }

    /// Runs jobs over local paths, on all cores of this machine, for as long as this process lives.
    /// Built-in jobs need the program `mapreduce` on the `PATH`.
    pub fn local() -> Self {
        Self(Backend::Local(Arc::new(LocalRunner::new(None))), None)
    }

    /// Submits a job and waits for its end. Whether it succeeded is in the report.
    pub async fn run(&self, job: Job) -> Result<JobReport, Error> {
        self.submit(job).await?.wait().await
    }

    /// A job that was submitted earlier, by its id or its number.
    pub fn job(&self, id: impl Into<String>) -> JobHandle {
        JobHandle::new(self.clone(), id.into())
    }

    /// The running jobs and the latest finished ones, oldest first, without their counters and skipped records.
    pub async fn list(&self) -> Result<Vec<JobReport>, Error> {
        let (mut all, mut after) = (Vec::new(), None);
        loop {
            let JobResponse::Reports { reports, next } = self.call(JobRequest::List { after }).await? else {
                return Err(unexpected());
            };
            all.extend(reports.into_inner());
            after = next;
            if after.is_none() {
                return Ok(all);
            }
        }
    }

    /// A client that can also look at the input of this job outside the cluster.
    fn for_job(&self, job: &mut Job) -> Result<Self, Error> {
        let cluster = if let Backend::Cluster(dfs) = &self.0 { Some(dfs) } else { None };
        job.options.check_limits()?;
        outside::normalise_uris(&mut job.options, cluster.is_none())?;
        job.refuse_schemes()?;
        Ok(Self(self.0.clone(), OutsideClient::for_job(cluster, &job.options)?.map(Arc::new)))
    }

    /// What looks at this path, if it lies outside the cluster.
    fn outside(&self, path: &str) -> Option<&Arc<OutsideClient>> {
        self.1.as_ref().filter(|_| is_outside(path))
    }

    async fn call(&self, request: JobRequest) -> Result<JobResponse, Error> {
        match &self.0 {
            Backend::Cluster(dfs) if matches!(request, JobRequest::Submit { .. }) => {
                Ok(dfs.masters().call_slow::<JobService>(&dfs.call_of(request)).await??)
            }
            Backend::Cluster(dfs) => Ok(dfs.masters().call::<JobService>(&dfs.call_of(request)).await??),
            Backend::Local(local) => local.answer(request).await,
        }
    }
}

/// Shares the connection of a file system client.
impl From<chunkmill_dfs::Client> for Client {
    fn from(dfs: chunkmill_dfs::Client) -> Self {
        Self(Backend::Cluster(dfs), None)
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.0 {
            Backend::Cluster(dfs) => write!(f, "Client({:?})", dfs.masters()),
            Backend::Local(_) => f.write_str("Client(local)"),
        }
    }
}

fn unexpected() -> Error {
    Error::Cluster("the master's answer does not fit the request; are both of the same release?".to_owned())
}
