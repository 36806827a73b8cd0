//! Runs one task of a job again on this machine, on the same input.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chunkmill_dfs_client::ConnectionExt;
use chunkmill_mapreduce_local as local;
use chunkmill_mapreduce_local::LocalStorage;
use chunkmill_mapreduce_protocol::Error;
use chunkmill_mapreduce_protocol::error::JobErrorExt;
use chunkmill_mapreduce_protocol::failure::Failure;
use chunkmill_mapreduce_protocol::link::{
    AttemptOutcome, InputPiece, JobDescription, TaskInput, WorkerCommand, WorkerUpdate,
};
use chunkmill_mapreduce_protocol::output_locations::MapOutputLocation;
use chunkmill_mapreduce_protocol::services::{JobRequest, JobResponse, ReplayTasks};
use chunkmill_mapreduce_protocol::spec::{JobSpec, SubmitOptions};
use chunkmill_mapreduce_state::TaskOutput;
use chunkmill_mapreduce_state::ids::{AttemptId, TaskId, TaskKind};
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use chunkmill_mapreduce_worker::confinement::{ConfinementPolicy, Confiner};
use chunkmill_mapreduce_worker::process::{Console, available_protection};
use chunkmill_mapreduce_worker::scratch::remove_tree;
use chunkmill_mapreduce_worker::storage::dfs::DfsStorage;
use chunkmill_mapreduce_worker::storage::outside::MixedStorage;
use chunkmill_mapreduce_worker::storage::{InputBytes, JobStorage, OutputSink, ReadRequest, SideFiles};
use chunkmill_mapreduce_worker::{Worker, WorkerConfig};
use chunkmill_outside::Connector;
use futures_util::future::BoxFuture;
use tokio::sync::mpsc;

use crate::{Backend, JobHandle, access_for, unexpected};

/// The replay runs as neither a first nor a last attempt. A first attempt does not track its exact record, and a last
/// one runs again to search for a bad record.
const ATTEMPT_NUMBER: u32 = 1;
const TO_TRUST: &str = "If you trust the job with your files and keys, add --unconfined.";

/// Which task to replay, and how.
#[derive(Clone, Debug, Default)]
pub struct ReplayOptions {
    /// The task to replay. By default it is the one that made the job fail.
    pub task: Option<String>,
    /// A command that starts the task's program, such as a debugger.
    pub under: Vec<String>,
    /// A new folder for the files that the task writes.
    pub output: Option<PathBuf>,
    /// Run another member's task with all the caller's rights, as the caller's own tasks are run.
    pub unconfined: bool,
    /// Folders that a confined task must not see wherever they lie, such as the one with the caller's key.
    pub secrets: Vec<PathBuf>,
}

/// The task that was replayed, and why it failed if it did.
#[derive(Clone, Debug)]
pub struct Replayed {
    pub task: String,
    pub error: Option<String>,
}

impl JobHandle {
    /// Confines the task if it is another member's. An administrator may replay anyone's job, whose code could
    /// otherwise steal the administrator's key.
    async fn confiner(&self, replay: &ReplayOptions, folder: &Path) -> Result<Option<Arc<Confiner>>, Error> {
        let Backend::Cluster(dfs) = &self.client.0 else { return Ok(None) };
        let owner = self.report().await?.owner;
        if replay.unconfined || owner == dfs.masters().endpoint().identity().name {
            return Ok(None);
        }
        let under_command = (!replay.under.is_empty()).then(|| "tasks under a debugger are not confined".to_owned());
        if let Some(why) = under_command.or_else(|| available_protection().shortfall()) {
            return Err(Error::Refused(format!("cannot replay a job of {owner} here: {why}. {TO_TRUST}")));
        }
        let hidden = replay.secrets.iter().cloned().chain([folder.to_owned()]).collect();
        Ok(Some(Arc::new(Confiner::new(
            ConfinementPolicy { hidden, ..ConfinementPolicy::default() },
            available_protection(),
        ))))
    }

    /// Refuses a task whose input has gone since it started, which is no failure of the task.
    async fn check_input(&self, task: TaskId) -> Result<(), Error> {
        self.replay_tasks(Some(task), 1).await.map(drop)
    }

    async fn replay_tasks(&self, from: Option<TaskId>, most: u32) -> Result<ReplayTasks, Error> {
        match self.client.call(JobRequest::ReplayTasks { job: self.id().to_owned(), from, most }).await? {
            JobResponse::ReplayTasks(replay_tasks) => Ok(replay_tasks),
            _ => Err(unexpected()),
        }
    }

    fn worker(
        &self,
        folder: &Path,
        options: &SubmitOptions,
        watched: (TaskId, Console),
        confiner: Option<Arc<Confiner>>,
    ) -> Result<Arc<Worker>, Error> {
        let own: Arc<dyn JobStorage> = match &self.client.0 {
            Backend::Cluster(dfs) => Arc::new(DfsStorage { client: dfs.clone(), node: None }),
            Backend::Local(_) => Arc::new(LocalStorage::new(folder)),
        };
        // S3 is reached as the caller would reach it, and shared folders no further than the job could.
        let mut access = access_for(&options.inputs)?;
        access.options.folders = options.outside.as_ref().and_then(|outside| outside.folders.clone());
        let reads = MixedStorage::new(own, Arc::new(Connector::default().open(access)));
        let store = Arc::new(ReplayStorage { reads, writes: LocalStorage::new(folder) });
        let config = WorkerConfig {
            watched: Some(watched),
            confiner,
            ..local::worker_config(folder.to_owned(), folder.join("kept"))?
        };
        Ok(Worker::new(config, store, None))
    }

    async fn rerun_maps(&self, driver: &mut ReplayDriver) -> Result<(), Error> {
        let (maps, mut running, mut next) = (driver.description.maps, 0, 0);
        let mut waiting = std::collections::VecDeque::new();
        while next < maps || running > 0 {
            if next < maps && running < local::cores() {
                if waiting.is_empty() {
                    waiting.extend(self.replay_tasks(Some(TaskId::map(next)), maps - next).await?.tasks);
                }
                let (task, task_input) = waiting.pop_front().ok_or_else(unexpected)?;
                driver.start(task, task_input).await;
                (next, running) = (next + 1, running + 1);
                continue;
            }
            let (attempt, outcome) = driver.next_end().await;
            let output = if let AttemptOutcome::Succeeded(success) = &outcome { Some(&success.output) } else { None };
            let Some(&TaskOutput::MapOutput { name, .. }) = output else {
                self.check_input(attempt.task).await?;
                let why = error_of(&outcome).unwrap_or_default();
                return Err(Error::Refused(format!("the reduce needs {}, which failed here: {why}", attempt.task)));
            };
            let location = MapOutputLocation { map: attempt.task.number, name, holder: 0, address: None };
            driver
                .worker
                .handle_command(WorkerCommand::OutputLocations { job: attempt.job, locations: [location][..].into() })
                .await;
            running -= 1;
        }
        Ok(())
    }
}

/// Running one task of a job again.
#[easy_ext::ext(ReplayExt)]
pub impl JobHandle {
    /// Replays a task. A reduce needs the output of every map, so those run first. Once `stop` resolves, the replay
    /// ends early and cleans up.
    async fn replay(&self, replay: ReplayOptions, stop: impl Future<Output = ()>) -> Result<Replayed, Error> {
        let ReplayTasks { description, tasks: mut replay_tasks } =
            self.replay_tasks(replay.task.as_deref().map(str::parse).transpose()?, 1).await?;
        let (task, task_input) = replay_tasks.pop().ok_or_else(unexpected)?;
        if let Some(output) = replay.output.as_ref().filter(|output| output.exists()) {
            return Err(Error::Refused(format!("{} already exists; choose another folder", output.display())));
        }
        let scratch = tempfile::tempdir().map_err(Error::local("make a folder in", &std::env::temp_dir()))?;
        let folder = std::path::absolute(scratch.path()).map_err(Error::local("find", scratch.path()))?;
        let confiner = self.confiner(&replay, &folder).await?;
        let is_confined = confiner.is_some();
        let console = if replay.under.is_empty() { Console::Echoed } else { Console::Under(replay.under) };
        let worker = self.worker(&folder, &description.spec.options, (task, console), confiner)?;
        let mut driver = ReplayDriver::open(worker.clone(), &description).await;
        let run = async {
            if task.kind == TaskKind::Reduce {
                self.rerun_maps(&mut driver).await?;
            }
            driver.start(task, task_input).await;
            Ok::<_, Error>(driver.next_end().await)
        };
        let ended = tokio::select! {
            ended = run => ended,
            () = stop => Err(Error::Refused("the replay was interrupted".to_owned())),
        };
        worker.stop_attempts().await;
        let kept = match (&ended, replay.output) {
            (Ok((attempt, _)), Some(output)) => {
                keep(&LocalStorage::attempt_folder(&folder, &attempt.folder()), &output)
            }
            _ => Ok(()),
        };
        let _temporary_anyway = remove_tree(&folder);
        if let Ok((_, AttemptOutcome::Failed(_))) = ended {
            self.check_input(task).await?;
        }
        let explain = |error| if is_confined { format!("{error}\nIt ran confined. {TO_TRUST}") } else { error };
        kept.and(ended).map(|(_, outcome)| Replayed { task: task.to_string(), error: error_of(&outcome).map(explain) })
    }
}

/// Sends a worker the commands that the scheduler would.
struct ReplayDriver {
    worker: Arc<Worker>,
    description: Arc<JobDescription>,
    updates: mpsc::UnboundedReceiver<WorkerUpdate>,
}

impl ReplayDriver {
    async fn open(worker: Arc<Worker>, description: &JobDescription) -> Self {
        let mut spec = JobSpec::clone(&description.spec);
        spec.options.max_attempts = Some(ATTEMPT_NUMBER + 2);
        let description =
            Arc::new(JobDescription { spec: JsonEncoded::new(spec), output_cache: None, ..description.clone() });
        let (_, updates) = worker.attach();
        worker.handle_command(WorkerCommand::Open(description.clone())).await;
        Self { worker, description, updates }
    }

    async fn start(&self, task: TaskId, task_input: TaskInput) {
        let attempt = AttemptId { job: self.description.job, task, serial: 0 };
        self.worker.handle_command(WorkerCommand::Start { attempt, number: ATTEMPT_NUMBER, task_input }).await;
    }

    async fn next_end(&mut self) -> (AttemptId, AttemptOutcome) {
        loop {
            match self.updates.recv().await.expect("the worker, which we hold, has the sender") {
                WorkerUpdate::Ended { attempt, outcome, .. } => return (attempt, outcome),
                WorkerUpdate::Shuffled { attempt, .. } => {
                    self.worker.handle_command(WorkerCommand::GrantSlot(attempt)).await
                }
                _ => {}
            }
        }
    }
}

fn error_of(outcome: &AttemptOutcome) -> Option<String> {
    match outcome {
        AttemptOutcome::Succeeded(_) => None,
        AttemptOutcome::Failed(failure) => Some(failure.message.clone()),
        AttemptOutcome::Killed => Some("it was killed".to_owned()),
    }
}

fn keep(written: &Path, output: &Path) -> Result<(), Error> {
    let copy = std::fs::create_dir_all(written)
        .and_then(|()| chunkmill_mapreduce_worker::job_files::copy_folder(written, output));
    copy.map_err(Error::local("write", output))
}

/// Reads the job's input where it lies, and changes nothing there.
struct ReplayStorage {
    reads: MixedStorage,
    writes: LocalStorage,
}

impl JobStorage for ReplayStorage {
    fn read_files<'a>(
        &'a self,
        description: &'a JobDescription,
        inputs: &'a [InputPiece],
    ) -> BoxFuture<'a, Result<InputBytes, Failure>> {
        self.reads.read_files(description, inputs)
    }

    fn read<'a>(
        &'a self,
        description: &'a JobDescription,
        input: &'a InputPiece,
        wanted: ReadRequest,
    ) -> BoxFuture<'a, Result<InputBytes, Failure>> {
        self.reads.read(description, input, wanted)
    }

    fn create<'a>(
        &'a self,
        description: &'a JobDescription,
        attempt: AttemptId,
        name: &'a str,
    ) -> BoxFuture<'a, Result<(OwnedFd, OutputSink), Failure>> {
        self.writes.create(description, attempt, name)
    }

    fn store<'a>(
        &'a self,
        description: &'a JobDescription,
        attempt: AttemptId,
        files: Arc<SideFiles>,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        self.writes.store(description, attempt, files)
    }

    fn discard<'a>(&'a self, description: &'a JobDescription, attempt: AttemptId) -> BoxFuture<'a, ()> {
        self.writes.discard(description, attempt)
    }
}
