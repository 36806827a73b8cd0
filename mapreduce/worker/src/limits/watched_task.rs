//! The task processes that the watchdog knows, and what it has decided about each.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::cgroup::TaskCgroup;
use super::overrun::Overrun;
use super::shares::Demand;
use crate::process::ProcessHandle;

/// A task process, which may serve several runs.
pub struct WatchedTask {
    pub(super) process: Arc<ProcessHandle>,
    pub(super) cgroup: Option<TaskCgroup>,
    pub(super) folder: PathBuf,
    pub(super) demand: Demand,
    state: Mutex<TaskState>,
}

#[derive(Clone, Copy)]
pub enum TaskState {
    Running,
    /// It waits for another run, so killing it fails nothing.
    Idle,
    Killed(Option<Overrun>),
}

impl WatchedTask {
    pub(super) fn new(
        process: Arc<ProcessHandle>,
        cgroup: Option<TaskCgroup>,
        folder: PathBuf,
        demand: Demand,
    ) -> Self {
        Self { process, cgroup, folder, demand, state: Mutex::new(TaskState::Running) }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, TaskState> {
        self.state.lock().expect("not poisoned")
    }

    /// Takes an idle process for another run. Returns false if it has been killed.
    pub fn begin_run(&self) -> bool {
        let mut state = self.state();
        let is_alive = !matches!(*state, TaskState::Killed(_));
        if is_alive {
            *state = TaskState::Running;
        }
        is_alive
    }

    /// Returns the limit that the run has passed, if any.
    pub fn end_run(&self) -> Option<Overrun> {
        let mut state = self.state();
        if let TaskState::Killed(overrun) = *state {
            return overrun;
        }
        *state = TaskState::Idle;
        drop(state);
        self.cgroup.as_ref()?.overrun()
    }

    /// Returns false if it has been killed already.
    pub(super) fn kill_for(&self, overrun: Overrun) -> bool {
        self.kill_if(Some(overrun), |state| !matches!(state, TaskState::Killed(_)))
    }

    pub(super) fn kill_if_idle(&self) -> bool {
        self.kill_if(None, |state| matches!(state, TaskState::Idle))
    }

    fn kill_if(&self, reason: Option<Overrun>, applies: impl FnOnce(TaskState) -> bool) -> bool {
        let mut state = self.state();
        if !applies(*state) {
            return false;
        }
        *state = TaskState::Killed(reason);
        drop(state);
        self.process.kill(|| self.cgroup.as_ref().is_some_and(TaskCgroup::kill));
        true
    }
}

#[derive(Default)]
pub struct WatchList(Mutex<Vec<Weak<WatchedTask>>>);

impl WatchList {
    /// Returns whether the list was empty, in which case the watchdog may be asleep.
    pub fn add(&self, task: &Arc<WatchedTask>) -> bool {
        let mut tasks = self.0.lock().expect("not poisoned");
        tasks.push(Arc::downgrade(task));
        tasks.len() == 1
    }

    /// Forgets those that have been dropped, and returns the rest.
    pub fn current(&self) -> Vec<Arc<WatchedTask>> {
        let mut tasks = self.0.lock().expect("not poisoned");
        let current = Vec::from_iter(tasks.iter().filter_map(Weak::upgrade));
        *tasks = current.iter().map(Arc::downgrade).collect();
        current
    }
}
