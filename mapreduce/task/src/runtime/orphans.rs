//! Reaps and kills the processes that a task's children leave behind. The task is their subreaper.

use std::collections::HashSet;
use std::io;
use std::process::{Child, Command};
use std::sync::Mutex;

use rustix::io::Errno;
use rustix::process::{Pid, WaitId, WaitIdOptions, WaitOptions, getpid, waitid, waitpid};

use crate::process_tree;
use crate::task::lock;

/// Unless a job starts its children with [`spawn_child`], up to this many zombies are left alone, since the job may
/// still wait for them.
const MAX_UNREAPED: usize = 1000;
const PEEK: WaitIdOptions = WaitIdOptions::EXITED.union(WaitIdOptions::NOHANG).union(WaitIdOptions::NOWAIT);

static DECLARED: Mutex<Option<HashSet<Pid>>> = Mutex::new(None);

/// Starts a child. A job that starts one this way must start all this way: any other is then taken for an orphan and
/// reaped when it ends, so that a script that waits for it to vanish can go on.
pub fn spawn_child(command: &mut Command) -> io::Result<Child> {
    let mut declared = lock(&DECLARED);
    let child = command.spawn()?;
    declared.get_or_insert_default().insert(Pid::from_child(&child));
    Ok(child)
}

pub(super) fn adopt() {
    // Without it, the process group still catches most of them.
    let _ = rustix::process::set_child_subreaper(Some(getpid()));
}

pub(super) fn kill() {
    if !matches!(waitid(WaitId::All, PEEK), Err(Errno::CHILD)) {
        process_tree::kill_descendants(getpid());
    }
}

/// Keeps a script that leaves an orphan for each record from filling the process table.
#[derive(Default)]
pub(super) struct Reaper {
    ended_before: HashSet<Pid>,
}

impl Reaper {
    pub fn sweep(&mut self) {
        if !matches!(waitid(WaitId::All, PEEK), Ok(Some(_))) {
            return self.ended_before.clear();
        }
        let declared = lock(&DECLARED);
        let processes = process_tree::processes(getpid()).into_iter();
        let ended = processes.filter(|process| process.has_ended && process.parent == Some(getpid()));
        let ended: HashSet<Pid> = ended.map(|process| process.pid).collect();
        let is_orphan = |pid: &&Pid| match &*declared {
            Some(own) => !own.contains(pid),
            // Those that have ended since the last sweep may be the job's own.
            None => ended.len() > MAX_UNREAPED && self.ended_before.contains(pid),
        };
        for &pid in ended.iter().filter(is_orphan) {
            let _reaped_meanwhile = waitpid(Some(pid), WaitOptions::NOHANG);
        }
        self.ended_before = ended;
    }
}
