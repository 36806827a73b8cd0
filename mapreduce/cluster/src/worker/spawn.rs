//! Starts a task's process, confined before its first instruction.
//!
//! The standard library runs code in a child only after a `fork`, whose cost grows with the node's memory. So this does
//! what `posix_spawn` does: the child borrows our memory while the calling thread waits, until it runs its program.
//! Confining a thread of ours and starting the child from that would not do, since the task could then trace the thread.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, c_char, c_int, c_void};
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::{io, ptr};

use chunkmill_job::protocol::TASK_FLAG;
use rustix::io::FdFlags;
use rustix::process::{Pid, WaitOptions};
use rustix::thread::CapabilitySet;

use super::confinement::{Cover, Restraint};
use super::process::Launch;

const STACK_BYTES: usize = 128 << 10;
/// What the tasks of a node that runs as root keep, so that they can still use any file that is not hidden.
const KEPT_CAPABILITIES: CapabilitySet =
    CapabilitySet::CHOWN.union(CapabilitySet::DAC_OVERRIDE).union(CapabilitySet::FOWNER);

/// The process leads a new group, prints to `output`, and inherits `socket`.
pub fn spawn(launch: &Launch, socket: BorrowedFd<'_>, output: BorrowedFd<'_>) -> io::Result<Pid> {
    let number = socket.as_raw_fd().to_string();
    let arguments = [c_string(&launch.program)?, c_string(TASK_FLAG)?, c_string(number)?];
    let env: BTreeMap<_, _> = launch.env.iter().map(|(key, value)| (key.as_os_str(), value.as_os_str())).collect();
    let env = env.into_iter().map(|(key, value)| c_string([key, value].join(OsStr::new("="))));
    let env = env.collect::<io::Result<Vec<_>>>()?;
    let (folder, nothing) = (c_string(&launch.folder)?, File::open("/dev/null")?);
    let start = |restraint: Option<&Restraint>| {
        let (arguments, env) = (pointers(&arguments), pointers(&env));
        let streams = [nothing.as_fd(), output, output];
        Child { arguments, env, folder: &folder, streams, socket, restraint, covered: false, error: None }.start()
    };
    match &launch.confinement {
        Some(confinement) => confinement.apply(|restraint| start(Some(restraint))),
        None => Ok(start(None)?.expect("there was no cover to refuse")),
    }
}

/// What the child reads, and where it leaves word of a failure.
struct Child<'a> {
    arguments: Vec<*const c_char>,
    env: Vec<*const c_char>,
    folder: &'a CString,
    streams: [BorrowedFd<'a>; 3],
    socket: BorrowedFd<'a>,
    restraint: Option<&'a Restraint>,
    covered: bool,
    error: Option<io::Error>,
}

impl Child<'_> {
    fn cover(&self) -> Option<&Cover> {
        self.restraint?.cover.as_ref()
    }

    /// Returns `None` if the cover was refused.
    fn start(mut self) -> io::Result<Option<Pid>> {
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD | self.cover().map_or(0, |it| it.namespaces);
        let mut stack = Box::<[u128]>::new_uninit_slice(STACK_BYTES / size_of::<u128>());
        // None of our signal handlers may run in the child.
        let usual = block_signals(&signal_set(libc::sigfillset));
        // SAFETY: the stack is aligned and ours alone. This thread sleeps until the child has run its program or
        // ended, so `self`, the stack and this thread's `errno` outlive the child's use of them, and have no other user.
        let pid = unsafe { libc::clone(enter, stack.as_mut_ptr_range().end.cast(), flags, (&raw mut self).cast()) };
        let started = check(pid).map(|()| Pid::from_raw(pid).expect("a child has an id"));
        block_signals(&usual);
        let error = match (started, self.error.take()) {
            (Ok(pid), None) => return Ok(Some(pid)),
            (Ok(pid), Some(error)) => {
                rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(pid), WaitOptions::empty()))?;
                error
            }
            (Err(error), _) => error,
        };
        if self.cover().is_some() && !self.covered { Ok(None) } else { Err(error) }
    }

    /// Runs in the child, beside our other threads, so it must not allocate, lock or panic.
    fn become_task(&mut self) -> io::Result<()> {
        self.cover().map_or(Ok(()), Cover::mount)?;
        self.covered = true;
        rustix::process::setpgid(None, None)?;
        rustix::process::chdir(self.folder.as_c_str())?;
        for (stream, number) in self.streams.iter().zip(0..) {
            // SAFETY: the child has its own table of descriptors, in which nothing uses the standard ones.
            check(unsafe { libc::dup2(stream.as_raw_fd(), number) })?;
        }
        self.restraint.map_or(Ok(()), restrain)?;
        rustix::io::fcntl_setfd(self.socket, FdFlags::empty())?;
        for signal in 1..=libc::SIGRTMAX() {
            // SAFETY: the child has its own table of handlers. A signal that cannot be changed is left as it is.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        block_signals(&signal_set(libc::sigemptyset));
        // SAFETY: both lists end in null, and point to terminated strings that the waiting parent holds.
        check(unsafe { libc::execve(self.arguments[0], self.arguments.as_ptr(), self.env.as_ptr()) })
    }
}

extern "C" fn enter(child: *mut c_void) -> c_int {
    // SAFETY: `Child::start` passes itself, and does not touch itself while we run.
    let child = unsafe { &mut *child.cast::<Child<'_>>() };
    child.error = child.become_task().err();
    1
}

fn restrain(restraint: &Restraint) -> io::Result<()> {
    // Whoever started the node may have left it descriptors that a program would inherit.
    // SAFETY: the call takes numbers, and closes nothing before the program runs.
    check(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) })?;
    // This also keeps a program from giving root's capabilities back.
    rustix::thread::set_no_new_privs(true)?;
    let mut capabilities = rustix::thread::capabilities(None)?;
    capabilities.effective &= KEPT_CAPABILITIES;
    capabilities.permitted &= KEPT_CAPABILITIES;
    capabilities.inheritable &= KEPT_CAPABILITIES;
    rustix::thread::set_capabilities(None, capabilities)?;
    // SAFETY: the call takes a descriptor and flags, and touches no memory.
    check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, restraint.ruleset.as_raw_fd(), 0) })
}

fn signal_set(fill: unsafe extern "C" fn(*mut libc::sigset_t) -> c_int) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: all zeroes is a valid set, and `fill` writes only within it.
    unsafe {
        fill(set.as_mut_ptr());
        set.assume_init()
    }
}

/// Returns those that this thread had blocked.
fn block_signals(set: &libc::sigset_t) -> libc::sigset_t {
    let mut before = *set;
    // SAFETY: both pointers are to live sets.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, set, &raw mut before) };
    before
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
}

pub fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    CString::new(text.as_ref().as_bytes())
        .map_err(|_| io::Error::new(io::ErrorKind::InvalidInput, "a path or an environment variable holds a NUL byte"))
}

/// The outcome of a C function that returns -1 and sets `errno`.
pub fn check(returned: impl Into<i64>) -> io::Result<()> {
    if returned.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
