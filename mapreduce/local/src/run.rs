//! One local job from its admission to its end: a coordinator and a worker, joined by channels.

use std::path::PathBuf;
use std::sync::Arc;

use chunkmill_common::lock::FolderLock;
use chunkmill_common::task::blocking;
use chunkmill_mapreduce_master::coordinator::backend::CoordinatorBackend;
use chunkmill_mapreduce_master::coordinator::{Coordinator, CoordinatorInput};
use chunkmill_mapreduce_master::schedule::LinkId;
use chunkmill_mapreduce_protocol::Error;
use chunkmill_mapreduce_protocol::error::JobErrorExt;
use chunkmill_mapreduce_protocol::report::{AttemptLog, JobReport, JobState};
use chunkmill_mapreduce_protocol::spec::JobSpec;
use chunkmill_mapreduce_state::ids::JobId;
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use chunkmill_mapreduce_state::{JobCommand, JobOutcome};
use chunkmill_mapreduce_worker::Worker;
use chunkmill_mapreduce_worker::scratch::remove_tree;
use chunkmill_mapreduce_worker::storage::JobStorage;
use chunkmill_mapreduce_worker::storage::outside::MixedStorage;
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc, oneshot, watch};

use crate::backend::LocalBackend;
use crate::cache::{Cache, FinishedJob};
use crate::worker_config;

const LINK: LinkId = LinkId(0);

/// Each job has a worker of its own with all of the machine's GPUs, so the jobs that use any take turns.
pub type GpuTurn = Arc<Mutex<()>>;

/// A job of this process.
#[derive(Clone)]
pub struct LocalJob {
    pub id: JobId,
    backend: LocalBackend,
    worker: Arc<Worker>,
    coordinator: mpsc::Sender<CoordinatorInput>,
    /// Set once the job's tasks have ended and their files have been removed.
    finished: watch::Receiver<Option<FinishedJob>>,
}

impl LocalJob {
    /// `backend` has admitted the job.
    pub fn start(
        id: JobId,
        spec: JobSpec,
        backend: LocalBackend,
        cache: Cache,
        gpu_turn: Option<GpuTurn>,
    ) -> Result<Self, Error> {
        let work_folder = backend.state().tree.work_folder().to_owned();
        let keeps =
            backend.peek(|table| table.get(id).is_some_and(|record| spec.keeps_map_outputs(record.plan.reducers)));
        // Map outputs that are to be kept are written on the cache's file system, so that keeping one is a rename.
        let scratch = keeps.then(|| claim_scratch(&cache, id)).transpose()?;
        let folder = scratch.as_ref().map_or(work_folder.clone(), |(folder, _)| folder.clone());
        let kept = if keeps { cache.folder("kept").map_err(no_cache)? } else { work_folder.join("kept") };
        let mut storage: Arc<dyn JobStorage> = Arc::new(backend.state().tree.store());
        if let Some(direct) = backend.direct_storage() {
            storage = Arc::new(MixedStorage::new(storage, Arc::new(direct.storage.clone())));
        }
        let worker = Worker::new(worker_config(folder, kept)?, storage, None);
        backend.direct_storage().into_iter().for_each(|direct| drop(direct.worker.set(Arc::downgrade(&worker))));
        worker.guard_reserve().map_err(Error::local("watch", &work_folder))?;
        let ((coordinator, inputs), (finish, finished)) = (mpsc::channel(256), watch::channel(None));
        let run = Self { id, backend, worker, coordinator, finished };
        let this = run.clone();
        tokio::spawn(async move {
            let coordinate = Coordinator::new(this.backend.clone()).run(inputs, this.backend.applied(), false);
            let mut turn = None;
            tokio::select! {
                () = coordinate => {}
                () = this.serve(gpu_turn, &mut turn) => {}
            }
            this.worker.stop_attempts().await;
            drop(turn);
            this.worker.close_and_trim(id).await;
            finish.send_replace(Some(blocking(move || this.conclude(&spec, &cache, scratch)).await));
        });
        Ok(run)
    }

    /// Carries commands and updates between the coordinator and the worker until the job has ended. A job that must
    /// wait for its turn at the GPUs leaves that in `turn`, to be kept until its processes have ended.
    async fn serve(&self, gpu_turn: Option<GpuTurn>, turn: &mut Option<OwnedMutexGuard<()>>) {
        let ((registration, mut updates), (commands, mut ordered)) = (self.worker.attach(), mpsc::unbounded_channel());
        let (node, rack) = (crate::NODE_NAME.to_owned(), String::new());
        let _lives_as_long = self
            .coordinator
            .send(CoordinatorInput::Linked { link: LINK, node, rack, address: None, registration, commands })
            .await;
        let mut applied = self.backend.applied();
        let ended = async {
            drop(
                applied
                    .wait_for(|_| self.backend.peek(|table| table.running().chain(table.unclean()).next().is_none()))
                    .await,
            )
        };
        tokio::pin!(ended);
        if let Some(gpu_turn) = gpu_turn {
            tokio::select! {
                () = &mut ended => return,
                granted = gpu_turn.lock_owned() => *turn = Some(granted),
            }
        }
        loop {
            tokio::select! {
                biased;
                () = &mut ended => return,
                Some(command) = ordered.recv() => self.worker.handle_command(command).await,
                Some(update) = updates.recv() => drop(self.coordinator.send(CoordinatorInput::WorkerUpdate { link: LINK, update }).await),
            }
        }
    }

    fn conclude(&self, spec: &JobSpec, cache: &Cache, scratch: Option<(PathBuf, FolderLock)>) -> FinishedJob {
        let mut state = self.backend.state();
        state.tree.release();
        let _the_next_run_clears_it = scratch.map(|(folder, _lock)| remove_tree(&folder));
        let record = state.table.get(self.id).expect("a table keeps its latest job").clone();
        if spec.keeps_map_outputs(record.plan.reducers) {
            if state.tree.rewritten_input().is_some() {
                // An input changed during the job, so a kept map output may hold new data under the file's old stamp.
                let _tried = cache.folder("kept").and_then(|kept| remove_tree(&kept));
            }
            cache.remember_lineages(&spec.options, &state.table.lineages);
        }
        let own_run = state.table.earlier_runs.all().find(|run| run.job == self.id);
        own_run.into_iter().for_each(|run| cache.remember_run(&spec.options, run));
        let job = (record, JsonEncoded::new(std::mem::take(&mut state.logs)));
        cache.remember_job(&job, &spec.options);
        job
    }

    pub fn kill(&self) {
        self.backend.apply(JobCommand::End {
            job: self.id,
            outcome: JobOutcome::Killed { by: crate::user() },
            attempts: None,
        });
    }

    pub fn has_finished(&self) -> bool {
        self.finished.borrow().is_some()
    }

    pub async fn finished(&self) -> Option<FinishedJob> {
        self.finished.clone().wait_for(Option::is_some).await.ok()?.clone()
    }

    /// The report and the attempts so far, unless the job has ended.
    pub async fn live(&self) -> Option<(JobReport, Vec<AttemptLog>)> {
        let (reply, answer) = oneshot::channel();
        self.coordinator.send(CoordinatorInput::Progress(self.worker.progress())).await.ok()?;
        self.coordinator.send(CoordinatorInput::Ask { job: self.id, reply }).await.ok()?;
        let (report, running) = answer.await.ok().filter(|(report, _)| report.state == JobState::Running)?;
        Some((report, running.into_iter().map(JsonEncoded::into_inner).collect()))
    }

    pub fn ended_attempts(&self) -> Vec<AttemptLog> {
        self.backend.state().logs.clone()
    }
}

/// Makes and locks the job's scratch folder in the cache. Also removes the folders of runs that were killed.
fn claim_scratch(cache: &Cache, id: JobId) -> Result<(PathBuf, FolderLock), Error> {
    let all = cache.folder("running").map_err(no_cache)?;
    let _one_at_a_time = FolderLock::acquire(&all).map_err(no_cache)?;
    let others = std::fs::read_dir(&all).map_err(no_cache)?.flatten().map(|entry| entry.path());
    others
        .filter(|other| other.is_dir() && !FolderLock::is_held(other))
        .for_each(chunkmill_mapreduce_worker::scratch::remove_in_background);
    let folder = all.join(id.to_string());
    FolderLock::acquire(&folder).map(|lock| (folder, lock)).map_err(no_cache)
}

fn no_cache(cause: impl std::fmt::Display) -> Error {
    Error::Local(format!("--incremental cannot use the cache folder: {cause}"))
}
