//! Serves a task process for one run, up to its last message: answers its requests for input and output, and
//! enforces its timeout and memory limit.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use chunkmill_common::task::OwnedTask;
use chunkmill_mapreduce_protocol::failure::{Failure, FailureCause};
use chunkmill_mapreduce_protocol::limits::MAX_TASK_FILES;
use chunkmill_mapreduce_protocol::link::InputPiece;
use chunkmill_mapreduce_state::hold::is_output_name;
use chunkmill_task::protocol::{
    Assignment, ChannelError, Counters, MAX_OPEN_OUTPUTS, Outcome, SharedProgress, TaskRequest, TaskSpec, WorkerReply,
};
use futures_util::TryStreamExt;
use tokio::io::AsyncWriteExt;
use tokio::runtime::Handle;

use super::run_result::{RunError, RunResult};
use super::setup;
use crate::context::AttemptContext;
use crate::process::{self, Console, ProcessEvent, TaskProcess, memory};
use crate::shuffle::ShuffledInput;
use crate::state::JobProcess;
use crate::storage::{InputBytes, OutputSink, ReadMode, ReadRequest, wide_pipe};

/// How often a silent task is checked, and so how soon a command to kill it takes effect.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const GREETING_TIMEOUT: Duration = Duration::from_secs(60);
const MEMORY_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Too many counters fail the job, since no other attempt would do better.
fn check_counters(counters: &Counters) -> Result<(), RunError> {
    chunkmill_mapreduce_protocol::limits::check_counters(counters)
        .map_err(|message| Failure::new(FailureCause::Job, message).into())
}

pub struct TaskServer<'a> {
    attempt: &'a AttemptContext,
    reduce_input: Option<&'a ShuffledInput>,
    runtime: Handle,
    sinks: HashMap<u32, OutputSink>,
    files: Vec<String>,
    used_number: bool,
    /// The process has offered to take another run.
    is_waiting: bool,
    /// How many files the run leaves out.
    skipped_files: usize,
    /// The tasks that copy streamed input into the process's pipes.
    pumps: Vec<OwnedTask<()>>,
    /// Why a request was refused or a stream cut.
    first_failure: Arc<OnceLock<Failure>>,
}

impl<'a> TaskServer<'a> {
    pub fn new(attempt: &'a AttemptContext, reduce_input: Option<&'a ShuffledInput>) -> Self {
        let (sinks, files, pumps) = (HashMap::new(), Vec::new(), Vec::new());
        Self {
            attempt,
            reduce_input,
            runtime: Handle::current(),
            sinks,
            files,
            used_number: false,
            is_waiting: false,
            skipped_files: 0,
            pumps,
            first_failure: Arc::default(),
        }
    }

    /// Blocks until the process has gone, or waits for another run. Also returns whether it waits.
    pub fn run(mut self, served: &mut JobProcess, task: TaskSpec) -> Result<(RunResult, bool), Failure> {
        let JobProcess { process, watch, has_greeted, last_memory_check, .. } = served;
        let shared_progress =
            SharedProgress::create().map_err(|error| Failure::io("cannot share memory with the task", &error))?;
        // The job's error is that of the last attempt, and earlier ones have shown that it is likely to fail.
        if self.attempt.is_last() && self.attempt.control.number > 0 {
            shared_progress.ask_for_element();
        }
        self.skipped_files = task.selection.skip_file_splits.len();
        let oom_kills = memory::oom_kills();
        process.share(self.attempt.control.tree.clone());
        let console = setup::console(self.attempt);
        let is_debugged = matches!(console, Console::Under(_));
        let greeting =
            if std::mem::replace(has_greeted, true) { Ok(()) } else { self.await_greeting(process, is_debugged) };
        let outcome = greeting.and_then(|()| {
            let _closed_shows_next =
                process.channel.send(&Assignment::Run(Box::new(task)), Some(shared_progress.as_fd()));
            self.serve(process, &shared_progress, last_memory_check, is_debugged)
        });
        // The position is read before the kill, which makes a script's feeder move on.
        let position = shared_progress.position();
        let is_waiting = self.is_waiting && outcome.is_ok() && matches!(console, Console::Captured);
        if self.is_waiting && !is_waiting {
            process.channel.hang_up();
        }
        let peak_bytes = match outcome {
            _ if is_waiting => 0,
            Ok(_) | Err(RunError::Fault(_)) => process.finish().peak_bytes,
            Err(_) => process.kill().peak_bytes,
        };
        // Even a run that says it has succeeded may have lost a process to the limit, and that one's output.
        let outcome = match (outcome, watch.end_run()) {
            (outcome @ Err(RunError::Killed), _) | (outcome, None) => outcome,
            (_, Some(overrun)) => Err(RunError::OverSharedLimit(overrun)),
        };
        let outcome = outcome.map_err(|error| {
            let first_failure =
                self.first_failure.get().or_else(|| self.sinks.values().find_map(|sink| sink.first_failure.get()));
            match (error, first_failure) {
                (error @ (RunError::Killed | RunError::OverSharedLimit(_)), _) => error,
                (_, Some(first_failure)) => RunError::Worker(first_failure.clone()),
                (error, None) if error.was_sigkill() && memory::oom_kills() > oom_kills => {
                    RunError::OomKilled { peak_bytes }
                }
                (error, None) => error,
            }
        });
        Ok((RunResult { outcome, position, files: self.files, used_number: self.used_number }, is_waiting))
    }

    fn listen(&self, process: &mut TaskProcess) -> Result<ProcessEvent, RunError> {
        if self.attempt.control.is_killed() {
            return Err(RunError::Killed);
        }
        Ok(process.listen(POLL_INTERVAL).map_err(|error| Failure::io("cannot watch the task", &error))?)
    }

    fn await_greeting(&self, process: &mut TaskProcess, is_debugged: bool) -> Result<(), RunError> {
        let started = Instant::now();
        let greeting = loop {
            match self.listen(process)? {
                ProcessEvent::Readable => break process.channel.expect_greeting(),
                ProcessEvent::Idle if is_debugged || started.elapsed() < GREETING_TIMEOUT => {}
                ProcessEvent::Idle | ProcessEvent::Exited => break Err(ChannelError::Closed),
            }
        };
        greeting.map_err(|error| {
            let why = match error {
                // It greeted the client that submitted it, so what differs is this machine.
                ChannelError::Closed => {
                    format!("it did not start here ({}); is it built for this platform?", process.finish().status)
                }
                _ => process::explain_greeting(&error),
            };
            Failure::machine(format!("cannot run the job's program: {why}")).into()
        })
    }

    fn serve(
        &mut self,
        process: &mut TaskProcess,
        shared_progress: &SharedProgress,
        last_memory_check: &mut Instant,
        is_debugged: bool,
    ) -> Result<Outcome, RunError> {
        let options = &self.attempt.description.spec.options;
        let timeout = options.effective_task_timeout().filter(|_| !is_debugged);
        let (mut activity, mut last_activity) = (shared_progress.signs_of_life(), Instant::now());
        loop {
            match self.listen(process)? {
                ProcessEvent::Readable => match process.channel.receive() {
                    Ok((TaskRequest::Finish(outcome), _)) => {
                        let outcome = outcome.map_err(RunError::Fault)?;
                        return check_counters(&outcome.counters).map(|()| outcome);
                    }
                    Ok((TaskRequest::FinishAndWait(outcome), _)) => {
                        self.is_waiting = true;
                        return check_counters(&outcome.counters).map(|()| outcome);
                    }
                    Ok((TaskRequest::Progress { counters, status }, _)) => {
                        check_counters(&counters)?;
                        self.attempt.control.report(counters, status);
                    }
                    Ok((request, _)) => {
                        let (reply, descriptor) = self.answer(request)?;
                        let _closed_shows_next = process.channel.send(&reply, descriptor.as_ref().map(AsFd::as_fd));
                        last_activity = Instant::now();
                    }
                    Err(ChannelError::Closed) => return Err(RunError::Crashed(process.finish())),
                    Err(error) => return Err(Failure::misbehaved(error).into()),
                },
                ProcessEvent::Exited => return Err(RunError::Crashed(process.finish())),
                ProcessEvent::Idle => {}
            }
            if std::mem::replace(&mut activity, shared_progress.signs_of_life()) != activity
                || self.attempt.control.is_paused()
            {
                last_activity = Instant::now();
            }
            if let Some(timeout) = timeout.filter(|&timeout| last_activity.elapsed() > timeout) {
                return Err(RunError::TimedOut(timeout));
            }
            if let Some(limit) =
                options.memory_limit_bytes.filter(|_| last_memory_check.elapsed() > MEMORY_CHECK_INTERVAL)
            {
                *last_memory_check = Instant::now();
                let bytes = memory::tree_resident_bytes(process.pid());
                if bytes > limit {
                    return Err(RunError::OverMemoryLimit { limit_bytes: limit, peak_bytes: bytes });
                }
            }
        }
    }

    fn answer(&mut self, request: TaskRequest) -> Result<(WorkerReply, Option<OwnedFd>), RunError> {
        let (runtime, control) = (self.runtime.clone(), &self.attempt.control);
        let answer = async {
            match request {
                TaskRequest::Read { file_split, offset, length, suspect } => {
                    self.read(
                        file_split,
                        ReadRequest {
                            offset,
                            length,
                            mode: if suspect { ReadMode::Suspect } else { ReadMode::Direct },
                        },
                    )
                    .await
                }
                TaskRequest::ReadFiles { file_splits } => {
                    let inputs = self.attempt.inputs().get(file_splits.start as usize..file_splits.end as usize);
                    let inputs = inputs.ok_or_else(|| Failure::misbehaved("it read outside its input"))?;
                    self.reply_with(self.attempt.worker.storage.read_files(&self.attempt.description, inputs).await?)
                }
                TaskRequest::Segment { map } => {
                    let reduce_input =
                        self.reduce_input.ok_or_else(|| Failure::misbehaved("a map asked for a segment"))?;
                    reduce_input.open(self.attempt, map).map(|(reply, file)| (reply, Some(file.into())))
                }
                TaskRequest::CsvOptions => {
                    let json = serde_json::to_string(&self.attempt.description.spec.options.csv);
                    Ok((WorkerReply::Json(json.expect("options are made of plain fields")), None))
                }
                TaskRequest::EachFileWork => {
                    let work = setup::each_file_work(self.attempt, self.skipped_files)
                        .ok_or_else(|| Failure::new(FailureCause::Job, "this job is run with --each-file"))?;
                    Ok((WorkerReply::Json(serde_json::to_string(&work).expect("names are plain text")), None))
                }
                TaskRequest::TableOptions => {
                    let json = serde_json::to_string(&self.attempt.description.spec.options.table);
                    Ok((WorkerReply::Json(json.expect("options are made of plain fields")), None))
                }
                TaskRequest::Create { name } => self.create(name).await,
                TaskRequest::Close { sink, length } => {
                    let sink = self
                        .sinks
                        .remove(&sink)
                        .ok_or_else(|| Failure::misbehaved("it closed a file that is not open"))?;
                    (sink.close)(length).await.map(|()| (WorkerReply::Stored, None))
                }
                TaskRequest::NumberUsed => {
                    self.used_number = true;
                    Ok((WorkerReply::Noted, None))
                }
                TaskRequest::Progress { .. } | TaskRequest::Finish(_) | TaskRequest::FinishAndWait(_) => {
                    unreachable!("these have no reply")
                }
            }
        };
        Ok(runtime.block_on(control.unless_killed(answer)).ok_or(RunError::Killed)??)
    }

    async fn read(&mut self, file_split: u32, request: ReadRequest) -> Result<(WorkerReply, Option<OwnedFd>), Failure> {
        let inside = |input: &&InputPiece| {
            request.length > 0 && request.offset.saturating_add(request.length) <= input.piece.file_bytes
        };
        let input = self
            .attempt
            .inputs()
            .get(file_split as usize)
            .filter(inside)
            .ok_or_else(|| Failure::misbehaved("it read outside its input"))?;
        self.reply_with(self.attempt.worker.storage.read(&self.attempt.description, input, request).await?)
    }

    fn reply_with(&mut self, input_bytes: InputBytes) -> Result<(WorkerReply, Option<OwnedFd>), Failure> {
        let (length, mut bytes) = match input_bytes {
            InputBytes::Range(file, reply) => return Ok((reply, Some(file.into()))),
            InputBytes::Stream { length, bytes } => (length, bytes),
        };
        let (reader, writer) = wide_pipe()?;
        let mut writer = tokio::net::unix::pipe::Sender::from_owned_fd(writer)
            .map_err(|error| Failure::new(FailureCause::of_io(&error), error.to_string()))?;
        let first_failure = self.first_failure.clone();
        self.pumps.retain(|pump| !pump.is_finished());
        self.pumps.push(OwnedTask::spawn(async move {
            loop {
                match bytes.try_next().await {
                    Ok(Some(block)) if writer.write_all(&block).await.is_ok() => {}
                    Ok(_) => return,
                    Err(failure) => return drop(first_failure.set(failure)),
                }
            }
        }));
        Ok((WorkerReply::Stream { length }, Some(reader)))
    }

    async fn create(&mut self, name: String) -> Result<(WorkerReply, Option<OwnedFd>), Failure> {
        if !is_output_name(&name) || self.sinks.len() >= MAX_OPEN_OUTPUTS {
            return Err(Failure::misbehaved(format_args!("it may not create {name:?}")));
        }
        if self.files.len() >= MAX_TASK_FILES {
            let message = format!(
                "it writes more than {MAX_TASK_FILES} files, which is the limit; use more reducers or fewer keys"
            );
            return Err(Failure::new(FailureCause::Job, message));
        }
        let number = self.files.len() as u32;
        self.files.push(name.clone());
        let (descriptor, sink) =
            self.attempt.worker.storage.create(&self.attempt.description, self.attempt.id, &name).await?;
        self.sinks.insert(number, sink);
        Ok((WorkerReply::Sink { sink: number }, Some(descriptor)))
    }
}
