//! `--local`: the cluster's job table, scheduler and worker in one process, over local paths.
//!
//! This crate is internal to Chunkmill, and its API may change with any release.

mod backend;
mod cache;
mod input_versions;
mod listing;
mod outside;
mod run;
mod storage;
mod tree;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use chunkmill_common::task::blocking;
use chunkmill_dfs::Settings;
use chunkmill_mapreduce_master::file_tree::FileTree;
use chunkmill_mapreduce_master::history::replay_inputs::{check_local_files, replay_tasks};
use chunkmill_mapreduce_master::outside::MixedTree;
use chunkmill_mapreduce_master::plan::plan_submission;
use chunkmill_mapreduce_protocol::Error;
use chunkmill_mapreduce_protocol::clock::now_ms;
use chunkmill_mapreduce_protocol::labels::Labels;
use chunkmill_mapreduce_protocol::report::{AttemptLog, JobReport, JobReportExt};
use chunkmill_mapreduce_protocol::services::{JobRequest, JobResponse, JobSubmission};
use chunkmill_mapreduce_protocol::spec::JobSpec;
use chunkmill_mapreduce_state::JobTable;
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use chunkmill_mapreduce_worker::WorkerConfig;
use chunkmill_mapreduce_worker::gpus::Gpu;
use chunkmill_mapreduce_worker::limits::{LimitSettings, TaskLimiter};
use chunkmill_task::job_registry::JobRegistry;

use self::backend::LocalBackend;
use self::cache::{Cache, FinishedJob};
use self::run::{GpuTurn, LocalJob};
use self::tree::LocalTree;
pub use outside::LocalSession;
pub use storage::LocalStorage;
pub use tree::resolve as resolve_links;

const NODE_NAME: &str = "local";
/// How many finished jobs stay in memory. Older ones are looked up in the cache, like those of other processes.
const MAX_FINISHED_RUNS: usize = 100;

/// Runs jobs in this process, and answers the requests that a cluster's master would.
pub struct LocalRunner {
    /// Present if this executable serves the built-in jobs.
    built_ins: Option<fn() -> JobRegistry>,
    cache: Cache,
    runs: Mutex<Vec<LocalJob>>,
    gpu_turn: GpuTurn,
}

impl LocalRunner {
    pub fn new(built_ins: Option<fn() -> JobRegistry>) -> Self {
        Self { built_ins, cache: Cache::of_user(), runs: Mutex::default(), gpu_turn: Arc::default() }
    }

    pub fn has_built_ins(&self) -> bool {
        self.built_ins.is_some()
    }

    /// A hash of a file's content.
    pub fn stamp(&self, path: &Path, metadata: &std::fs::Metadata) -> std::io::Result<u128> {
        self.cache.stamp(path, metadata)
    }

    fn runs(&self) -> MutexGuard<'_, Vec<LocalJob>> {
        self.runs.lock().expect("not poisoned")
    }

    fn complete(&self, base: PathBuf, submission: JobSubmission) -> Result<(JobSpec, LocalTree), Error> {
        let mut spec = submission.complete(self.built_ins.unwrap_or(JobRegistry::new))?;
        let tree = LocalTree::new(base, &spec.options.output, self.cache.clone()).map_err(Error::Refused)?;
        spec.options.output = tree.output().to_owned();
        // There is no node to choose, and a program for a cluster should run here as it is.
        spec.options.require = Labels::default();
        Ok((spec, tree))
    }

    /// The files that one input path or pattern matches, except empty ones.
    pub async fn non_empty_files(&self, base: &Path, output: &str, pattern: &str) -> Result<Vec<String>, Error> {
        let (tree, pattern) = (LocalTree::new(base.into(), output, self.cache.clone()), pattern.to_owned());
        let list = move || {
            let (tree, mut paths) = (tree.map_err(Error::Refused)?, Vec::new());
            for (root, _) in tree.glob("", &pattern)? {
                paths.extend(tree.files(&root, false)?.into_iter().filter(|file| file.bytes > 0).map(|file| file.path));
            }
            Ok(paths)
        };
        blocking(list).await
    }

    /// The first of those files. Folders are listed only as far as that takes, and errors are left to the submission.
    pub async fn first_file(&self, base: &Path, output: &str, pattern: &str) -> Result<Option<String>, Error> {
        let (tree, pattern) = (LocalTree::new(base.into(), output, self.cache.clone()), pattern.to_owned());
        let find = move || {
            let roots = tree.map_err(Error::Refused)?.glob("", &pattern)?;
            Ok(roots.iter().find_map(|(root, _)| listing::first_file(root)))
        };
        blocking(find).await
    }

    /// Makes all the checks of [`Self::submit`], and starts nothing.
    pub async fn would_run(
        &self,
        base: PathBuf,
        submission: JobSubmission,
        outside: Option<LocalSession>,
    ) -> Result<bool, Error> {
        let (spec, tree) = self.complete(base, submission)?;
        blocking(move || {
            let plan = |tree: &dyn FileTree| {
                plan_submission((&JobTable::default(), tree, &Settings::default()), "", &spec, None)
            };
            Ok(MixedTree::run(&tree, outside.as_ref().map(|session| &*session.listing), plan)?.is_some())
        })
        .await
    }

    /// Starts a job whose relative paths start from `base`.
    pub async fn submit(
        &self,
        base: PathBuf,
        submission: JobSubmission,
        outside: Option<LocalSession>,
    ) -> Result<JobResponse, Error> {
        let (spec, tree) = self.complete(base, submission)?;
        let mut table = JobTable::default();
        if spec.options.incremental {
            table.lineages = self.cache.lineages(&spec.options).into();
            table.earlier_runs = self.cache.earlier_runs(&spec.options);
        }
        let (direct, listing) = outside.map(|session| (session.direct, session.listing)).unzip();
        let (backend, cache) = (LocalBackend::new(table, tree, direct), self.cache.clone());
        let gpu_turn = (spec.options.gpus > Some(0)).then(|| self.gpu_turn.clone());
        let admit = move || {
            let start = |id| {
                LocalJob::start(id, spec.clone(), backend.clone(), cache, gpu_turn)
                    .inspect_err(|_| backend.state().tree.release())
            };
            backend.submit(&user(), &spec, listing.as_deref())?.map(start).transpose()
        };
        let Some(run) = blocking(admit).await? else { return Ok(JobResponse::Unchanged) };
        let mut report = JobReport::default();
        report.job = run.id.to_string();
        let mut runs = self.runs();
        let excess = runs.len().saturating_sub(MAX_FINISHED_RUNS);
        runs.extract_if(..excess, |run| run.has_finished()).for_each(drop);
        runs.push(run);
        Ok(JobResponse::Report(JsonEncoded::new(report)))
    }

    pub async fn answer(&self, request: JobRequest) -> Result<JobResponse, Error> {
        match request {
            JobRequest::Check(_) | JobRequest::Submit { .. } => {
                unreachable!("these need a base folder, and have methods of their own")
            }
            JobRequest::Extents { .. } => unreachable!("a local file is read where it lies"),
            JobRequest::GiveCredentials { .. }
            | JobRequest::Allow { .. }
            | JobRequest::SchedulerStatus
            | JobRequest::SetWeight { .. } => {
                unreachable!("only a cluster is asked these")
            }
            JobRequest::Report { job, wait } => self.report(&job, wait).await,
            JobRequest::Kill { job } => {
                self.run(&job).iter().for_each(LocalJob::kill);
                self.report(&job, Duration::ZERO).await
            }
            JobRequest::List { .. } => {
                let mut reports: Vec<_> =
                    self.cache.jobs().map(|(record, _)| JobReport::of(&record, now_ms())).collect();
                let runs = self.runs().clone();
                for run in runs {
                    reports.extend(run.live().await.map(|(report, _)| report));
                }
                let reports = JsonEncoded::new(reports.into_iter().map(JobReport::abridged).collect());
                Ok(JobResponse::Reports { reports, next: None })
            }
            JobRequest::Logs { job, task, .. } => {
                let mut logs = self.logs(&job).await?;
                logs.retain(|log| task.is_none_or(|task| log.task == task.to_string()));
                logs.sort_by_key(|log| {
                    (log.task.parse::<chunkmill_mapreduce_state::ids::TaskId>().ok(), log.started_ms)
                });
                Ok(JobResponse::Logs { logs: JsonEncoded::new(logs), next: None })
            }
            JobRequest::ReplayTasks { job, from, most } => {
                let (record, _) = self.finished(&job).await?;
                let replay_tasks = replay_tasks(&record, true, &Settings::default(), from, most)?;
                check_local_files(&record, &replay_tasks)?;
                Ok(JobResponse::ReplayTasks(replay_tasks))
            }
        }
    }

    fn run(&self, name: &str) -> Option<LocalJob> {
        self.runs().iter().rfind(|run| name.eq_ignore_ascii_case(&run.id.to_string())).cloned()
    }

    async fn finished(&self, name: &str) -> Result<FinishedJob, Error> {
        let job = match self.run(name) {
            Some(run) => run.finished().await,
            None => self.cache.job(name),
        };
        job.ok_or_else(|| {
            Error::Refused(format!(
                "there is no job {name} among the local ones that have ended; see \"mapreduce list --local\". \
                 One that still runs is followed, and killed with Ctrl-C, where it was started"
            ))
        })
    }

    async fn report(&self, name: &str, wait: Duration) -> Result<JobResponse, Error> {
        if let Some(run) = self.run(name)
            && (wait.is_zero()
                || tokio::time::timeout(wait.min(JobRequest::LONGEST_WAIT), run.finished()).await.is_err())
            && let Some((report, _)) = run.live().await
        {
            return Ok(JobResponse::Report(JsonEncoded::new(report)));
        }
        Ok(JobResponse::Report(JsonEncoded::new(JobReport::of(&self.finished(name).await?.0, now_ms()))))
    }

    async fn logs(&self, name: &str) -> Result<Vec<AttemptLog>, Error> {
        if let Some(run) = self.run(name)
            && let Some((_, running)) = run.live().await
        {
            return Ok([run.ended_attempts(), running].concat());
        }
        Ok(self.finished(name).await?.1.into_inner())
    }
}

/// How many tasks run at once on this machine.
pub fn cores() -> u32 {
    chunkmill_mapreduce_protocol::resources::Resources::of_this_machine().cores
}

/// The configuration of a worker that runs the user's own tasks, unconfined, on all of this machine.
pub fn worker_config(folder: PathBuf, kept: PathBuf) -> Result<WorkerConfig, Error> {
    let built_ins =
        std::env::current_exe().map_err(|error| Error::Local(format!("cannot find this program: {error}")))?;
    let chunkmill_mapreduce_protocol::resources::Resources { cores: slots, memory_bytes, .. } =
        chunkmill_mapreduce_protocol::resources::Resources::of_this_machine();
    let limits = LimitSettings::of_environment().map_err(|error| Error::Local(error.to_string()))?;
    let limiter = TaskLimiter::of_local_jobs(limits, slots)
        .map_err(|error| Error::Local(format!("cannot watch the tasks' memory: {error}")))?;
    Ok(WorkerConfig {
        name: NODE_NAME.to_owned(),
        slots,
        memory_bytes: memory_bytes.min(limits.memory_bytes.unwrap_or(u64::MAX)),
        gpus: Gpu::of_this_process(),
        labels: Labels::default(),
        folder,
        kept,
        data_disks: None,
        built_ins,
        confiner: None,
        limiter,
        watched: None,
    })
}

fn user() -> String {
    std::env::var("USER").unwrap_or_else(|_| "the user".to_owned())
}
