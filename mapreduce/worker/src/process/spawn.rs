//! Starts a task's process, confined before its first instruction.
//!
//! The standard library runs code in a child only after a `fork`, whose cost grows with the node's
//! memory. So this does what `posix_spawn` does: the child borrows our memory while the calling thread
//! waits, until it runs its program. Confining a thread of ours and starting the child from that would
//! not do, since the task could then trace the thread.
//!
//! The first process of a PID namespace ignores most signals, so it cannot be the task. A short-lived child makes the
//! namespace and starts two processes in it, both as children of ours: an [`Init`], and then the task. So the task is
//! waited for, measured and signalled in the same way with a namespace as without.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;

use chunkmill_task::protocol::TASK_FLAG;
use rustix::io::FdFlags;
use rustix::process::{Pid, Signal};

use super::clone_into_cgroup::clone_into_cgroup;
use super::exit::reap;
use super::kernel_limits::{PreparedLimits, join_cgroup};
use super::launch::TaskLaunch;
use crate::confinement::{Confinement, PreparedConfinement, SettingUp, SetupError, Supervisor};
use crate::syscall::{c_string, check};

const STACK_BYTES: usize = 128 << 10;
/// An init need only wait for its input to end: the kernel reaps for a process that ignores `SIGCHLD`.
const INIT_PROGRAM: &CStr = c"/bin/cat";

pub struct Spawned {
    pub pid: Pid,
    /// To be dropped once the task has been reaped, and not before.
    pub sidecars: Sidecars,
}

/// What runs beside a confined task: its namespace's init process, and its seccomp supervisor.
#[derive(Default)]
pub struct Sidecars {
    init: Option<Init>,
    _supervisor: Option<Supervisor>,
}

impl Sidecars {
    pub fn init(&self) -> Option<Pid> {
        self.init.as_ref().map(|init| init.pid)
    }
}

/// The first process of a task's PID namespace. When it ends, the kernel kills all the others.
struct Init {
    pid: Pid,
    /// The init process reads from this pipe, and so ends with the worker even if that is killed.
    _input_writer: PipeWriter,
}

impl Drop for Init {
    fn drop(&mut self) {
        let _gone_already = rustix::process::kill_process(self.pid, Signal::KILL);
        reap(self.pid);
    }
}

/// The process leads a new group, prints to `output`, and inherits `socket`.
pub fn spawn(launch: &TaskLaunch, socket: BorrowedFd<'_>, output: BorrowedFd<'_>) -> io::Result<Spawned> {
    let number = socket.as_raw_fd().to_string();
    let arguments = [c_string(&launch.program)?, c_string(TASK_FLAG)?, c_string(number)?];
    let env: BTreeMap<_, _> = launch.env.iter().map(|(key, value)| (key.as_os_str(), value.as_os_str())).collect();
    let env = env.into_iter().map(|(key, value)| c_string([key, value].join(OsStr::new("="))));
    let env = env.collect::<io::Result<Vec<_>>>()?;
    let (folder, null) = (c_string(&launch.folder)?, File::open("/dev/null")?);
    let prepared = launch.confinement.as_ref().map(Confinement::prepare).transpose()?.flatten();
    let input_writer = prepared.as_ref().filter(|it| it.has_pid_namespace).map(|_| io::pipe()).transpose()?;
    let (init_input, input_writer) = input_writer.unzip();
    let has_user_namespace = prepared.as_ref().is_some_and(PreparedConfinement::has_user_namespace);
    let plan = SpawnPlan {
        limits: launch.limits.prepare(has_user_namespace, init_input.is_some()),
        arguments: pointers(&arguments),
        env: pointers(&env),
        folder: &folder,
        streams: [null.as_fd(), output, output],
        socket,
        prepared: prepared.as_ref(),
        init_input,
    };
    let SpawnOutcome { init, task, listener, error } = plan.start();
    let init = init.zip(input_writer).map(|(pid, _input_writer)| Init { pid, _input_writer });
    let supervised = error.map(io::Error::from).map_or(Ok(()), Err).and_then(|()| {
        let pid = task.ok_or_else(|| io::Error::other("the process that was starting it was killed"))?;
        Ok((pid, prepared.zip(listener).map(|(prepared, listener)| prepared.supervise(listener, pid)).transpose()?))
    });
    if let (Err(_), Some(task)) = (&supervised, task) {
        let _gone_already = rustix::process::kill_process(task, Signal::KILL);
        reap(task);
    }
    supervised.map(|(pid, _supervisor)| Spawned { pid, sidecars: Sidecars { init, _supervisor } })
}

/// What the new processes read. They run beside our other threads, so they must not allocate, lock or panic.
struct SpawnPlan<'a> {
    limits: PreparedLimits<'a>,
    arguments: Vec<*const c_char>,
    env: Vec<*const c_char>,
    folder: &'a CString,
    streams: [BorrowedFd<'a>; 3],
    socket: BorrowedFd<'a>,
    prepared: Option<&'a PreparedConfinement>,
    init_input: Option<PipeReader>,
}

/// What the new processes leave in our memory.
#[derive(Default)]
struct SpawnOutcome<'a> {
    init: Option<Pid>,
    task: Option<Pid>,
    listener: Option<OwnedFd>,
    error: Option<SetupError<'a>>,
}

type Stack = Box<[MaybeUninit<u128>]>;

impl<'a> SpawnPlan<'a> {
    fn start(&self) -> SpawnOutcome<'a> {
        let [mut stack, mut second_stack] = [(); 2].map(|()| Box::new_uninit_slice(STACK_BYTES / size_of::<u128>()));
        let (first_flags, task_flags) = self.prepared.map_or((0, 0), |it| (it.first_flags(), it.task_flags()));
        let map_ids = || self.prepared.map_or(Ok(()), PreparedConfinement::map_ids);
        let mut started = SpawnOutcome::default();
        // None of our signal handlers may run in a child.
        let usual = block_signals(&signal_set(libc::sigfillset));
        let outcome = match &self.init_input {
            None => vfork(&mut stack, first_flags | task_flags, self.limits.cgroup, &mut started.task, || {
                map_ids()?;
                self.become_task(&mut started.listener)
            }),
            Some(init_input) => {
                let mut starter = None;
                let outcome = vfork(&mut stack, first_flags, self.limits.cgroup, &mut starter, || {
                    map_ids()?;
                    // SAFETY: the call takes flags, and affects only the children that this process will have.
                    check(unsafe { libc::unshare(libc::CLONE_NEWPID) })
                        .map_err(|error| SetupError::in_namespaces(c"a PID namespace", error))?;
                    let init = || self.become_init(init_input).setting_up(INIT_PROGRAM);
                    vfork(&mut second_stack, libc::CLONE_PARENT, None, &mut started.init, init)?;
                    let task = || self.become_task(&mut started.listener);
                    vfork(&mut second_stack, libc::CLONE_PARENT | task_flags, None, &mut started.task, task)
                });
                starter.map(reap);
                outcome
            }
        };
        block_signals(&usual);
        SpawnOutcome { error: outcome.err(), ..started }
    }

    /// Runs the init program, whose signals stay blocked.
    fn become_init(&self, input: &PipeReader) -> io::Result<()> {
        set_streams([input.as_fd(), self.streams[0], self.streams[0]])?;
        close_the_rest_on_exec()?;
        let (arguments, env) = ([INIT_PROGRAM.as_ptr(), ptr::null()], [ptr::null()]);
        // SAFETY: the child has its own table of handlers. Both lists end in null, and the one string is static.
        unsafe {
            libc::signal(libc::SIGCHLD, libc::SIG_IGN);
            check(libc::execve(arguments[0], arguments.as_ptr(), env.as_ptr()))
        }
    }

    fn become_task(&self, listener: &mut Option<OwnedFd>) -> Result<(), SetupError<'a>> {
        self.limits.apply();
        if let Some(prepared) = self.prepared {
            *listener = prepared.apply()?;
            close_the_rest_on_exec().setting_up(c"descriptors")?;
        }
        self.run_program().map_err(SetupError::in_launch)
    }

    fn run_program(&self) -> io::Result<()> {
        rustix::process::setpgid(None, None)?;
        rustix::process::chdir(self.folder.as_c_str())?;
        set_streams(self.streams)?;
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

/// Runs `body` in a new process that borrows our memory, until that runs a program or ends. `pid` is
/// set if there was one. The process is in `cgroup`, or else in the caller's.
fn vfork<'a, Body: FnMut() -> Result<(), SetupError<'a>>>(
    stack: &mut Stack,
    flags: c_int,
    cgroup: Option<BorrowedFd<'a>>,
    pid: &mut Option<Pid>,
    body: Body,
) -> Result<(), SetupError<'a>> {
    struct Call<'a, Body> {
        to_join: Option<BorrowedFd<'a>>,
        body: Body,
        outcome: Result<(), SetupError<'a>>,
    }
    extern "C" fn enter<'a, Body: FnMut() -> Result<(), SetupError<'a>>>(call: *mut c_void) -> c_int {
        // SAFETY: `vfork` passes a value of this type, and does not touch it while we run.
        let Call { to_join, body, outcome } = unsafe { &mut *call.cast::<Call<'a, Body>>() };
        *outcome = to_join.map_or(Ok(()), join_cgroup).setting_up(c"a cgroup").and_then(|()| body());
        1
    }
    let mut call = Call { to_join: None, body, outcome: Ok(()) };
    let (all_flags, stack) = (flags | libc::CLONE_VM | libc::CLONE_VFORK, stack.as_mut_ptr_range());
    // SAFETY: the stack is aligned and ours alone. This thread sleeps until the child has run its program or ended, so
    // `call`, the stack and this thread's `errno` outlive the child's use of them, and have no other user.
    let made = unsafe {
        let (whole_stack, argument) = (stack.start.cast()..stack.end.cast(), (&raw mut call).cast());
        match cgroup.and_then(|cgroup| clone_into_cgroup(cgroup, enter::<Body>, whole_stack, all_flags, argument)) {
            Some(pid) => pid.as_raw_pid(),
            None => {
                call.to_join = cgroup;
                libc::clone(enter::<Body>, stack.end.cast(), all_flags | libc::SIGCHLD, (&raw mut call).cast())
            }
        }
    };
    let has_namespaces = flags & (libc::CLONE_NEWUSER | libc::CLONE_NEWNS) != 0;
    check(made).map_err(|error| {
        if has_namespaces { SetupError::in_namespaces(c"namespaces", error) } else { SetupError::in_launch(error) }
    })?;
    *pid = Pid::from_raw(made);
    call.outcome
}

fn set_streams(streams: [BorrowedFd<'_>; 3]) -> io::Result<()> {
    // SAFETY: the child has its own table of descriptors by now, in which nothing uses the standard ones.
    streams.iter().zip(0..).try_for_each(|(stream, number)| check(unsafe { libc::dup2(stream.as_raw_fd(), number) }))
}

/// Whoever started the node may have left it descriptors that a program would inherit. A child that shares our table of
/// descriptors gets its own first.
fn close_the_rest_on_exec() -> io::Result<()> {
    let flags = libc::CLOSE_RANGE_UNSHARE | libc::CLOSE_RANGE_CLOEXEC;
    // SAFETY: the call takes numbers, and closes nothing before the program runs.
    check(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, flags) })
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
