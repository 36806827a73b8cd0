//! The task's end of the protocol: a process that a worker started.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, FromRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::FdFlags;
use rustix::process::Signal;

use super::orphans::{self, Reaper};
use super::run::run_in_process;
use crate::error::Result;
use crate::job_registry::JobRegistry;
use crate::protocol::{
    Assignment, Channel, ChannelError, Fault, Outcome, SharedProgress, TASK_FLAG, TaskRequest, WorkerReply,
};
use crate::task::{Task, WorkerConnection, lock};

const REPORT_EVERY: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// The socket, as one run uses it. A thread that outlives its run gets no more answers.
struct WorkerSocket {
    channel: Arc<Channel>,
    /// Held from a request to its reply. True once the run's last message has been sent.
    finished: Mutex<bool>,
}

impl WorkerConnection for WorkerSocket {
    fn ask(&self, request: TaskRequest) -> Option<(WorkerReply, Option<File>)> {
        let _turn = Some(lock(&self.finished)).filter(|finished| !**finished)?;
        let answer = self.channel.send(&request, None).and_then(|()| self.channel.receive());
        answer.ok().map(|(reply, descriptor)| (reply, descriptor.map(File::from)))
    }
}

/// The run that is under way, if there is one.
type CurrentRun = Mutex<Option<(Arc<WorkerSocket>, Task)>>;

/// If a worker started this process as a task, carries the task out and exits, or goes on to the job's next task if
/// the job allows that. Otherwise it returns at once.
pub fn serve_if_task(program: &JobRegistry) {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_some_and(|flag| flag == TASK_FLAG) {
        let served = serve(program, &arguments.next().unwrap_or_default(), false);
        std::process::exit(served.inspect_err(|error| eprintln!("cannot run as a task: {error}")).map_or(1, |()| 0));
    }
}

/// Serves one task of a job after another, on this thread, and returns when one fails or the worker hangs up.
/// `descriptor` is the argument after [`TASK_FLAG`]. Call it once.
///
/// The processes that a task starts live on for the later ones, and so do `$HOME` and `$TMPDIR`. The worker may kill
/// this process whenever it has no task.
pub fn serve_tasks(program: &JobRegistry, descriptor: &OsStr) -> Result {
    serve(program, descriptor, true)
}

/// Does what the worker at the other end of the descriptor asks.
fn serve(program: &JobRegistry, descriptor: &OsStr, takes_more: bool) -> Result {
    let (channel, folder) = (Arc::new(Channel::new(inherit(descriptor)?.into())), std::env::current_dir()?);
    orphans::adopt();
    channel.greet()?;
    let current = Arc::new(CurrentRun::default());
    let (watched, reported) = (channel.clone(), current.clone());
    let watcher = std::thread::Builder::new().spawn(move || watch(&watched, &reported));
    let mut assignment = channel.receive()?;
    loop {
        let worker = Arc::new(WorkerSocket { channel: channel.clone(), finished: Mutex::new(false) });
        let mut goes_on = takes_more && matches!(assignment.0, Assignment::Run(_));
        let result = match (assignment, &watcher) {
            ((Assignment::Describe(setup), _), _) => program.describe_fully(&setup).map(|product| Outcome {
                product,
                counters: Default::default(),
                skipped: Vec::new(),
            }),
            (_, Err(cause)) => Err(Fault::Machine(format!("cannot start a thread: {cause}"))),
            ((Assignment::Run(spec), shared_progress), Ok(_)) => {
                let shared_progress = SharedProgress::open(shared_progress.ok_or("the worker sent no shared page")?)?;
                let task = Task::new(*spec, shared_progress, worker.clone(), folder.clone());
                *lock(&current) = Some((worker.clone(), task.clone()));
                run_in_process(program, &task, &mut goes_on)
            }
        };
        match result {
            Ok(outcome) if goes_on => {
                // What is printed later goes to another attempt's log.
                let _nowhere_to_say_so = std::io::stdout().flush();
                finish(&worker, &TaskRequest::FinishAndWait(outcome))?;
            }
            result => {
                orphans::kill();
                return finish(&worker, &TaskRequest::Finish(result));
            }
        }
        lock(&current).take();
        assignment = match channel.receive() {
            Err(ChannelError::Closed) => break,
            received => received?,
        };
        // The run before may have left it.
        std::env::set_current_dir(&folder)?;
    }
    orphans::kill();
    Ok(())
}

fn finish(worker: &WorkerSocket, last_message: &TaskRequest) -> Result {
    let mut finished = lock(&worker.finished);
    *finished = true;
    Ok(worker.channel.send(last_message, None).inspect_err(|_| end_process_group())?)
}

fn inherit(descriptor: &OsStr) -> Result<OwnedFd> {
    let number = descriptor.to_str().and_then(|text| text.parse::<RawFd>().ok()).filter(|&number| number >= 0);
    let number = number.ok_or("the task flag needs the number of a descriptor")?;
    // SAFETY: the worker opened this descriptor for us alone, and `serve` runs once.
    // If a person passed a number that is not open, the next call fails and the descriptor is never closed.
    let socket = std::mem::ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(number) });
    // A child that inherited the socket would hide this process's death from the worker.
    rustix::io::fcntl_setfd(&*socket, FdFlags::CLOEXEC)?;
    Ok(std::mem::ManuallyDrop::into_inner(socket))
}

/// Reports progress until the worker hangs up, and then ends a run that is under way, with whatever it started.
fn watch(channel: &Channel, current: &CurrentRun) {
    let (mut reported, mut reaper) = (None, Reaper::default());
    loop {
        let mut socket = [PollFd::from_borrowed_fd(channel.as_fd(), PollFlags::RDHUP)];
        let has_hung_up = rustix::event::poll(&mut socket, Some(&REPORT_EVERY)).is_ok_and(|ready| ready > 0);
        let Some((worker, task)) = lock(current).clone() else {
            if has_hung_up {
                // An assignment may still wait in the socket, so this goes on looking.
                std::thread::sleep(std::time::Duration::from_millis(100));
            }
            continue;
        };
        if has_hung_up {
            if !*lock(&worker.finished) {
                end_process_group();
            }
            return;
        }
        reaper.sweep();
        let state = (task.spec().number, task.counter_totals(), task.status());
        if reported.as_ref() != Some(&state)
            && let Ok(finished) = worker.finished.try_lock()
            && !*finished
        {
            let (_, counters, status) = reported.insert(state).clone();
            task.progress();
            // If the worker has gone, the next poll says so.
            let _ = channel.send(&TaskRequest::Progress { counters, status }, None);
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
