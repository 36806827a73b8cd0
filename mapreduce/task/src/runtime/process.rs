//! The task's end of the protocol: a process that a worker started.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::{AsFd, FromRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::FdFlags;
use rustix::process::Signal;

use super::orphans::{self, Reaper};
use super::run::run;
use crate::error::Result;
use crate::job_registry::JobRegistry;
use crate::protocol::{Assignment, Channel, Fault, Outcome, SharedProgress, TASK_FLAG, TaskRequest, WorkerReply};
use crate::task::{Task, WorkerConnection, lock};

const REPORT_EVERY: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

struct WorkerSocket {
    channel: Channel,
    /// Held from a request to its reply. True once the last message has been sent.
    finished: Mutex<bool>,
}

impl WorkerConnection for WorkerSocket {
    fn ask(&self, request: TaskRequest) -> Option<(WorkerReply, Option<File>)> {
        let _turn = lock(&self.finished);
        let answer = self.channel.send(&request, None).and_then(|()| self.channel.receive());
        answer.ok().map(|(reply, descriptor)| (reply, descriptor.map(File::from)))
    }
}

/// If a worker started this process as a task, carries the task out and exits. Otherwise it returns at once.
pub fn serve_if_task(program: &JobRegistry) {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_some_and(|flag| flag == TASK_FLAG) {
        let served = serve(program, &arguments.next().unwrap_or_default());
        std::process::exit(served.inspect_err(|error| eprintln!("cannot run as a task: {error}")).map_or(1, |()| 0));
    }
}

/// Does what the worker at the other end of the descriptor asks.
fn serve(program: &JobRegistry, descriptor: &OsStr) -> Result {
    let worker =
        Arc::new(WorkerSocket { channel: Channel::new(inherit(descriptor)?.into()), finished: Mutex::new(false) });
    orphans::adopt();
    worker.channel.greet()?;
    let result = match worker.channel.receive()? {
        (Assignment::Describe(setup), _) => program.describe_fully(&setup).map(|product| Outcome {
            product,
            counters: Default::default(),
            skipped: Vec::new(),
        }),
        (Assignment::Run(spec), shared_progress) => {
            let shared_progress = SharedProgress::open(shared_progress.ok_or("the worker sent no shared page")?)?;
            let task = Task::new(*spec, shared_progress, worker.clone(), std::env::current_dir()?);
            let (watched, reported) = (worker.clone(), task.clone());
            match std::thread::Builder::new().spawn(move || watch(&watched, &reported)) {
                Ok(_) => run(program, &task),
                Err(cause) => Err(Fault::Machine(format!("cannot start a thread: {cause}"))),
            }
        }
    };
    orphans::kill();
    let mut finished = lock(&worker.finished);
    *finished = true;
    worker.channel.send(&TaskRequest::Finish(result), None).inspect_err(|_| end_process_group())?;
    Ok(())
}

fn inherit(descriptor: &OsStr) -> Result<OwnedFd> {
    let number = descriptor.to_str().and_then(|text| text.parse::<RawFd>().ok()).filter(|&number| number >= 0);
    let number = number.ok_or("the task flag needs the number of a descriptor")?;
    // SAFETY: the worker opened this descriptor for us alone, and `serve` runs once, before the process exits.
    // If a person passed a number that is not open, the next call fails and the descriptor is never closed.
    let socket = std::mem::ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(number) });
    // A child that inherited the socket would hide this process's death from the worker.
    rustix::io::fcntl_setfd(&*socket, FdFlags::CLOEXEC)?;
    Ok(std::mem::ManuallyDrop::into_inner(socket))
}

/// Reports progress until the worker hangs up, and then ends the task and whatever it started.
fn watch(worker: &WorkerSocket, task: &Task) {
    let (mut reported, mut reaper) = (None, Reaper::default());
    loop {
        let mut socket = [PollFd::from_borrowed_fd(worker.channel.as_fd(), PollFlags::RDHUP)];
        if rustix::event::poll(&mut socket, Some(&REPORT_EVERY)).is_ok_and(|ready| ready > 0) {
            if !*lock(&worker.finished) {
                end_process_group();
            }
            return;
        }
        reaper.sweep();
        let state = (task.counter_totals(), task.status());
        if reported.as_ref() != Some(&state)
            && let Ok(finished) = worker.finished.try_lock()
            && !*finished
        {
            let (counters, status) = reported.insert(state).clone();
            task.progress();
            // If the worker has gone, the next poll says so.
            let _ = worker.channel.send(&TaskRequest::Progress { counters, status }, None);
        }
    }
}

/// Only a process that leads its group was started by a worker; any other must not end its caller's.
fn end_process_group() {
    orphans::kill();
    if rustix::process::getpgrp() == rustix::process::getpid() {
        let _ = rustix::process::kill_current_process_group(Signal::KILL);
    }
    std::process::exit(1);
}
