//! The handle through which a worker kills, pauses and watches one running attempt.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use chunkmill_mapreduce_protocol::clock::now_ms;
use chunkmill_mapreduce_protocol::failure::Failure;
use chunkmill_mapreduce_protocol::link::{AttemptOutcome, AttemptPhase};
use chunkmill_mapreduce_protocol::report::{AttemptLog, FailedInput};
use chunkmill_mapreduce_state::ids::TaskId;
use chunkmill_task::protocol::Counters;
use tokio::sync::watch;

use crate::process::{OutputTail, ProcessTree};

pub struct AttemptControl {
    pub number: u32,
    pub log: Arc<OutputTail>,
    pub phase: watch::Sender<AttemptPhase>,
    pub tree: Arc<ProcessTree>,
    /// Set once its task has failed.
    pub failed_input: OnceLock<Option<FailedInput>>,
    /// The folder of its process, and the bytes which that had written in earlier runs.
    process: Mutex<Option<(PathBuf, u64)>>,
    killed: watch::Sender<bool>,
    /// Why the worker has killed the attempt, if not on the leader's command.
    failure: OnceLock<Failure>,
    paused: watch::Sender<bool>,
    reported: Mutex<(Counters, Option<String>)>,
    started: (Instant, u64),
}

impl AttemptControl {
    pub fn new(number: u32, phase: AttemptPhase) -> Self {
        let (phase, killed) = (watch::Sender::new(phase), watch::Sender::new(false));
        Self {
            number,
            log: Arc::default(),
            phase,
            tree: Arc::default(),
            failed_input: OnceLock::new(),
            process: Mutex::default(),
            killed,
            failure: OnceLock::new(),
            paused: watch::Sender::new(false),
            reported: Mutex::default(),
            started: (Instant::now(), now_ms()),
        }
    }

    pub fn set_process(&self, process: Option<(PathBuf, u64)>) {
        *self.process.lock().expect("not poisoned") = process;
    }

    pub fn process(&self) -> Option<(PathBuf, u64)> {
        self.process.lock().expect("not poisoned").clone()
    }

    pub fn kill(&self) {
        self.killed.send_replace(true);
    }

    /// Kills the attempt, and has that count as its failure.
    pub fn fail(&self, failure: Failure) {
        self.failure.get_or_init(|| failure);
        self.kill();
    }

    /// How an attempt that was killed has ended.
    pub fn killed_outcome(&self) -> AttemptOutcome {
        self.failure.get().cloned().map_or(AttemptOutcome::Killed, AttemptOutcome::Failed)
    }

    /// Stops the attempt's process group, and its fetches of map output.
    pub fn pause(&self) {
        self.paused.send_replace(true);
        self.tree.stop_group();
    }

    pub fn resume(&self) {
        if self.paused.send_if_modified(std::mem::take) {
            self.tree.resume();
        }
    }

    pub fn is_paused(&self) -> bool {
        *self.paused.borrow()
    }

    pub async fn unpaused(&self) {
        self.paused.subscribe().wait_for(|paused| !paused).await.expect("this holds the sender");
    }

    pub fn is_killed(&self) -> bool {
        *self.killed.borrow()
    }

    pub async fn unless_killed<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut killed = self.killed.subscribe();
        tokio::select! {
            biased;
            _ = killed.wait_for(|&killed| killed) => None,
            outcome = work => Some(outcome),
        }
    }

    pub fn report(&self, counters: Counters, status: Option<String>) {
        *self.reported.lock().expect("not poisoned") = (counters, status);
    }

    pub fn reported(&self) -> (Counters, Option<String>) {
        self.reported.lock().expect("not poisoned").clone()
    }

    pub fn summary(&self, task: TaskId, node: &str, outcome: String, text_bytes: usize) -> AttemptLog {
        let mut log = AttemptLog::default();
        log.task = task.to_string();
        log.attempt = self.number;
        log.node = node.to_owned();
        log.outcome = outcome;
        log.started_ms = self.started.1;
        log.seconds = self.started.0.elapsed().as_secs_f64();
        log.text = self.log.tail(text_bytes);
        log
    }
}
