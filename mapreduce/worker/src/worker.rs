//! Carries out the leader's commands, and reports what becomes of the attempts.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use chunkmill_common::rpc::Endpoint;
use chunkmill_mapreduce_protocol::link::{
    AttemptOutcome, AttemptPhase, AttemptProgress, JobDescription, TaskInput, WorkerCommand, WorkerRegistration,
    WorkerUpdate,
};
use chunkmill_mapreduce_protocol::services::ShuffleService;
use chunkmill_mapreduce_state::AttemptSuccess;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId};
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinHandle;

use crate::attempt_control::AttemptControl;
use crate::config::WorkerConfig;
use crate::confinement::Confiner;
use crate::context::{AttemptContext, WorkerContext};
use crate::disks::OUTPUTS;
use crate::job_space::{self, JobSpace};
use crate::load::WorkerLoad;
use crate::map_outputs::{self, MapOutputStore};
use crate::process::LOG_BYTES;
use crate::scratch::{self, ScratchFolder, WORK};
use crate::state::{JobEntry, KnownLocations, OpenJob, finished_attempts};
use crate::storage::JobStorage;
use crate::{attempt, disk_reserve, shuffle};

/// How much of the end of a running attempt's output each heartbeat carries.
const LIVE_LOG_BYTES: usize = 1024;

/// The part of a node, or of a `--local` job, that runs tasks.
pub struct Worker {
    context: Arc<WorkerContext>,
    /// The thread that enforces the disk reserve, which sleeps while no attempt runs.
    reserve_monitor: OnceLock<Thread>,
    attempt_ended: Notify,
}

impl Worker {
    /// `network` is the node's endpoint, with the address by which other workers know it. It is absent under `--local`.
    pub fn new(
        config: WorkerConfig,
        storage: Arc<dyn JobStorage>,
        network: Option<(Endpoint, SocketAddr)>,
    ) -> Arc<Self> {
        let context = Arc::new(WorkerContext::new(config, storage, network));
        Arc::new(Self { context, reserve_monitor: OnceLock::new(), attempt_ended: Notify::new() })
    }

    /// Starts to enforce the disk reserve. That has a thread of its own, so it goes on however busy the process is.
    pub fn guard_reserve(&self) -> io::Result<()> {
        let (context, reserve) = (Arc::downgrade(&self.context), self.context.reserve.clone());
        let running = move || context.upgrade().map(|context| context.state().attempts.clone());
        let thread = std::thread::Builder::new().name("disk-reserve".to_owned());
        let monitor = thread.spawn(move || disk_reserve::monitor(reserve, running))?;
        self.reserve_monitor.get_or_init(|| monitor.thread().clone());
        Ok(())
    }

    /// Calls `tell` now and then with the bytes that running jobs and kept map outputs take, while the worker lives.
    pub fn report_disk_usage(&self, tell: impl Fn(JobSpace) + Send + 'static) -> io::Result<()> {
        let (context, disks) = (Arc::downgrade(&self.context), self.context.disks.clone());
        let activity = move || context.upgrade().map(|context| context.activity());
        let thread = std::thread::Builder::new().name("disk-usage".to_owned());
        thread.spawn(move || job_space::report_usage(&disks, activity, tell)).map(drop)
    }

    /// Lets other workers fetch this one's map outputs.
    pub fn serve_shuffle(&self, endpoint: &Endpoint) {
        let context = self.context.clone();
        endpoint.serve_streams::<ShuffleService, _>(move |_, fetch, stream| {
            shuffle::serve(context.clone(), fetch, stream.sender)
        });
    }

    /// Begins a new link to a leader. There are few updates for each attempt, so their queue needs no bound of its own.
    pub fn attach(&self) -> (WorkerRegistration, mpsc::UnboundedReceiver<WorkerUpdate>) {
        let (sender, updates) = mpsc::unbounded_channel();
        let mut state = self.context.state();
        state.updates = Some(sender);
        let alive = state.attempts.iter().filter(|(_, control)| !control.is_killed());
        let running = alive.map(|(&id, control)| (id, *control.phase.borrow())).collect();
        let refuses_users = self.context.config.confiner.as_deref().is_some_and(Confiner::refuses_users);
        (
            WorkerRegistration {
                slots: self.context.config.slots,
                memory_bytes: self.context.config.memory_bytes,
                gpus: self.context.config.gpus.len() as u32,
                labels: self.context.config.labels.clone(),
                refuses_users,
                running,
            },
            updates,
        )
    }

    /// Carries out one of the leader's commands. They must be given in the order in which it sent them.
    pub async fn handle_command(self: &Arc<Self>, command: WorkerCommand) {
        let control = |attempt| self.context.state().attempts.get(&attempt).cloned();
        match command {
            WorkerCommand::KeepOnly(jobs) => self.keep_only(jobs).await,
            WorkerCommand::Open(description) => self.open(description).await,
            WorkerCommand::Start { attempt, number, task_input } => self.start(attempt, number, task_input),
            WorkerCommand::GrantSlot(attempt) => {
                control(attempt).iter().for_each(|control| _ = control.phase.send_replace(AttemptPhase::Running))
            }
            WorkerCommand::Kill(attempt) => control(attempt).iter().for_each(|control| control.kill()),
            WorkerCommand::OutputLocations { job, locations } => {
                let extend = |known: &mut KnownLocations| known.list.extend(locations.iter());
                self.context.state().jobs.get(&job).iter().for_each(|entry| entry.job.locations.send_modify(extend));
            }
            WorkerCommand::Close(job) => drop(self.close(job)),
        }
    }

    async fn open(&self, description: Arc<JobDescription>) {
        let (id, reducers) = (description.job, description.reducers);
        let cache_key = description.output_cache.map(|cache| cache.cache_key);
        let known = self.context.state().jobs.get(&id).map(|entry| entry.outputs.clone());
        let (outputs, mut found) = match known
            .filter(|store| (store.reducers, store.cache_key) == (reducers, cache_key))
        {
            Some(outputs) => (outputs, Vec::new()),
            None => {
                let disks = self.context.disks.clone();
                let listing = tokio::task::spawn_blocking(move || MapOutputStore::open(disks, id, reducers, cache_key));
                let Ok((outputs, found)) = listing.await else { return };
                (Arc::new(outputs), found)
            }
        };
        // An earlier job's map output cannot be reused if that map also wrote output files, which went with that job.
        found.retain(|success| success.attempt.job == description.job || success.files.is_empty());

        // The job is created only after the wait above. If the link ended during it, dropping a new job would remove
        // its outputs.
        let mut state = self.context.state();
        let entry = state.jobs.entry(description.job).or_insert_with(|| {
            let job = Arc::new(OpenJob::new(id, self.context.disks.clone()));
            JobEntry { job, description: description.clone(), outputs: outputs.clone(), finished: Vec::new() }
        });
        entry
            .job
            .locations
            .send_modify(|locations| *locations = KnownLocations { round: locations.round + 1, list: Vec::new() });
        (entry.description, entry.outputs) = (description.clone(), outputs);
        entry.finished.append(&mut found);
        let successes = finished_attempts::latest(&entry.finished);
        state.notify(WorkerUpdate::FinishedAttempts {
            job: description.job,
            description_serial: description.serial,
            successes,
        });
    }

    fn start(self: &Arc<Self>, id: AttemptId, number: u32, task_input: TaskInput) {
        let mut state = self.context.state();
        let Some(JobEntry { job, description, outputs, .. }) = state.jobs.get(&id.job) else { return };
        let phase =
            if matches!(task_input, TaskInput::Reduce) { AttemptPhase::Shuffling } else { AttemptPhase::Running };
        let (control, folder) =
            (Arc::new(AttemptControl::new(number, phase)), ScratchFolder::new(job.work.join(id.folder())));
        let (worker, job, description, outputs) = (self.clone(), job.clone(), description.clone(), outputs.clone());
        state.attempts.insert(id, control.clone());
        self.reserve_monitor.get().into_iter().for_each(Thread::unpark);
        let gpus = self.context.gpus.empty_lease();
        let attempt = AttemptContext {
            id,
            task_input,
            worker: self.context.clone(),
            job,
            description,
            outputs,
            control,
            folder,
            gpus,
        };
        tokio::spawn(async move { worker.on_attempt_ended(id, attempt::run(attempt).await) });
    }

    fn on_attempt_ended(&self, attempt: AttemptId, mut outcome: AttemptOutcome) {
        if let AttemptOutcome::Failed(failure) = &mut outcome {
            failure.abridge();
        }
        self.context.storage.take_staged(attempt);
        let mut state = self.context.state();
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
        let mut log = control.summary(attempt.task, &self.context.config.name, status, LOG_BYTES);
        if let AttemptOutcome::Failed(failure) = &outcome {
            (log.error, log.failed_input) =
                (Some(failure.message.clone()), control.failed_input.get().cloned().flatten());
        }
        state.notify(WorkerUpdate::Ended { attempt, outcome, log: JsonEncoded::new(log) });
        self.attempt_ended.notify_waiters();
    }

    /// Kills the job's attempts and processes. Its folders are removed once the last of them has ended.
    fn close(&self, job: JobId) -> Option<JoinHandle<()>> {
        let mut state = self.context.state();
        state.attempts.iter().filter(|(id, _)| id.job == job).for_each(|(_, control)| control.kill());
        let idle = state.idle.remove_job(job);
        if !idle.is_empty() {
            tokio::task::spawn_blocking(move || drop(idle));
        }
        let entry = state.jobs.remove(&job)?;
        entry.outputs.close();
        let (budget_bytes, disks) = (entry.description.output_cache?.budget_bytes, self.context.disks.clone());
        let in_use = Vec::from_iter(state.jobs.values().filter_map(|entry| entry.outputs.cache_key));
        Some(tokio::task::spawn_blocking(move || map_outputs::trim_kept(&disks, budget_bytes, &in_use)))
    }

    /// Closes a job, and waits until the kept outputs fit their budget.
    pub async fn close_and_trim(&self, job: JobId) {
        if let Some(trimming) = self.close(job) {
            let _tried = trimming.await;
        }
    }

    /// Closes every job but these, and removes the folders of jobs that ended while this node was down. The folders are
    /// listed before the next command, which may open a new job.
    async fn keep_only(&self, running: Vec<JobId>) {
        let ended: Vec<_> = self.context.state().jobs.keys().copied().filter(|job| !running.contains(job)).collect();
        ended.into_iter().for_each(|job| drop(self.close(job)));
        let (disks, names) = (self.context.disks.clone(), Vec::from_iter(running.iter().map(ToString::to_string)));
        let listing = tokio::task::spawn_blocking(move || {
            let list = |disk: PathBuf| {
                let sides = [OUTPUTS, WORK].map(|side| disk.join(side));
                let entries = sides.into_iter().flat_map(std::fs::read_dir).flatten().flatten();
                disks.unless_hung(&disk, move || Ok(Vec::from_iter(entries.map(|entry| entry.path()))))
            };
            let folders = disks.working().into_iter().flat_map(list).flatten();
            Vec::from_iter(folders.filter(|folder| names.iter().all(|name| !folder.ends_with(name))))
        });
        let left = listing.await.unwrap_or_default();
        scratch::in_background(move || left.iter().for_each(|folder| scratch::remove_or_warn(folder)));
    }

    /// Tells the leader that this worker stops, and waits until the link has ended.
    pub async fn announce_shutdown(&self) {
        let link = self.context.state().updates.clone();
        if let Some(link) = link.filter(|link| link.send(WorkerUpdate::Stopping).is_ok()) {
            link.closed().await;
        }
    }

    /// Kills every attempt, and waits until their processes and the idle ones have gone.
    pub async fn stop_attempts(&self) {
        self.stop_attempts_of(None).await;
    }

    /// As [`Self::stop_attempts`], for one job or for all.
    pub async fn stop_attempts_of(&self, job: Option<JobId>) {
        loop {
            let ended = self.attempt_ended.notified();
            let is_chosen = |(id, _): &(&AttemptId, _)| job.is_none_or(|job| id.job == job);
            if self.context.state().attempts.iter().filter(is_chosen).inspect(|(_, control)| control.kill()).count()
                == 0
            {
                break;
            }
            ended.await;
        }
        // One job's idle processes end when it is closed.
        let idle = if job.is_none() { self.context.state().idle.remove_all() } else { Vec::new() };
        if !idle.is_empty() {
            let _tried = tokio::task::spawn_blocking(move || drop(idle)).await;
        }
    }

    pub fn load(&self) -> WorkerLoad {
        let state = self.context.state();
        let running =
            state.attempts.values().filter(|control| *control.phase.borrow() == AttemptPhase::Running).count();
        WorkerLoad {
            slots: self.context.config.slots,
            running,
            waiting: state.attempts.len() - running,
            ended: state.ended,
        }
    }

    /// The counters and latest output of each running attempt.
    pub fn progress(&self) -> Vec<AttemptProgress> {
        let progress = |(&attempt, control): (&AttemptId, &Arc<AttemptControl>)| {
            let (counters, status) = control.reported();
            let outcome = status.map_or("running".to_owned(), |status| format!("running: {status}"));
            AttemptProgress {
                attempt,
                counters,
                log: JsonEncoded::new(control.summary(
                    attempt.task,
                    &self.context.config.name,
                    outcome,
                    LIVE_LOG_BYTES,
                )),
            }
        };
        self.context.state().attempts.iter().filter(|(_, control)| !control.is_killed()).map(progress).collect()
    }
}
