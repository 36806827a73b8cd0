//! Moves bytes to and from a running script. One thread serves all three pipes and never blocks on any one of them,
//! so no order of reads and writes by the script can deadlock it.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, ExitStatus};
use std::time::{Duration, Instant};

use chunkmill_task::error::Result;
use chunkmill_task::limits::MAX_RECORD_BYTES;
use chunkmill_task::process_tree;
use chunkmill_task::protocol::Fault;
use chunkmill_task::raw;
use chunkmill_task::task::Task;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{ioctl_fionbio, ioctl_fionread, retry_on_intr};
use rustix::pipe::{fcntl_getpipe_size, fcntl_setpipe_size};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::launch::ScriptCommand;
use super::reporter::{Report, Reporter};
use crate::lines::LineBuffer;

/// Linux gives one user 64 MiB of pipes, which at this size is enough for about 60 tasks.
const PIPE_BYTES: usize = 512 << 10;
/// Short lines are gathered into writes of this size.
const BATCH_BYTES: usize = 128 << 10;
const STDERR_READ_BYTES: usize = 64 << 10;
/// The longest wait between two checks on a silent script.
const TICK: Duration = Duration::from_millis(100);
/// How long a script's leftover background processes may sit idle with its output open, before the task fails.
const MAX_IDLE: Duration = Duration::from_secs(10);

/// A running script. Dropping it kills the script.
pub struct Pipes<'a> {
    child: Child,
    launch: &'a ScriptCommand,
    task: &'a Task,
    take: &'a mut dyn FnMut(&[u8]) -> Result,
    stdin: Option<ChildStdin>,
    stdout: Option<ChildStdout>,
    stderr: Option<ChildStderr>,
    capacity: usize,
    batch: Vec<u8>,
    printed: LineBuffer,
    reporter: Reporter,
    stderr_buffer: Vec<u8>,
    /// A read end of the script's input pipe, kept only to measure the unread bytes once the write end is closed.
    gauge: Option<File>,
    unread_bytes: u64,
    /// Becomes readable when the script exits. It is opened once the script's output has ended.
    pidfd: Option<OwnedFd>,
    exited: bool,
    last_active: Instant,
}

impl<'a> Pipes<'a> {
    pub(super) fn new(
        mut child: Child,
        launch: &'a ScriptCommand,
        task: &'a Task,
        take: &'a mut dyn FnMut(&[u8]) -> Result,
    ) -> Result<Self> {
        let mut pipes = Self {
            stdin: child.stdin.take(),
            stdout: child.stdout.take(),
            stderr: child.stderr.take(),
            child,
            launch,
            task,
            take,
            capacity: PIPE_BYTES,
            batch: Vec::new(),
            printed: LineBuffer::new(),
            reporter: Reporter::new(launch.reporter_prefix.as_deref()),
            stderr_buffer: Vec::with_capacity(STDERR_READ_BYTES),
            gauge: None,
            unread_bytes: 0,
            pidfd: None,
            exited: false,
            last_active: Instant::now(),
        };
        let data = [pipes.stdin.as_ref().map(AsFd::as_fd), pipes.stdout.as_ref().map(AsFd::as_fd)];
        for pipe in data.into_iter().flatten() {
            let size = fcntl_setpipe_size(pipe, PIPE_BYTES).or_else(|_| fcntl_getpipe_size(pipe)).map_err(broken)?;
            pipes.capacity = pipes.capacity.min(size);
        }
        for pipe in data.into_iter().flatten().chain(pipes.stderr.as_ref().map(AsFd::as_fd)) {
            ioctl_fionbio(pipe, true).map_err(broken)?;
        }
        Ok(pipes)
    }

    /// False once the script has stopped reading. What it is fed after that is dropped.
    #[inline]
    pub fn is_listening(&self) -> bool {
        self.stdin.is_some()
    }

    /// Feeds whole lines. A large batch is not copied.
    pub fn feed(&mut self, lines: &[u8]) -> Result {
        if lines.len() < BATCH_BYTES / 4 {
            return self.feed_with(|batch| batch.extend_from_slice(lines));
        }
        self.flush()?;
        self.write(lines)
    }

    /// Feeds what `append` adds to a buffer.
    #[inline]
    pub fn feed_with(&mut self, append: impl FnOnce(&mut Vec<u8>)) -> Result {
        append(&mut self.batch);
        if self.batch.len() >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result {
        let batch = std::mem::take(&mut self.batch);
        self.write(&batch)?;
        self.batch = batch;
        self.batch.clear();
        Ok(())
    }

    fn write(&mut self, mut bytes: &[u8]) -> Result {
        while !bytes.is_empty()
            && let Some(stdin) = &mut self.stdin
        {
            let written = match stdin.write(bytes) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                    self.stdin = None;
                    0
                }
                other => unless_blocked(other)?.unwrap_or(0),
            };
            bytes = &bytes[written..];
            let moved = written + self.drain()?;
            if moved > 0 {
                self.note_activity();
            }
            if bytes.is_empty() || !self.is_listening() || moved >= self.capacity / 8 {
                continue;
            }
            if moved > 0 {
                // The script takes a few KiB at a time, and waking for each costs more than moving them. The pipe is
                // full, so a script that reads under 1 GB/s has work for this long.
                std::thread::sleep(Duration::from_nanos(self.capacity as u64));
            } else if self.final_status()?.is_some() {
                self.stdin = None;
            } else {
                self.wait(TICK)?;
            }
        }
        Ok(())
    }

    /// Ends the script's input and takes the rest of its output. Returns its status and the end of its standard error.
    pub(super) fn finish(&mut self) -> Result<(ExitStatus, String)> {
        self.flush()?;
        self.gauge = self.stdin.take().and_then(|pipe| File::open(format!("/proc/self/fd/{}", pipe.as_raw_fd())).ok());
        let mut exit_wait = Duration::from_micros(50);
        let status = loop {
            if self.drain()? > 0 {
                self.note_activity();
            } else if let Some(status) = self.final_status()? {
                break status;
            } else if self.stdout.is_some() {
                self.wait(TICK)?;
            } else if let Some(status) = self.child.try_wait().map_err(broken)? {
                break status;
            } else if self.can_poll_for_exit() {
                self.wait(TICK)?;
            } else {
                // As a rule, the exit follows the end of the output at once.
                self.wait(exit_wait)?;
                exit_wait = TICK.min(exit_wait * 2);
            }
        };
        self.drain()?;
        if self.launch.accepts(status) {
            self.printed.finish().map_or(Ok(()), &mut self.take)?;
        }
        let stderr_tail = self.reporter.finish(|report| deliver(self.task, report));
        Ok((status, stderr_tail))
    }

    /// Old kernels have no pidfds, and some confined tasks may open none.
    fn can_poll_for_exit(&mut self) -> bool {
        if self.pidfd.is_none() {
            self.pidfd = pidfd_open(Pid::from_child(&self.child), PidfdFlags::empty()).ok();
        }
        self.pidfd.is_some()
    }

    /// Reads once from each of the script's outputs, and returns how many bytes came.
    fn drain(&mut self) -> Result<usize> {
        let mut moved = 0;
        if let Some(stdout) = &mut self.stdout {
            match unless_blocked(self.printed.read_from(stdout))? {
                None => {}
                Some((0, _)) => self.stdout = None,
                Some((count, lines)) => {
                    moved += count;
                    (self.take)(lines)?;
                }
            }
            if self.printed.unfinished_bytes() > MAX_RECORD_BYTES {
                let limit = MAX_RECORD_BYTES >> 20;
                return Err(format!("{} printed over {limit} MiB without ending the line", self.launch).into());
            }
        }
        if let Some(stderr) = &mut self.stderr {
            self.stderr_buffer.clear();
            let read = rustix::io::read(stderr, rustix::buffer::spare_capacity(&mut self.stderr_buffer));
            match unless_blocked(read.map_err(io::Error::from))? {
                None => {}
                Some(0) => self.stderr = None,
                Some(count) => {
                    moved += count;
                    self.reporter.accept(&self.stderr_buffer, |report| deliver(self.task, report));
                }
            }
        }
        Ok(moved)
    }

    /// Sleeps until a pipe is ready. A script that reads its input very slowly makes no pipe ready, but
    /// still counts as alive.
    fn wait(&mut self, timeout: Duration) -> Result {
        let mut pipes = Vec::with_capacity(3);
        pipes.extend(self.stdin.iter().map(|pipe| PollFd::new(pipe, PollFlags::OUT)));
        pipes.extend(self.stdout.iter().map(|pipe| PollFd::new(pipe, PollFlags::IN)));
        pipes.extend(self.stderr.iter().map(|pipe| PollFd::new(pipe, PollFlags::IN)));
        pipes.extend(self.pidfd.iter().map(|process| PollFd::new(process, PollFlags::IN)));
        let timeout = Timespec::try_from(timeout)?;
        if retry_on_intr(|| poll(&mut pipes, Some(&timeout))).map_err(broken)? > 0 {
            return Ok(());
        }
        let input = self.stdin.as_ref().map(AsFd::as_fd).or(self.gauge.as_ref().map(AsFd::as_fd));
        let unread_bytes = input.map_or(Ok(0), ioctl_fionread).map_err(broken)?;
        if std::mem::replace(&mut self.unread_bytes, unread_bytes) != unread_bytes {
            self.note_activity();
        }
        Ok(())
    }

    fn note_activity(&mut self) {
        self.task.progress();
        self.last_active = Instant::now();
    }

    /// The script's exit status, once it has failed, or has exited and left no process that can still print.
    fn final_status(&mut self) -> Result<Option<ExitStatus>> {
        let Some(status) = self.child.try_wait().map_err(broken)? else { return Ok(None) };
        if !self.launch.accepts(status) || self.stdout.is_none() {
            return Ok(Some(status));
        }
        // The pipes may have filled since they were last seen empty, however long ago that was.
        let has_just_exited = !std::mem::replace(&mut self.exited, true);
        if has_just_exited || (self.last_active.elapsed() >= TICK && others_are_working()) {
            self.last_active = Instant::now();
        }
        if self.last_active.elapsed() < MAX_IDLE {
            return Ok(None);
        }
        Err(Fault::Usage(format!(
            "{} has exited, but a background process still holds its output open and has been idle for {} s; \
             end the command with `wait` if more is to come, or start that process with `>/dev/null`",
            self.launch,
            MAX_IDLE.as_secs()
        ))
        .into())
    }
}

impl Drop for Pipes<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Whether any process that the task started is busy, such as a `sort` in the background.
fn others_are_working() -> bool {
    process_tree::processes(rustix::process::getpid()).iter().skip(1).any(|process| process.is_working)
}

fn deliver(task: &Task, report: Report) {
    match report {
        Report::Counter { group, name, amount } => task.count(group, name, amount),
        Report::Overflow { group, name } => raw::mark_overflowed(&task.counter(group, name)),
        Report::Status(text) => task.set_status(text),
        Report::Text(bytes) => log(bytes),
    }
}

/// A log that cannot be written is no reason to fail the task.
pub fn log(bytes: &[u8]) {
    let _ = io::stderr().write_all(bytes);
}

fn unless_blocked<T>(result: io::Result<T>) -> Result<Option<T>, Fault> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(None),
        other => other.map(Some).map_err(broken),
    }
}

fn broken(error: impl Into<io::Error>) -> Fault {
    Fault::Machine(format!("cannot use a script's pipes: {}", error.into()))
}
