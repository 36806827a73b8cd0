//! Lets another thread stop, slow and kill a task process, whether it serves an attempt or waits for one.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use chunkmill_task::process_tree;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group};

use super::tree::ProcessTree;

const LOWEST_PRIORITY: i32 = 19;
/// A process that waits for a disk, or for a child that is stopped, does not stop.
const STOP_TIMEOUT: Duration = Duration::from_millis(500);
/// Bounds the chase of processes that start others faster than they are found.
const MAX_STOP_ROUNDS: usize = 50;

/// It is cleared before the process is reaped, so its ids are never another process's. After that it does nothing.
#[derive(Default)]
pub struct ProcessHandle(Mutex<Option<LiveProcess>>);

struct LiveProcess {
    /// It leads its process group.
    root: Pid,
    /// The first process of its PID namespace.
    init: Option<Pid>,
    /// Through this, the attempt that it serves may have paused it.
    tree: Arc<ProcessTree>,
}

impl ProcessHandle {
    pub(super) fn new(root: Pid, init: Option<Pid>) -> Self {
        Self(Mutex::new(Some(LiveProcess { root, init, tree: Arc::default() })))
    }

    fn live(&self) -> MutexGuard<'_, Option<LiveProcess>> {
        self.0.lock().expect("not poisoned")
    }

    pub(super) fn set_tree(&self, tree: &Arc<ProcessTree>) {
        self.live().iter_mut().for_each(|process| process.tree = tree.clone());
    }

    pub(super) fn clear(&self) {
        *self.live() = None;
    }

    /// The processes from which all the task's others descend. The task process itself is the first.
    pub fn roots(&self) -> Vec<Pid> {
        self.live().iter().flat_map(|process| [Some(process.root), process.init]).flatten().collect()
    }

    pub fn stop_group(&self) {
        let _gone_already = self.live().as_ref().map(|process| kill_process_group(process.root, Signal::STOP));
    }

    /// Undoes [`Self::stop_group`], unless the attempt is paused as well.
    pub fn resume_group(&self) {
        if let Some(process) = &*self.live() {
            process.tree.unless_stopped(|| _ = kill_process_group(process.root, Signal::CONT));
        }
    }

    /// Lets the process group, these `members` and all that they start have only the CPU time that others leave.
    pub fn lower_priority(&self, members: impl Iterator<Item = Pid>) {
        if let Some(process) = &*self.live() {
            let _gone_already = rustix::process::setpriority_pgrp(Some(process.root), LOWEST_PRIORITY);
            members.for_each(|pid| _ = rustix::process::setpriority_process(Some(pid), LOWEST_PRIORITY));
        }
    }

    /// Kills all the task's processes. The task process never sees another die, so its position in the input stays
    /// where it was. `kill_all` may know a way to kill them at once, and says whether it did.
    pub fn kill(&self, kill_all: impl FnOnce() -> bool) {
        let live = self.live();
        let Some(LiveProcess { root, init, .. }) = *live else { return };
        let _gone_already = kill_process_group(root, Signal::STOP);
        await_stop(root);
        if !kill_all() && init.is_none_or(|init| kill_process(init, Signal::KILL).is_err()) {
            stop_descendants(root);
            process_tree::kill_descendants(root);
        }
        let _gone_already = kill_process_group(root, Signal::KILL);
    }
}

fn await_stop(child: Pid) {
    let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let started = Instant::now();
    while started.elapsed() < STOP_TIMEOUT && matches!(rustix::process::waitid(WaitId::Pid(child), options), Ok(None)) {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Killing them one by one would only make room for the others to start more.
fn stop_descendants(root: Pid) {
    let mut stopped = HashSet::new();
    for _ in 0..MAX_STOP_ROUNDS {
        // The newest come last, and are the likeliest to start more.
        let known = stopped.len();
        for process in process_tree::processes(root).iter().rev().filter(|process| stopped.insert(process.pid)) {
            let _gone_already = kill_process(process.pid, Signal::STOP);
        }
        if stopped.len() == known {
            return;
        }
    }
}
