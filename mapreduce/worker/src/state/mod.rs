//! The jobs and attempts that a worker has, and its queue of updates for the leader.

pub mod finished_attempts;
mod idle_processes;
mod job_process;
mod open_job;

use std::collections::HashMap;
use std::sync::Arc;

use chunkmill_mapreduce_protocol::link::{JobDescription, WorkerUpdate};
use chunkmill_mapreduce_state::AttemptSuccess;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId};
use tokio::sync::mpsc;

use self::idle_processes::IdleProcesses;
pub use self::job_process::JobProcess;
pub use self::open_job::{KnownLocations, OpenJob};
use crate::attempt_control::AttemptControl;
use crate::load::EndedAttempts;
use crate::map_outputs::MapOutputStore;

/// It is kept under one lock, and updates are queued under that lock. So they agree with the registration and the lists
/// of finished attempts that are sent before and after them.
#[derive(Default)]
pub struct WorkerState {
    pub jobs: HashMap<JobId, JobEntry>,
    pub attempts: HashMap<AttemptId, Arc<AttemptControl>>,
    pub idle: IdleProcesses<JobProcess>,
    /// Whether a thread watches the idle processes.
    pub watches_idle: bool,
    pub updates: Option<mpsc::UnboundedSender<WorkerUpdate>>,
    pub ended: EndedAttempts,
}

pub struct JobEntry {
    pub job: Arc<OpenJob>,
    pub description: Arc<JobDescription>,
    pub outputs: Arc<MapOutputStore>,
    pub finished: Vec<AttemptSuccess>,
}

impl WorkerState {
    pub fn notify(&self, update: WorkerUpdate) {
        // Without a link the update is dropped. On the next link the worker reports its running and finished attempts
        // anew.
        let _no_link = self.updates.as_ref().map(|updates| updates.send(update));
    }
}
