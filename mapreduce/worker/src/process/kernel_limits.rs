//! The limits that the kernel keeps a task to from its first instruction.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use rustix::fs::{CWD, Mode, OFlags};
use rustix::process::{Resource, Rlimit};

/// Once a PID namespace has run through its ids, it gives out none below this.
const RESERVED_PIDS: u64 = 300;
/// From this release, `RLIMIT_NPROC` counts the processes of each user namespace apart.
const NPROC_BY_NAMESPACE: (u32, u32) = (5, 14);
/// From this release, each PID namespace has its own `pid_max`. Before, writing it changes the whole machine's.
const PID_MAX_BY_NAMESPACE: (u32, u32) = (6, 14);

/// The default limits nothing.
#[derive(Clone, Debug, Default)]
pub struct KernelLimits {
    /// The folder of the cgroup in which the task starts.
    pub(crate) cgroup: Option<Arc<File>>,
    /// The most processes and threads of the task, where the kernel can count them apart.
    pub(crate) task_processes: Option<u64>,
    /// Elsewhere, the task starts no more once its whole account has this many.
    pub(crate) account_processes: Option<u64>,
    /// When memory runs out, the kernel kills this before any process that is no task.
    pub(crate) dies_first: bool,
}

/// What the task's process does to itself. It is worked out beforehand, since that process may not allocate.
pub struct PreparedLimits<'a> {
    pub cgroup: Option<BorrowedFd<'a>>,
    nproc: Option<u64>,
    pid_max: Option<String>,
    dies_first: bool,
}

impl KernelLimits {
    /// Whether `task_processes` holds for a fully confined task of this process.
    #[cfg(test)]
    pub(crate) fn counts_apart_here() -> bool {
        let is_root = rustix::process::getuid().is_root();
        let limits = Self { task_processes: Some(1), ..Self::default() };
        let prepared = limits.prepare(!is_root, true);
        let may_set = rustix::fs::access("/proc/sys/kernel/pid_max", rustix::fs::Access::WRITE_OK).is_ok();
        prepared.nproc.is_some() || (prepared.pid_max.is_some() && may_set)
    }

    pub(super) fn prepare(&self, has_user_namespace: bool, has_pid_namespace: bool) -> PreparedLimits<'_> {
        let kernel = release_number(&rustix::system::uname().release().to_string_lossy());
        let own_count = self.task_processes.filter(|_| has_user_namespace && kernel >= NPROC_BY_NAMESPACE);
        // Root is exempt from `RLIMIT_NPROC`. Others are spared `pid_max`, under which ids are reused sooner.
        let has_pid_max = has_pid_namespace && kernel >= PID_MAX_BY_NAMESPACE && rustix::process::getuid().is_root();
        PreparedLimits {
            cgroup: self.cgroup.as_deref().map(File::as_fd),
            nproc: own_count.or(self.account_processes),
            pid_max: self.task_processes.filter(|_| has_pid_max).map(|most| (most + RESERVED_PIDS).to_string()),
            dies_first: self.dies_first,
        }
    }
}

impl PreparedLimits<'_> {
    /// Runs in the task's process before it is confined, and makes system calls and nothing else. What the machine
    /// refuses is left to the watchdog.
    pub fn apply(&self) {
        if self.dies_first {
            let _refused = write(CWD, c"/proc/self/oom_score_adj", "1000");
        }
        if let Some(pid_max) = &self.pid_max {
            let _refused = write(CWD, c"/proc/sys/kernel/pid_max", pid_max);
        }
        if let Some(most) = self.nproc {
            let most = Some(most.min(rustix::process::getrlimit(Resource::Nproc).current.unwrap_or(u64::MAX)));
            let _refused = rustix::process::setrlimit(Resource::Nproc, Rlimit { current: most, maximum: most });
        }
    }
}

/// Moves the calling process, and makes system calls and nothing else.
pub fn join_cgroup(cgroup: BorrowedFd<'_>) -> io::Result<()> {
    write(cgroup, c"cgroup.procs", "0")
}

fn write(folder: BorrowedFd<'_>, path: &CStr, text: &str) -> io::Result<()> {
    let file = rustix::fs::openat(folder, path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    Ok(rustix::io::write(file, text.as_bytes()).map(drop)?)
}

/// A release that cannot be read counts as the oldest.
fn release_number(release: &str) -> (u32, u32) {
    let mut numbers = release.split(|letter: char| !letter.is_ascii_digit()).map(|number| number.parse().ok());
    numbers.next().flatten().zip(numbers.next().flatten()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_are_compared_as_numbers() {
        let has_pid_max = |release| release_number(release) >= PID_MAX_BY_NAMESPACE;
        assert_eq!(["6.14.0-rc1", "6.14-rc1", "7.0.2", "10.1"].map(has_pid_max), [true; 4]);
        assert_eq!(["6.2.16", "6.1.0-59-cloud-amd64", "5.15.0", "", "linux-7.0"].map(has_pid_max), [false; 5]);
    }
}
