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
use chunkmill_mapreduce_protocol::link::{Brief, Duty, End, Hello, Made, Notice, Order, Progress, Step, Success};
use chunkmill_mapreduce_protocol::services::Shuffle;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId, OutputName, TaskId};
use chunkmill_mapreduce_state::portable::Portable;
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
    notices: Option<mpsc::UnboundedSender<Notice>>,
    ended: Ended,
}

struct JobEntry {
    job: Arc<OpenJob>,
    brief: Arc<Brief>,
    finished: Vec<Success>,
}

impl State {
    fn notify(&self, notice: Notice) {
        // Without a link it is dropped: the next hello and offers say what matters.
        let _no_link = self.notices.as_ref().map(|notices| notices.send(notice));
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
        endpoint.serve_streams::<Shuffle, _>(move |_, fetch, stream| {
            shuffle::server::serve(worker.clone(), fetch, stream.sender)
        });
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("not poisoned")
    }

    /// Begins a new link. There are few notices for each attempt, so their queue needs no bound of its own.
    pub fn attach(&self) -> (Hello, mpsc::UnboundedReceiver<Notice>) {
        let (sender, notices) = mpsc::unbounded_channel();
        let mut state = self.state();
        state.notices = Some(sender);
        let alive = state.attempts.iter().filter(|(_, control)| !control.is_killed());
        let running = alive.map(|(&id, control)| (id, *control.step.borrow())).collect();
        let refuses_users = self.config.confiner.as_deref().is_some_and(Confiner::refuses_users);
        (Hello { slots: self.config.slots, memory_bytes: self.config.memory_bytes, refuses_users, running }, notices)
    }

    pub async fn handle_command(self: &Arc<Self>, order: Order) {
        let control = |attempt| self.state().attempts.get(&attempt).cloned();
        match order {
            Order::KeepOnly(jobs) => self.keep_only(&jobs),
            Order::Open(brief) => self.open(brief).await,
            Order::Start { attempt, number, duty } => self.start(attempt, number, duty),
            Order::Proceed(attempt) => drop(control(attempt).map(|control| control.step.send_replace(Step::Running))),
            Order::Kill(attempt) => control(attempt).iter().for_each(|control| control.kill()),
            Order::Places { job, places } => {
                let extend = |known: &mut Places| known.list.extend(places.iter());
                self.state().jobs.get(&job).iter().for_each(|entry| entry.job.places.send_modify(extend));
            }
            Order::Close(job) => drop(self.close(job)),
        }
    }

    async fn open(&self, brief: Arc<Brief>) {
        let listed = self.state().jobs.get(&brief.job).map(|entry| entry.job.shelf(&entry.brief).0);
        let folder = |side: &str| self.config.folder.join(side).join(brief.job.to_string());
        let shelf = Shelf::of(&brief, &folder("outputs"), &self.config.kept);
        let mut found = Vec::new();
        if listed.as_ref() != Some(&shelf.0) {
            found = tokio::task::spawn_blocking(move || shelf.list()).await.unwrap_or_default();
        }
        // The files that an earlier job's map stored went with that job.
        found.retain(|success| success.attempt.job == brief.job || success.files.is_empty());

        // Not before the wait above: if the link ended there, dropping the job would remove its outputs.
        let mut state = self.state();
        let entry = state.jobs.entry(brief.job).or_insert_with(|| {
            let job = Arc::new(OpenJob::new(folder("work"), folder("outputs"), &self.config.kept));
            JobEntry { job, brief: brief.clone(), finished: Vec::new() }
        });
        entry.job.places.send_modify(|places| *places = Places { round: places.round + 1, list: Vec::new() });
        entry.brief = brief.clone();
        entry.finished.append(&mut found);
        let offers = offers::latest(&entry.finished);
        state.notify(Notice::Offers { job: brief.job, brief: brief.serial, offers });
    }

    fn start(self: &Arc<Self>, id: AttemptId, number: u32, duty: Duty) {
        let mut state = self.state();
        let Some(JobEntry { job, brief, .. }) = state.jobs.get(&id.job) else { return };
        let step = if matches!(duty, Duty::Reduce) { Step::Shuffling } else { Step::Running };
        let (control, folder) = (Arc::new(Control::new(number, step)), Scratch::new(job.work.join(id.folder())));
        let (worker, job, brief) = (self.clone(), job.clone(), brief.clone());
        state.attempts.insert(id, control.clone());
        self.guard.get().into_iter().for_each(Thread::unpark);
        let attempt = Attempt { id, duty, worker: worker.clone(), job, brief, control, folder };
        tokio::spawn(async move { worker.ended(id, attempt.run().await) });
    }

    fn ended(&self, attempt: AttemptId, mut end: End) {
        if let End::Failed(failure) = &mut end {
            failure.abridge();
        }
        let mut state = self.state();
        let Some(control) = state.attempts.remove(&attempt) else { return };
        state.ended.count(&end);
        let outcome = match &end {
            End::Succeeded(_) => "succeeded".to_owned(),
            End::Failed(failure) => format!("failed: {}", failure.message.lines().next().unwrap_or_default()),
            End::Killed => "killed".to_owned(),
        };
        if let (End::Succeeded(success), Some(entry)) = (&end, state.jobs.get_mut(&attempt.job)) {
            entry.finished.push(Success::clone(success));
        }
        let log = Portable::new(control.summary(attempt.task, &self.config.name, outcome, LOG_BYTES));
        state.notify(Notice::Ended { attempt, end, log });
        self.attempt_ended.notify_waiters();
    }

    /// The job's folders go once its last attempt has let go of them.
    fn close(&self, job: JobId) -> Option<JoinHandle<()>> {
        let mut state = self.state();
        state.attempts.iter().filter(|(id, _)| id.job == job).for_each(|(_, control)| control.kill());
        let keeping = state.jobs.remove(&job)?.brief.keeping?;
        let in_use: Vec<_> = state.jobs.values().map(|entry| entry.job.shelf(&entry.brief).0).collect();
        let kept = self.config.kept.clone();
        Some(tokio::task::spawn_blocking(move || map_outputs::trim_kept(&kept, keeping.budget_bytes, &in_use)))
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
        let link = self.state().notices.clone();
        if let Some(link) = link.filter(|link| link.send(Notice::Stopping).is_ok()) {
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
        let running = state.attempts.values().filter(|control| *control.step.borrow() == Step::Running).count();
        WorkerLoad { slots: self.config.slots, running, waiting: state.attempts.len() - running, ended: state.ended }
    }

    /// The attempts that have ended, and whether any job is open.
    fn activity(&self) -> (Ended, bool) {
        let state = self.state();
        (state.ended, !state.jobs.is_empty())
    }

    pub fn progress(&self) -> Vec<Progress> {
        let progress = |(&attempt, control): (&AttemptId, &Arc<Control>)| {
            let (counters, status) = control.reported();
            let outcome = status.map_or("running".to_owned(), |status| format!("running: {status}"));
            Progress {
                attempt,
                counters,
                log: Portable::new(control.summary(attempt.task, &self.config.name, outcome, LIVE_LOG_BYTES)),
            }
        };
        self.state().attempts.iter().filter(|(_, control)| !control.is_killed()).map(progress).collect()
    }

    fn notify_after(&self, notice: Notice, change: impl FnOnce()) {
        let state = self.state();
        change();
        state.notify(notice);
    }

    /// A job's map outputs, for a worker that shows the job's ticket.
    fn shelf(&self, job: JobId, ticket: Seal) -> Option<Shelf> {
        let state = self.state();
        let entry = state.jobs.get(&job).filter(|entry| entry.brief.shuffle_ticket == ticket)?;
        Some(entry.job.shelf(&entry.brief))
    }

    /// Gives up a map output that has turned out to be missing or damaged.
    fn lose_output(&self, job: JobId, name: OutputName) {
        let mut state = self.state();
        let Some(entry) = state.jobs.get_mut(&job) else { return };
        entry.finished.retain(|success| !matches!(success.made, Made::MapOutput { name: other, .. } if other == name));
        entry.job.shelf(&entry.brief).remove(name);
        state.notify(Notice::OutputLost { job, name });
    }
}
