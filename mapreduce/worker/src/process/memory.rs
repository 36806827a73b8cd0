//! What the kernel says about tasks' memory.

use std::fs;

use chunkmill_task::process_tree;
use rustix::process::Pid;

/// The resident bytes of a task and of all that it has started.
pub fn tree_resident_bytes(task: Pid) -> u64 {
    process_tree::processes(task).iter().map(|member| member.resident_bytes).sum()
}

/// Whether less than a twentieth of the machine's memory is available.
pub fn is_short() -> bool {
    let statistics = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let field = |name: &str| -> Option<u64> {
        statistics.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
    };
    field("MemAvailable:").zip(field("MemTotal:")).is_some_and(|(available, total)| available < total / 20)
}

/// How many processes the kernel has killed for memory since it started.
pub fn oom_kills() -> u64 {
    let statistics = fs::read_to_string("/proc/vmstat").unwrap_or_default();
    statistics.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
}
