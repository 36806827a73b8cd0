//! One task process: starts it, waits for its messages, and makes sure that it and its descendants end.

use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chunkmill_task::process_tree;
use chunkmill_task::protocol::{Channel, TASK_FLAG};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

use super::exit::{ProcessExit, reap};
use super::handle::ProcessHandle;
use super::launch::{Console, TaskLaunch};
use super::output_tail::OutputTail;
use super::spawn::{Sidecars, Spawned, spawn};
use super::tree::ProcessTree;

/// A task that has begun to send or receive a message must finish within this.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(60);
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// A running task process. Dropping it kills the process and its descendants.
pub struct TaskProcess {
    pub channel: Channel,
    pid: Pid,
    /// False under a debugger, which needs our process group's terminal.
    own_group: bool,
    output: Option<PipeReader>,
    echo: bool,
    log: Arc<OutputTail>,
    tree: Arc<ProcessTree>,
    handle: Arc<ProcessHandle>,
    sidecars: Sidecars,
    exit: Option<ProcessExit>,
}

/// What [`TaskProcess::listen`] saw.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProcessEvent {
    /// The socket has a message, or is closed.
    Readable,
    Idle,
    Exited,
}

impl TaskProcess {
    pub fn spawn(launch: &TaskLaunch, log: Arc<OutputTail>) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(MESSAGE_TIMEOUT))?;
        ours.set_write_timeout(Some(MESSAGE_TIMEOUT))?;
        let (Spawned { pid, sidecars }, output) = match &launch.console {
            Console::Under(wrapper) if !wrapper.is_empty() => (spawn_under(wrapper, launch, &theirs)?, None),
            _ => {
                let (reader, writer) = io::pipe()?;
                rustix::io::ioctl_fionbio(&reader, true)?;
                (retry_while_text_busy(|| spawn(launch, theirs.as_fd(), writer.as_fd()))?, Some(reader))
            }
        };
        let echo = matches!(launch.console, Console::Echoed);
        let (channel, tree) = (Channel::new(ours), Arc::default());
        let own_group = output.is_some();
        let handle = if own_group { Arc::new(ProcessHandle::new(pid, sidecars.init())) } else { Arc::default() };
        Ok(Self { channel, pid, own_group, output, echo, log, tree, handle, sidecars, exit: None })
    }

    /// Lets others stop and resume the process until it ends.
    pub(crate) fn share(&mut self, tree: Arc<ProcessTree>) {
        tree.set_root(Some(self.pid).filter(|_| self.own_group));
        self.handle.set_tree(&tree);
        self.tree = tree;
    }

    pub(crate) fn handle(&self) -> Arc<ProcessHandle> {
        self.handle.clone()
    }

    /// Takes the process out of its attempt's reach, to wait for another run.
    pub(crate) fn detach(&mut self) {
        std::mem::take(&mut self.tree).release();
        self.handle.set_tree(&self.tree);
    }

    /// Whether a process that waits for a run is still there, and has sent nothing.
    pub(crate) fn is_waiting(&mut self) -> bool {
        matches!(self.listen(Duration::ZERO), Ok(ProcessEvent::Idle))
    }

    /// Sets where what it prints from now on is kept.
    pub(crate) fn print_to(&mut self, log: Arc<OutputTail>) {
        self.log = log;
    }

    pub(crate) fn pid(&self) -> Pid {
        self.pid
    }

    /// Waits for the task to send a message or to exit, and keeps what it prints meanwhile.
    pub fn listen(&mut self, timeout: Duration) -> io::Result<ProcessEvent> {
        let mut watched = vec![PollFd::new(&self.channel, PollFlags::IN)];
        watched.extend(self.output.iter().map(|output| PollFd::new(output, PollFlags::IN)));
        let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
        let ready = rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, Some(&timeout)))?;
        let is_readable = !watched[0].revents().is_empty();
        self.drain();
        // The socket may stay open past the task's end, in a child that it forked.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        Ok(match is_readable {
            true => ProcessEvent::Readable,
            false if ready == 0 && rustix::process::waitid(WaitId::Pid(self.pid), options)?.is_some() => {
                ProcessEvent::Exited
            }
            false => ProcessEvent::Idle,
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

    /// Gives a task that has sent its last message a moment to exit by itself, and then kills it.
    pub(crate) fn finish(&mut self) -> ProcessExit {
        let started = Instant::now();
        while self.own_group
            && started.elapsed() < EXIT_TIMEOUT
            && matches!(self.listen(EXIT_TIMEOUT / 20), Ok(ProcessEvent::Idle))
        {}
        self.end(self.own_group)
    }

    /// Kills the whole process tree. The task is killed last, since its descendants are found through it, and is
    /// stopped first so that it starts no more.
    pub fn kill(&mut self) -> ProcessExit {
        self.leave_tree();
        if self.exit.is_none() && rustix::process::kill_process(self.pid, Signal::STOP).is_ok() {
            process_tree::kill_descendants(self.pid);
        }
        self.end(true)
    }

    /// Clears the shared tree's root only once, since the attempt's next process may be the root by the time that this
    /// is dropped.
    fn leave_tree(&mut self) {
        self.handle.clear();
        std::mem::take(&mut self.tree).set_root(None);
    }

    /// The group is signalled before its leader is reaped, while its id cannot be anyone else's.
    fn end(&mut self, signal: bool) -> ProcessExit {
        if let Some(exit) = self.exit {
            return exit;
        }
        self.leave_tree();
        if signal {
            let _gone_already = rustix::process::kill_process(self.pid, Signal::KILL);
        }
        if self.own_group {
            let _gone_already = rustix::process::kill_process_group(self.pid, Signal::KILL);
        }
        let exit = reap(self.pid);
        self.sidecars = Sidecars::default();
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
    // Such a task runs alone, so no other task inherits the socket.
    rustix::io::fcntl_setfd(socket, rustix::io::FdFlags::empty())?;
    retry_while_text_busy(|| Ok(Spawned { pid: Pid::from_child(&command.spawn()?), sidecars: Sidecars::default() }))
}

/// Retries on `ETXTBSY`. A child that another thread is starting shares our descriptors until it runs its program, and
/// one of them may be open for writing on a program that we have just localised.
pub fn retry_while_text_busy(mut start: impl FnMut() -> io::Result<Spawned>) -> io::Result<Spawned> {
    for _ in 0..100 {
        match start() {
            Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy => {}
            outcome => return outcome,
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    start()
}
