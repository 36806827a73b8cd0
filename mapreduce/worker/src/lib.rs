//! The worker: runs the attempts that the leader orders, as child processes, and keeps and serves map outputs.
//! It decides nothing about what runs where.
//!
//! This crate is internal to Chunkmill, and its API may change with any release.

mod attempt;
mod attempt_control;
pub mod confinement;
mod disk_reserve;
pub mod job_files;
pub mod load;
mod map_outputs;
mod offers;
mod open_job;
pub mod process;
pub mod scratch;
pub mod shuffle;
pub mod storage;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::Thread;

use chunkmill_common::rpc::Endpoint;
use chunkmill_dfs_state::Seal;
use chunkmill_mapreduce_protocol::link::{
    AttemptOutcome, AttemptPhase, AttemptProgress, JobDescription, TaskInput, WorkerCommand, WorkerRegistration,
    WorkerUpdate,
};
use chunkmill_mapreduce_protocol::services::ShuffleService;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId, OutputName, TaskId};
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use chunkmill_mapreduce_state::{AttemptSuccess, TaskOutput};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinHandle;

use self::attempt::Attempt;
use self::attempt_control::Control;
use self::confinement::Confiner;
use self::disk_reserve::Reserve;
use self::load::{Ended, WorkerLoad};
use self::map_outputs::Shelf;
use self::open_job::{OpenJob, Places};
use self::process::{Console, LOG_BYTES};
use self::scratch::Scratch;
use self::storage::JobStorage;

const LIVE_LOG_BYTES: usize = 1024;

pub struct WorkerConfig {
    pub name: String,
    pub slots: u32,
    pub memory_bytes: u64,
    /// For `work/` and `outputs/`. It is an absolute path.
    pub folder: PathBuf,
    /// For the map outputs of incremental jobs. It is on the same file system as `folder`.
    pub kept: PathBuf,
    /// The program that holds the built-in jobs.
    pub built_ins: PathBuf,
    /// Absent where the tasks are the user's own, as under `--local`.
    pub confiner: Option<Arc<Confiner>>,
    /// A task whose standard streams are not just captured.
    pub watched: Option<(TaskId, Console)>,
}

pub struct Worker {
    config: WorkerConfig,
    store: Arc<dyn JobStorage>,
    /// With the address by which others know it. Absent under `--local`.
    network: Option<(Endpoint, std::net::SocketAddr)>,
    reserve: Reserve,
    /// The thread that keeps the reserve, which sleeps while no attempt runs.
    guard: OnceLock<Thread>,
    state: Mutex<State>,
    attempt_ended: Notify,
}

/// Notices are sent under this lock, so that they agree with the hello and the offers around them.
#[derive(Default)]
struct State {
    jobs: HashMap<JobId, JobEntry>,
    attempts: HashMap<AttemptId, Arc<Control>>,
    updates: Option<mpsc::UnboundedSender<WorkerUpdate>>,
    ended: Ended,
}

struct JobEntry {
    job: Arc<OpenJob>,
    description: Arc<JobDescription>,
    finished: Vec<AttemptSuccess>,
}

impl State {
    fn notify(&self, update: WorkerUpdate) {
        // Without a link it is dropped: the next hello and offers say what matters.
        let _no_link = self.updates.as_ref().map(|updates| updates.send(update));
    }
}

impl Worker {
    pub fn new(
        config: WorkerConfig,
        store: Arc<dyn JobStorage>,
        network: Option<(Endpoint, std::net::SocketAddr)>,
    ) -> Arc<Self> {
        let reserve = if network.is_some() { Reserve::of_node } else { Reserve::of_local_job }(config.folder.clone());
        let (guard, state, attempt_ended) = Default::default();
        Arc::new(Self { config, store, network, reserve, guard, state, attempt_ended })
    }

    /// Holds tasks to the disk's reserve. That has a thread of its own, so it goes on however busy the process is.
    pub fn guard_reserve(self: &Arc<Self>) -> std::io::Result<()> {
        let (worker, reserve) = (Arc::downgrade(self), self.reserve.clone());
        let thread = std::thread::Builder::new().name("disk-reserve".to_owned());
        let guard = thread.spawn(move || disk_reserve::guard(&worker, reserve))?;
        self.guard.get_or_init(|| guard.thread().clone());
        Ok(())
    }

    /// Calls `tell` now and then with the bytes that running jobs and kept map outputs take, while the worker lives.
    pub fn report_disk_usage(self: &Arc<Self>, tell: impl Fn(u64, u64) + Send + 'static) -> std::io::Result<()> {
        let (worker, folder) = (Arc::downgrade(self), self.config.folder.clone());
        let thread = std::thread::Builder::new().name("disk-usage".to_owned());
        thread.spawn(move || disk_reserve::usage::report(&worker, &folder, tell)).map(drop)
    }

    /// Lets other workers fetch this one's map outputs.
    pub fn serve_shuffle(self: &Arc<Self>, endpoint: &Endpoint) {
        let worker = self.clone();
        endpoint.serve_streams::<ShuffleService, _>(move |_, fetch, stream| {
            shuffle::server::serve(worker.clone(), fetch, stream.sender)
        });
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("not poisoned")
    }

    /// Begins a new link. There are few notices for each attempt, so their queue needs no bound of its own.
    pub fn attach(&self) -> (WorkerRegistration, mpsc::UnboundedReceiver<WorkerUpdate>) {
        let (sender, updates) = mpsc::unbounded_channel();
        let mut state = self.state();
        state.updates = Some(sender);
        let alive = state.attempts.iter().filter(|(_, control)| !control.is_killed());
        let running = alive.map(|(&id, control)| (id, *control.phase.borrow())).collect();
        let refuses_users = self.config.confiner.as_deref().is_some_and(Confiner::refuses_users);
        (
            WorkerRegistration {
                slots: self.config.slots,
                memory_bytes: self.config.memory_bytes,
                refuses_users,
                running,
            },
            updates,
        )
    }

    pub async fn handle_command(self: &Arc<Self>, command: WorkerCommand) {
        let control = |attempt| self.state().attempts.get(&attempt).cloned();
        match command {
            WorkerCommand::KeepOnly(jobs) => self.keep_only(&jobs),
            WorkerCommand::Open(description) => self.open(description).await,
            WorkerCommand::Start { attempt, number, task_input } => self.start(attempt, number, task_input),
            WorkerCommand::GrantSlot(attempt) => {
                control(attempt).iter().for_each(|control| _ = control.phase.send_replace(AttemptPhase::Running))
            }
            WorkerCommand::Kill(attempt) => control(attempt).iter().for_each(|control| control.kill()),
            WorkerCommand::OutputLocations { job, locations } => {
                let extend = |known: &mut Places| known.list.extend(locations.iter());
                self.state().jobs.get(&job).iter().for_each(|entry| entry.job.locations.send_modify(extend));
            }
            WorkerCommand::Close(job) => drop(self.close(job)),
        }
    }

    async fn open(&self, description: Arc<JobDescription>) {
        let listed = self.state().jobs.get(&description.job).map(|entry| entry.job.shelf(&entry.description).0);
        let folder = |side: &str| self.config.folder.join(side).join(description.job.to_string());
        let shelf = Shelf::of(&description, &folder("outputs"), &self.config.kept);
        let mut found = Vec::new();
        if listed.as_ref() != Some(&shelf.0) {
            found = tokio::task::spawn_blocking(move || shelf.list()).await.unwrap_or_default();
        }
        // The files that an earlier job's map stored went with that job.
        found.retain(|success| success.attempt.job == description.job || success.files.is_empty());

        // Not before the wait above: if the link ended there, dropping the job would remove its outputs.
        let mut state = self.state();
        let entry = state.jobs.entry(description.job).or_insert_with(|| {
            let job = Arc::new(OpenJob::new(folder("work"), folder("outputs"), &self.config.kept));
            JobEntry { job, description: description.clone(), finished: Vec::new() }
        });
        entry
            .job
            .locations
            .send_modify(|locations| *locations = Places { round: locations.round + 1, list: Vec::new() });
        entry.description = description.clone();
        entry.finished.append(&mut found);
        let successes = offers::latest(&entry.finished);
        state.notify(WorkerUpdate::FinishedAttempts {
            job: description.job,
            description_serial: description.serial,
            successes,
        });
    }

    fn start(self: &Arc<Self>, id: AttemptId, number: u32, task_input: TaskInput) {
        let mut state = self.state();
        let Some(JobEntry { job, description, .. }) = state.jobs.get(&id.job) else { return };
        let phase =
            if matches!(task_input, TaskInput::Reduce) { AttemptPhase::Shuffling } else { AttemptPhase::Running };
        let (control, folder) = (Arc::new(Control::new(number, phase)), Scratch::new(job.work.join(id.folder())));
        let (worker, job, description) = (self.clone(), job.clone(), description.clone());
        state.attempts.insert(id, control.clone());
        self.guard.get().into_iter().for_each(Thread::unpark);
        let attempt = Attempt { id, task_input, worker: worker.clone(), job, description, control, folder };
        tokio::spawn(async move { worker.ended(id, attempt.run().await) });
    }

    fn ended(&self, attempt: AttemptId, mut outcome: AttemptOutcome) {
        if let AttemptOutcome::Failed(failure) = &mut outcome {
            failure.abridge();
        }
        let mut state = self.state();
        let Some(control) = state.attempts.remove(&attempt) else { return };
        state.ended.count(&outcome);
        let status = match &outcome {
            AttemptOutcome::Succeeded(_) => "succeeded".to_owned(),
            AttemptOutcome::Failed(failure) => {
                format!("failed: {}", failure.message.lines().next().unwrap_or_default())
            }
            AttemptOutcome::Killed => "killed".to_owned(),
        };
        if let (AttemptOutcome::Succeeded(success), Some(entry)) = (&outcome, state.jobs.get_mut(&attempt.job)) {
            entry.finished.push(AttemptSuccess::clone(success));
        }
        let log = JsonEncoded::new(control.summary(attempt.task, &self.config.name, status, LOG_BYTES));
        state.notify(WorkerUpdate::Ended { attempt, outcome, log });
        self.attempt_ended.notify_waiters();
    }

    /// The job's folders go once its last attempt has let go of them.
    fn close(&self, job: JobId) -> Option<JoinHandle<()>> {
        let mut state = self.state();
        state.attempts.iter().filter(|(id, _)| id.job == job).for_each(|(_, control)| control.kill());
        let output_cache = state.jobs.remove(&job)?.description.output_cache?;
        let in_use: Vec<_> = state.jobs.values().map(|entry| entry.job.shelf(&entry.description).0).collect();
        let kept = self.config.kept.clone();
        Some(tokio::task::spawn_blocking(move || map_outputs::trim_kept(&kept, output_cache.budget_bytes, &in_use)))
    }

    /// Closes a job, and waits until the kept outputs fit their budget.
    pub async fn close_and_trim(&self, job: JobId) {
        if let Some(trimming) = self.close(job) {
            let _tried = trimming.await;
        }
    }

    /// Also clears away the outputs of jobs that ended while this node was down.
    fn keep_only(&self, running: &[JobId]) {
        let ended: Vec<_> = self.state().jobs.keys().copied().filter(|job| !running.contains(job)).collect();
        ended.into_iter().for_each(|job| drop(self.close(job)));
        let names: Vec<_> = running.iter().map(ToString::to_string).collect();
        for entry in std::fs::read_dir(self.config.folder.join("outputs")).into_iter().flatten().flatten() {
            if names.iter().all(|name| entry.file_name() != name.as_str()) {
                scratch::remove_in_background(entry.path());
            }
        }
    }

    /// Tells the leader that this worker stops, and waits until the link has ended.
    pub async fn announce_shutdown(&self) {
        let link = self.state().updates.clone();
        if let Some(link) = link.filter(|link| link.send(WorkerUpdate::Stopping).is_ok()) {
            link.closed().await;
        }
    }

    /// Kills every attempt, and waits until their processes have gone.
    pub async fn stop_attempts(&self) {
        loop {
            let ended = self.attempt_ended.notified();
            if self.state().attempts.values().inspect(|control| control.kill()).count() == 0 {
                return;
            }
            ended.await;
        }
    }

    pub fn load(&self) -> WorkerLoad {
        let state = self.state();
        let running =
            state.attempts.values().filter(|control| *control.phase.borrow() == AttemptPhase::Running).count();
        WorkerLoad { slots: self.config.slots, running, waiting: state.attempts.len() - running, ended: state.ended }
    }

    /// The attempts that have ended, and whether any job is open.
    fn activity(&self) -> (Ended, bool) {
        let state = self.state();
        (state.ended, !state.jobs.is_empty())
    }

    pub fn progress(&self) -> Vec<AttemptProgress> {
        let progress = |(&attempt, control): (&AttemptId, &Arc<Control>)| {
            let (counters, status) = control.reported();
            let outcome = status.map_or("running".to_owned(), |status| format!("running: {status}"));
            AttemptProgress {
                attempt,
                counters,
                log: JsonEncoded::new(control.summary(attempt.task, &self.config.name, outcome, LIVE_LOG_BYTES)),
            }
        };
        self.state().attempts.iter().filter(|(_, control)| !control.is_killed()).map(progress).collect()
    }

    fn notify_after(&self, update: WorkerUpdate, change: impl FnOnce()) {
        let state = self.state();
        change();
        state.notify(update);
    }

    /// A job's map outputs, for a worker that shows the job's ticket.
    fn shelf(&self, job: JobId, ticket: Seal) -> Option<Shelf> {
        let state = self.state();
        let entry = state.jobs.get(&job).filter(|entry| entry.description.shuffle_ticket == ticket)?;
        Some(entry.job.shelf(&entry.description))
    }

    /// Gives up a map output that has turned out to be missing or damaged.
    fn lose_output(&self, job: JobId, name: OutputName) {
        let mut state = self.state();
        let Some(entry) = state.jobs.get_mut(&job) else { return };
        entry
            .finished
            .retain(|success| !matches!(success.output, TaskOutput::MapOutput { name: other, .. } if other == name));
        entry.job.shelf(&entry.description).remove(name);
        state.notify(WorkerUpdate::OutputLost { job, name });
    }
}
