//! Keeps the task processes that offer it between the runs of their job, and ends those that are not worth keeping.

use std::collections::HashMap;
use std::ffi::OsString;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use chunkmill_mapreduce_protocol::link::AttemptPhase;

use crate::context::{AttemptContext, WorkerContext};
use crate::process::memory;
use crate::state::JobProcess;

const WATCH_INTERVAL: Duration = Duration::from_millis(100);

/// An idle process of the attempt's job that was started with these variables.
pub fn take(attempt: &AttemptContext, env: &[(OsString, OsString)]) -> Option<JobProcess> {
    loop {
        let mut found = attempt.worker.state().idle.take(attempt.id.job, |process| process.env == env)?;
        if found.watch.begin_run() && found.process.is_waiting() {
            return Some(found);
        }
    }
}

/// Keeps a process for a later run, unless its attempt has been killed, as all are when their job is closed.
pub fn keep(attempt: &AttemptContext, mut process: JobProcess) {
    process.process.detach();
    let worker = &attempt.worker;
    let mut state = worker.state();
    if !state.watches_idle {
        let (thread, watched) = (std::thread::Builder::new().name("idle-tasks".to_owned()), Arc::downgrade(worker));
        state.watches_idle = thread.spawn(move || watch(&watched)).is_ok();
    }
    let ended = match state.watches_idle && !attempt.control.is_killed() {
        true => state.idle.add(Instant::now(), attempt.id.job, process, worker.config.slots as usize),
        false => vec![process],
    };
    drop((state, ended));
}

/// The GPUs of each idle process, and whether that is of the attempt's job.
pub fn gpus(attempt: &AttemptContext) -> Vec<(bool, Vec<usize>)> {
    let state = attempt.worker.state();
    state.idle.with_jobs().map(|(job, idle)| (job == attempt.id.job, idle.gpus.indexes.clone())).collect()
}

/// Ends the idle processes that have any of the attempt's GPUs. It is called before a process is started.
pub fn free_gpus(attempt: &AttemptContext) {
    let mut state = attempt.worker.state();
    let ended = state.idle.remove_if(|idle| attempt.gpus.overlaps(&idle.gpus));
    drop((state, ended));
}

/// Ends the idle processes whose memory the running attempts may need. It is called before a process is started.
pub fn free_memory(worker: &WorkerContext) {
    let pids = Vec::from_iter(worker.state().idle.iter().map(|idle| idle.process.pid()));
    let held: HashMap<_, _> = pids.into_iter().map(|pid| (pid, memory::tree_resident_bytes(pid))).collect();
    let mut state = worker.state();
    let running = state.attempts.iter().filter(|(_, control)| *control.phase.borrow() == AttemptPhase::Running);
    let jobs = running.filter_map(|(id, _)| Some(&state.jobs.get(&id.job)?.description));
    let demands = jobs.map(|job| job.spec.options.demand(job.memory_bytes).memory_bytes);
    let spare_bytes = demands.fold(worker.config.memory_bytes, u64::saturating_sub);
    let ended = state.idle.shrink_to(spare_bytes, |idle| held.get(&idle.process.pid()).copied().unwrap_or(0));
    drop((state, ended));
}

/// Ends the processes that have waited too long, and all of them when disk space or memory is short, since no attempt
/// answers for what they hold. It returns when none is left.
fn watch(worker: &Weak<WorkerContext>) {
    loop {
        std::thread::sleep(WATCH_INTERVAL);
        let Some(worker) = worker.upgrade() else { return };
        let is_short = worker.reserve.is_short() || memory::is_short();
        let mut state = worker.state();
        let ended = if is_short { state.idle.remove_all() } else { state.idle.remove_expired(Instant::now()) };
        let goes_on = !state.idle.is_empty();
        state.watches_idle = goes_on;
        drop((state, ended));
        if !goes_on {
            return;
        }
    }
}
