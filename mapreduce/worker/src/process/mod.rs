//! One task process: starting it, hearing from it, and making sure that it and its children end.

pub(crate) mod memory;
mod probe;
pub(crate) mod spawn;
pub(crate) mod tree;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use chunkmill_task::process_tree;
use chunkmill_task::protocol::{Channel, ChannelError, TASK_FLAG};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

pub use self::probe::available_protection;
use self::spawn::{Guards, Spawned, spawn};
use self::tree::Family;
use crate::confinement::Confinement;

/// How much of the end of a task's output is kept.
pub const LOG_BYTES: usize = 256 << 10;
/// A peer that has begun a message finishes it within this.
const MESSAGE_WAIT: Duration = Duration::from_secs(60);
const EXIT_WAIT: Duration = Duration::from_secs(2);

/// How to start a task process.
#[derive(Clone, Debug)]
pub struct TaskLaunch {
    pub program: PathBuf,
    pub folder: PathBuf,
    /// The whole environment.
    pub env: Vec<(OsString, OsString)>,
    pub console: Console,
    /// Absent where the task is the user's own, as under `--local`.
    pub confinement: Option<Confinement>,
}

/// Where a task's standard streams go.
#[derive(Clone, Debug, Default)]
pub enum Console {
    #[default]
    Captured,
    /// Also shown on our standard error, as they come.
    Echoed,
    /// To the terminal, with the program started by this command, such as a debugger.
    Under(Vec<String>),
}

/// The end of what a task has printed.
#[derive(Debug, Default)]
pub struct OutputTail(Mutex<VecDeque<u8>>);

impl OutputTail {
    pub fn push(&self, bytes: &[u8]) {
        let mut kept = self.0.lock().expect("not poisoned");
        kept.extend(bytes);
        let excess = kept.len().saturating_sub(LOG_BYTES);
        kept.drain(..excess);
    }

    pub fn tail(&self, bytes: usize) -> String {
        let mut kept = self.0.lock().expect("not poisoned");
        let kept = kept.make_contiguous();
        String::from_utf8_lossy(&kept[kept.len().saturating_sub(bytes)..]).into_owned()
    }
}

pub struct TaskProcess {
    pub channel: Channel,
    pid: Pid,
    /// False under a debugger, which needs our process group's terminal.
    own_group: bool,
    output: Option<PipeReader>,
    echo: bool,
    log: Arc<OutputTail>,
    family: Arc<Family>,
    guards: Guards,
    exit: Option<Exit>,
}

#[derive(Clone, Copy, Debug)]
pub struct Exit {
    pub status: ExitStatus,
    pub peak_bytes: u64,
}

/// What a wait on a process came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProcessEvent {
    /// A message, or the end of the socket.
    Socket,
    Nothing,
    Exited,
}

impl TaskProcess {
    pub fn spawn(launch: &TaskLaunch, log: Arc<OutputTail>) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(MESSAGE_WAIT))?;
        ours.set_write_timeout(Some(MESSAGE_WAIT))?;
        let (Spawned { pid, guards }, output) = match &launch.console {
            Console::Under(wrapper) if !wrapper.is_empty() => (spawn_under(wrapper, launch, &theirs)?, None),
            _ => {
                let (reader, writer) = io::pipe()?;
                rustix::io::ioctl_fionbio(&reader, true)?;
                (while_busy(|| spawn(launch, theirs.as_fd(), writer.as_fd()))?, Some(reader))
            }
        };
        let echo = matches!(launch.console, Console::Echoed);
        let (channel, family) = (Channel::new(ours), Arc::default());
        Ok(Self { channel, pid, own_group: output.is_some(), output, echo, log, family, guards, exit: None })
    }

    /// Lets others stop and resume the process until it ends.
    pub(super) fn share(&mut self, family: Arc<Family>) {
        family.set_head(Some(self.pid).filter(|_| self.own_group));
        self.family = family;
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Waits for the task to speak or end, and keeps what it prints meanwhile.
    pub fn listen(&mut self, most: Duration) -> io::Result<ProcessEvent> {
        let mut watched = vec![PollFd::new(&self.channel, PollFlags::IN)];
        watched.extend(self.output.iter().map(|output| PollFd::new(output, PollFlags::IN)));
        let timeout = Timespec::try_from(most).map_err(io::Error::other)?;
        let ready = rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, Some(&timeout)))?;
        let spoke = !watched[0].revents().is_empty();
        self.drain();
        // The socket may stay open past the task's end, in a child that it forked.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        Ok(match spoke {
            true => ProcessEvent::Socket,
            false if ready == 0 && rustix::process::waitid(WaitId::Pid(self.pid), options)?.is_some() => {
                ProcessEvent::Exited
            }
            false => ProcessEvent::Nothing,
        })
    }

    /// Takes what the pipe holds, but not for ever from a task that prints without pause.
    fn drain(&mut self) {
        let mut buffer = [0; 16 << 10];
        for _ in 0..64 {
            match self.output.as_mut().map(|output| output.read(&mut buffer)) {
                Some(Ok(0)) => self.output = None,
                Some(Ok(length)) => {
                    self.log.push(&buffer[..length]);
                    if self.echo {
                        let _nowhere_to_say_so = io::stderr().write_all(&buffer[..length]);
                    }
                }
                _ => return,
            }
        }
    }

    /// Gives a task that has said its last word a moment to exit by itself.
    pub fn finish(&mut self) -> Exit {
        let started = Instant::now();
        while self.own_group
            && started.elapsed() < EXIT_WAIT
            && matches!(self.listen(EXIT_WAIT / 20), Ok(ProcessEvent::Nothing))
        {}
        self.end(self.own_group)
    }

    /// The task goes last, since its descendants are found through it. It is stopped so that it starts no more.
    pub fn kill(&mut self) -> Exit {
        self.leave_family();
        if self.exit.is_none() && rustix::process::kill_process(self.pid, Signal::STOP).is_ok() {
            process_tree::kill_descendants(self.pid);
        }
        self.end(true)
    }

    /// Only once, since the attempt's next process may have taken its place by the time that this is dropped.
    fn leave_family(&mut self) {
        std::mem::take(&mut self.family).set_head(None);
    }

    /// The group is signalled before its leader is reaped, while its id cannot be anyone else's.
    fn end(&mut self, signal: bool) -> Exit {
        if let Some(exit) = self.exit {
            return exit;
        }
        self.leave_family();
        if signal {
            let _gone_already = rustix::process::kill_process(self.pid, Signal::KILL);
        }
        if self.own_group {
            let _gone_already = rustix::process::kill_process_group(self.pid, Signal::KILL);
        }
        let exit = reap(self.pid);
        self.guards = Guards::default();
        self.drain();
        *self.exit.insert(exit)
    }
}

impl Drop for TaskProcess {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Starts the task by a command that shares our terminal and our environment.
fn spawn_under(wrapper: &[String], launch: &TaskLaunch, socket: &UnixStream) -> io::Result<Spawned> {
    let mut command = Command::new(&wrapper[0]);
    command.args(&wrapper[1..]).arg(&launch.program).arg(TASK_FLAG).arg(socket.as_raw_fd().to_string());
    command.current_dir(&launch.folder).envs(launch.env.iter().map(|(key, value)| (key, value)));
    // Such a task runs alone, so no other inherits this.
    rustix::io::fcntl_setfd(socket, rustix::io::FdFlags::empty())?;
    while_busy(|| Ok(Spawned { pid: Pid::from_child(&command.spawn()?), guards: Guards::default() }))
}

/// A child that another thread is starting may hold a program that we have just written, until it has begun.
pub(super) fn while_busy(mut start: impl FnMut() -> io::Result<Spawned>) -> io::Result<Spawned> {
    for _ in 0..100 {
        match start() {
            Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy => {}
            outcome => return outcome,
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    start()
}

/// `wait4` is the one call that tells the peak memory of a process that was killed.
pub(super) fn reap(pid: Pid) -> Exit {
    let mut status = 0;
    // SAFETY: all zeroes is a valid `rusage`.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are to live values of the right types.
    while unsafe { libc::wait4(pid.as_raw_pid(), &raw mut status, 0, &raw mut usage) } < 0
        && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
    {}
    Exit { status: ExitStatus::from_raw(status), peak_bytes: usage.ru_maxrss as u64 * 1024 }
}

/// Why a program cannot be used as a job, given that it did not start.
pub fn explain_spawn(error: &io::Error, program: &Path) -> String {
    match error.raw_os_error() {
        Some(libc::ENOEXEC) => format!(
            "it is no program for this platform ({} Linux); build it for that, or run a script with --mapper",
            std::env::consts::ARCH
        ),
        Some(libc::ENOENT) if program.exists() => {
            "its loader or interpreter is missing, so it was built for another platform".to_owned()
        }
        _ => error.to_string(),
    }
}

/// Why a program cannot be used as a job, given that it started but did not greet.
pub fn explain_greeting(error: &ChannelError) -> String {
    match error {
        ChannelError::Version(_) => format!("{error}; upgrade Chunkmill, or build the job with an older chunkmill-job"),
        _ => "it is not a Chunkmill job: its main must call chunkmill_job::Program::main; for a script use --mapper"
            .to_owned(),
    }
}
