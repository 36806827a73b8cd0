//! Pauses and resumes a task's process tree, from another thread than the one that serves the task.

use std::sync::{Mutex, MutexGuard};

use chunkmill_task::process_tree::processes;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

/// An attempt's task process, if it has one now, and all that descend from it.
#[derive(Default)]
pub struct ProcessTree(Mutex<TreeState>);

#[derive(Default)]
struct TreeState {
    /// The task process, which leads its process group. It is cleared before that is reaped, so the id is never another
    /// process's.
    root: Option<Pid>,
    is_stopped: bool,
}

impl ProcessTree {
    fn state(&self) -> MutexGuard<'_, TreeState> {
        self.0.lock().expect("not poisoned")
    }

    pub fn set_root(&self, root: Option<Pid>) {
        let mut state = self.state();
        state.root = root;
        if state.is_stopped {
            state.signal_group(Signal::STOP);
        }
    }

    /// Gives up a process that lives on without this attempt, and so must not stay stopped.
    pub fn release(&self) {
        let mut state = self.state();
        if state.is_stopped {
            state.signal_each(Signal::CONT);
            state.signal_group(Signal::CONT);
        }
        state.root = None;
    }

    /// Stops the process group. That is quick, and misses only processes that have left the group.
    pub fn stop_group(&self) {
        let mut state = self.state();
        state.is_stopped = true;
        state.signal_group(Signal::STOP);
    }

    /// Stops every process in the tree, whatever its group, and returns their ids.
    pub fn stop_all(&self) -> Vec<Pid> {
        self.state().signal_each(Signal::STOP)
    }

    /// Does something while nobody can stop the tree, unless it is stopped already.
    pub fn unless_stopped(&self, act: impl FnOnce()) {
        let state = self.state();
        if !state.is_stopped {
            act();
        }
    }

    pub fn resume(&self) {
        let mut state = self.state();
        state.is_stopped = false;
        state.signal_each(Signal::CONT);
        state.signal_group(Signal::CONT);
    }
}

impl TreeState {
    fn signal_group(&self, signal: Signal) {
        let _gone_already = self.root.map(|root| kill_process_group(root, signal));
    }

    fn signal_each(&self, signal: Signal) -> Vec<Pid> {
        let pids = self.root.into_iter().flat_map(processes).map(|member| member.pid);
        pids.filter(|pid| kill_process(*pid, signal).is_ok()).collect()
    }
}
