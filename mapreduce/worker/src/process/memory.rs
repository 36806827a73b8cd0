//! What the kernel says about tasks' memory.

use std::fs;

use chunkmill_task::process_tree;
use rustix::process::Pid;

/// The resident bytes of a task and of all that it has started.
pub fn tree_resident_bytes(task: Pid) -> u64 {
    process_tree::processes(task).iter().map(|member| member.resident_bytes).sum()
}

/// How many processes the kernel has killed for memory since it started.
pub fn oom_kills() -> u64 {
    let statistics = fs::read_to_string("/proc/vmstat").unwrap_or_default();
    statistics.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
}
