//! What the kernel says about tasks' memory.

use std::fs;

use rustix::process::Pid;

/// The resident bytes of all processes in a group.
pub fn group_bytes(group: Pid) -> u64 {
    let resident_pages = |entry: fs::DirEntry| {
        entry.file_name().to_str()?.parse::<u32>().ok()?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The fields after the command's name, which may hold anything: state, parent, group, ..., resident pages.
        let fields: Vec<_> =
            str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?.split_whitespace().collect();
        (fields.get(2)?.parse() == Ok(group.as_raw_pid())).then(|| fields.get(21)?.parse::<u64>().ok())?
    };
    let pages: u64 = fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(resident_pages).sum();
    pages * rustix::param::page_size() as u64
}

/// How many processes the kernel has killed for memory since it started.
pub fn oom_kills() -> u64 {
    let statistics = fs::read_to_string("/proc/vmstat").unwrap_or_default();
    statistics.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
}
