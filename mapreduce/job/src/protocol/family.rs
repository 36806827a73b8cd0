//! The processes that descend from a task. A process group would miss those that `timeout` or `setsid` starts, so a
//! task adopts its orphans, and both it and its worker find them by their parents.

use std::collections::HashMap;
use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

/// A process that hangs on a disk does not die when it is killed.
const DYING_TIME: Duration = Duration::from_secs(2);

pub struct Member {
    pub pid: Pid,
    pub parent: Option<Pid>,
    pub has_ended: bool,
    /// It runs, or waits for a disk.
    pub is_working: bool,
    pub resident_bytes: u64,
}

impl Member {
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
            resident_bytes: u64::from(number(21)?) * rustix::param::page_size() as u64,
        })
    }
}

/// The process `head`, if it exists, and then its descendants.
pub fn members(head: Pid) -> Vec<Member> {
    let read = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        Member::parse(pid, &fs::read(entry.path().join("stat")).ok()?)
    };
    let (mut family, mut children) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for member in fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read) {
        if member.pid == head { family.push(member) } else { children.entry(member.parent).or_default().push(member) }
    }
    let mut next = 0;
    while let Some(pid) = family.get(next).map(|member| member.pid) {
        family.extend(children.remove(&Some(pid)).into_iter().flatten());
        next += 1;
    }
    family
}

/// Kills the descendants of `head`, and any that they start meanwhile.
pub fn kill_descendants(head: Pid) {
    let started = Instant::now();
    while started.elapsed() < DYING_TIME {
        let living = members(head).into_iter().skip(1).filter(|member| !member.has_ended);
        if living.filter(|member| rustix::process::kill_process(member.pid, Signal::KILL).is_ok()).count() == 0 {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}
