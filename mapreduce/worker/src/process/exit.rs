//! Reaps a child process, and tells how it ended.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::process::Pid;

#[derive(Clone, Copy, Debug)]
pub struct ProcessExit {
    pub status: ExitStatus,
    pub peak_bytes: u64,
}

/// Waits for a child to end. `wait4` is the one call that tells the peak memory of a process that was killed.
pub fn reap(pid: Pid) -> ProcessExit {
    let mut status = 0;
    // SAFETY: all zeroes is a valid `rusage`.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are to live values of the right types.
    while unsafe { libc::wait4(pid.as_raw_pid(), &raw mut status, 0, &raw mut usage) } < 0
        && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
    {}
    ProcessExit { status: ExitStatus::from_raw(status), peak_bytes: usage.ru_maxrss as u64 * 1024 }
}
