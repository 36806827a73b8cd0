//! Stopping and resuming a task's processes, from another thread than the one that serves the task.

use std::sync::{Mutex, MutexGuard};

use chunkmill_task::process_tree::processes;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

/// An attempt's task process, if it has one now, and all that descend from it.
#[derive(Default)]
pub struct Family(Mutex<State>);

#[derive(Default)]
struct State {
    /// It leads its process group. It is taken out before it is reaped, so the id is never anyone else's.
    head: Option<Pid>,
    is_stopped: bool,
}

impl Family {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("not poisoned")
    }

    pub fn set_head(&self, head: Option<Pid>) {
        let mut state = self.state();
        state.head = head;
        if state.is_stopped {
            state.signal_group(Signal::STOP);
        }
    }

    /// Quick, and misses only those that have left the group.
    pub fn stop_group(&self) {
        let mut state = self.state();
        state.is_stopped = true;
        state.signal_group(Signal::STOP);
    }

    /// Stops those too, and returns all.
    pub fn stop_all(&self) -> Vec<Pid> {
        self.state().signal_each(Signal::STOP)
    }

    pub fn resume(&self) {
        let mut state = self.state();
        state.is_stopped = false;
        state.signal_each(Signal::CONT);
        state.signal_group(Signal::CONT);
    }
}

impl State {
    fn signal_group(&self, signal: Signal) {
        let _gone_already = self.head.map(|head| kill_process_group(head, signal));
    }

    fn signal_each(&self, signal: Signal) -> Vec<Pid> {
        let pids = self.head.into_iter().flat_map(processes).map(|member| member.pid);
        pids.filter(|pid| kill_process(*pid, signal).is_ok()).collect()
    }
}
