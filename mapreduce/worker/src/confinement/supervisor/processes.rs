//! Limits the system calls of a task that has no PID namespace to its own processes.

use std::ffi::c_long;

use chunkmill_task::process_tree;
use rustix::io::{Errno, Result};
use rustix::process::{Pid, getpgid};

/// A system call, and which of its arguments names a process or a thread.
type TargetedCall = (c_long, u8);

/// Landlock governs none of these.
pub const LIMITING: &[TargetedCall] = &[
    (libc::SYS_prlimit64, 0),
    (libc::SYS_setpriority, 1),
    (libc::SYS_ioprio_set, 1),
    (libc::SYS_sched_setaffinity, 0),
    (libc::SYS_sched_setattr, 0),
    (libc::SYS_sched_setparam, 0),
    (libc::SYS_sched_setscheduler, 0),
];

pub const TRACING: &[TargetedCall] = &[
    (libc::SYS_ptrace, 1),
    (libc::SYS_process_vm_readv, 0),
    (libc::SYS_process_vm_writev, 0),
    (libc::SYS_perf_event_open, 1),
    (libc::SYS_migrate_pages, 0),
    (libc::SYS_move_pages, 0),
];

/// Calls that can signal a process. For `fcntl` that is `F_SETOWN`. `setpgid` is here because a process that joined
/// another's group could signal it as its own group.
pub const SIGNALLING: &[TargetedCall] = &[
    (libc::SYS_kill, 0),
    (libc::SYS_tkill, 0),
    (libc::SYS_tgkill, 0),
    (libc::SYS_rt_sigqueueinfo, 0),
    (libc::SYS_rt_tgsigqueueinfo, 0),
    (libc::SYS_fcntl, 2),
    (libc::SYS_setpgid, 1),
];

/// Bounds the walk up from a process, since ids can be reused while it goes on.
const MAX_GENERATIONS: usize = 4096;

/// Returns `None` for a call that names no process.
pub fn check_target(call: c_long, arguments: [u64; 6], task: Pid) -> Option<Result<()>> {
    let (_, argument) = [LIMITING, TRACING, SIGNALLING].into_iter().flatten().find(|targeted| targeted.0 == call)?;
    Some(match (call, arguments[usize::from(*argument)] as i32) {
        (libc::SYS_setpgid, id @ 1..) => check_process(id, task).or_else(|_| check_group(id, task)),
        (_, id @ 1..) => check_process(id, task),
        (libc::SYS_kill | libc::SYS_fcntl, id @ ..-1) => check_group(id.saturating_neg(), task),
        _ => Err(Errno::PERM),
    })
}

/// A task is a subreaper, so every process that it has started descends from it.
fn check_process(id: i32, task: Pid) -> Result<()> {
    let field = |status: &str, name: &str| -> Option<i32> {
        status.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
    };
    let status =
        |id: i32| std::fs::read(format!("/proc/{id}/status")).map(|it| String::from_utf8_lossy(&it).into_owned());
    // An ancestor may end during the walk, which then starts again from the process itself.
    let mut next = id;
    for _ in 0..MAX_GENERATIONS {
        next = match status(next) {
            Ok(status) if field(&status, "Tgid:") == Some(task.as_raw_pid()) => return Ok(()),
            Ok(status) => field(&status, "PPid:").filter(|&parent| parent > 0).ok_or(Errno::PERM)?,
            Err(_) if next == id => return Err(Errno::SRCH),
            Err(_) => id,
        };
    }
    Err(Errno::PERM)
}

/// A process group that holds one of the task's processes holds no one else's.
fn check_group(id: i32, task: Pid) -> Result<()> {
    let is_in_it =
        |member: &process_tree::ProcessInfo| getpgid(Some(member.pid)).is_ok_and(|group| group.as_raw_pid() == id);
    if process_tree::processes(task).iter().any(is_in_it) { Ok(()) } else { Err(Errno::SRCH) }
}
