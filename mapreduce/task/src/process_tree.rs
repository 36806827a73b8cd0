//! The processes that descend from a task. A process group would miss those that `timeout` or `setsid` starts, so the
//! task is a subreaper, and both it and its worker find its descendants by their parent ids.

use std::collections::HashMap;
use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

/// How long killing is tried. A process that hangs on a disk does not die when it is killed.
const KILL_TIMEOUT: Duration = Duration::from_secs(2);

/// What `/proc` says about one process.
pub struct ProcessInfo {
    pub pid: Pid,
    pub parent: Option<Pid>,
    /// It is a zombie with no threads left.
    pub has_ended: bool,
    /// It runs, or waits for a disk.
    pub is_working: bool,
    pub leads_group: bool,
    pub threads: u32,
    pub resident_bytes: u64,
}

impl ProcessInfo {
    fn parse(pid: Pid, stat: &[u8]) -> Option<Self> {
        // The command's name comes before these, and may hold anything.
        let fields: Vec<_> =
            str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?.split_whitespace().collect();
        let number = |index: usize| fields.get(index)?.parse::<u32>().ok();
        Some(Self {
            pid,
            parent: Pid::from_raw(number(1)?.try_into().ok()?),
            has_ended: *fields.first()? == "Z" && number(17)? == 1,
            is_working: matches!(*fields.first()?, "R" | "D"),
            leads_group: number(2) == Some(pid.as_raw_pid() as u32),
            threads: number(17)?,
            resident_bytes: u64::from(number(21)?) * rustix::param::page_size() as u64,
        })
    }
}

/// The machine's processes, as one pass over `/proc` found them.
pub struct ProcessTable {
    processes: HashMap<Pid, ProcessInfo>,
    children: HashMap<Option<Pid>, Vec<Pid>>,
}

impl ProcessTable {
    pub fn read() -> Self {
        let read = |entry: fs::DirEntry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            ProcessInfo::parse(pid, &fs::read(entry.path().join("stat")).ok()?)
        };
        let mut table = Self { processes: HashMap::new(), children: HashMap::new() };
        for process in fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read) {
            table.children.entry(process.parent).or_default().push(process.pid);
            table.processes.insert(process.pid, process);
        }
        table
    }

    pub fn iter(&self) -> impl Iterator<Item = &ProcessInfo> {
        self.processes.values()
    }

    /// Takes out the process `root`, if it is there, and then its descendants.
    pub fn take_tree(&mut self, root: Pid) -> Vec<ProcessInfo> {
        let mut tree = Vec::from_iter(self.processes.remove(&root));
        let mut next = 0;
        while let Some(pid) = tree.get(next).map(|process| process.pid) {
            let children = self.children.remove(&Some(pid)).into_iter().flatten();
            tree.extend(children.filter_map(|child| self.processes.remove(&child)));
            next += 1;
        }
        tree
    }
}

/// The process `root`, if it exists, and then its descendants.
pub fn processes(root: Pid) -> Vec<ProcessInfo> {
    ProcessTable::read().take_tree(root)
}

/// Kills the descendants of `root`, and any that they start meanwhile.
pub fn kill_descendants(root: Pid) {
    let started = Instant::now();
    while started.elapsed() < KILL_TIMEOUT {
        let living = processes(root).into_iter().skip(1).filter(|process| !process.has_ended);
        if living.filter(|process| rustix::process::kill_process(process.pid, Signal::KILL).is_ok()).count() == 0 {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}
