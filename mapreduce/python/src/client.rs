//! Submits and follows a program's jobs. Every call lets other Python threads run while it waits.

use std::sync::Arc;
use std::time::Duration;

use chunkmill_mapreduce_client::{self as jobs, ClientExt, Job, JobExt};
use chunkmill_mapreduce_protocol::spec::SubmitOptions;
use pyo3::prelude::*;

use crate::cluster::Cluster;
use crate::error::failed;
use crate::parts::{self, NewParts, Parts};
use crate::runtime::Runtime;
use crate::storage::Storage;

/// The connection of one mill.
#[pyclass(frozen, module = "chunkmill._native")]
pub struct Client {
    jobs: jobs::Client,
    storage: Storage,
    runtime: Arc<Runtime>,
}

impl Client {
    fn wait_for<T: Send, E: ToString + Send>(
        &self,
        py: Python,
        call: impl Future<Output = Result<T, E>> + Send,
    ) -> PyResult<T> {
        py.detach(|| self.runtime.block_on(call)).map_err(failed)?.map_err(failed)
    }

    fn with_storage<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&Storage) -> chunkmill_task::error::Result<T> + Send,
    ) -> PyResult<T> {
        self.runtime.check_process().map_err(failed)?;
        py.detach(|| work(&self.storage)).map_err(failed)
    }
}

#[pymethods]
impl Client {
    #[staticmethod]
    fn local() -> PyResult<Self> {
        Ok(Self { jobs: jobs::Client::local(), storage: Storage::Local, runtime: Runtime::start()? })
    }

    #[staticmethod]
    fn on(cluster: &Cluster) -> Self {
        let connection = &cluster.0;
        let (jobs, runtime) = (connection.dfs.clone().into(), connection.runtime.clone());
        Self { jobs, storage: Storage::Cluster(connection.clone()), runtime }
    }

    /// Raises what submitting the job would, and starts nothing.
    fn check(&self, py: Python, options: &str, stage: &str, program: &str) -> PyResult<()> {
        self.wait_for(py, self.jobs.would_run(job(options, stage, program)?)).map(drop)
    }

    /// `options` and `stage` are JSON. Each of `files` is a source and the name that tasks know it by, and each of
    /// `packages` also has its digest.
    fn submit(
        &self,
        py: Python,
        options: &str,
        stage: &str,
        program: &str,
        files: Vec<(String, String)>,
        packages: Vec<(String, String, String)>,
    ) -> PyResult<String> {
        let mut job =
            files.into_iter().fold(job(options, stage, program)?, |job, (source, name)| job.file_as(source, name));
        for (source, name, digest) in packages {
            job = job.package(source, name, digest.try_into().map_err(failed)?);
        }
        Ok(self.wait_for(py, self.jobs.submit(job))?.id().to_owned())
    }

    /// The job's report as JSON, once it has ended or the time has passed.
    fn report(&self, py: Python, job: &str, wait_seconds: f64) -> PyResult<String> {
        let report = self.wait_for(py, self.jobs.job(job).report_after(Duration::from_secs_f64(wait_seconds)))?;
        serde_json::to_string(&report).map_err(failed)
    }

    fn kill(&self, py: Python, job: &str) -> PyResult<()> {
        self.wait_for(py, self.jobs.job(job).kill()).map(drop)
    }

    /// The attempts of one task, or of all, as JSON.
    fn logs(&self, py: Python, job: &str, task: Option<&str>) -> PyResult<String> {
        serde_json::to_string(&self.wait_for(py, self.jobs.job(job).logs(task))?).map_err(failed)
    }

    /// What jobs have left in these folders.
    fn parts(&self, py: Python, folders: Vec<String>) -> PyResult<Parts> {
        self.with_storage(py, |storage| Parts::find(storage, &folders))
    }

    fn write_parts(&self, py: Python, folder: &str, parts: &NewParts) -> PyResult<()> {
        self.with_storage(py, |storage| parts::write(storage, folder, parts))
    }

    /// The paths of what is in a folder.
    fn list(&self, py: Python, folder: &str) -> PyResult<Vec<String>> {
        self.with_storage(py, |storage| Ok(storage.list(folder)?.into_iter().map(|(path, _)| path).collect()))
    }

    fn remove(&self, py: Python, folder: &str) -> PyResult<()> {
        self.with_storage(py, |storage| storage.remove(folder))
    }
}

fn job(options: &str, stage: &str, program: &str) -> PyResult<Job> {
    let mut job = Job::program(program).described_by(crate::task::registry);
    *job.options_mut() = serde_json::from_str::<SubmitOptions>(options).map_err(failed)?;
    job.options_mut().setup.config = stage.into();
    Ok(job)
}
