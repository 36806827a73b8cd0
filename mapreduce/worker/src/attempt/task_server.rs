//! One run of a task process, from its greeting to its last word: serves its requests and watches over it.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use chunkmill_mapreduce_protocol::failure::{Failure, FailureCause};
use chunkmill_mapreduce_protocol::link::InputPiece;
use chunkmill_mapreduce_state::hold::is_output_name;
use chunkmill_task::protocol::{
    Assignment, ChannelError, Counters, Fault, MAX_OPEN_OUTPUTS, Outcome, Position, SharedProgress, TaskRequest,
    TaskSpec, WorkerReply,
};
use futures_util::TryStreamExt;
use tokio::io::AsyncWriteExt;
use tokio::runtime::Handle;

use super::Attempt;
use crate::process::{self, Console, Exit, OutputTail, ProcessEvent, TaskLaunch, TaskProcess, memory};
use crate::shuffle::Shuffled;
use crate::storage::{Access, InputBytes, OutputSink, ReadRequest, Scoped, wide_pipe};

/// How often a silent task is looked at, and so how soon an order to kill it takes effect.
const LOOK_EVERY: Duration = Duration::from_millis(20);
const GREETING_WAIT: Duration = Duration::from_secs(60);
const WEIGH_EVERY: Duration = Duration::from_millis(100);
/// Keeps a winner's entry within the size limit of the log.
const MOST_FILES: usize = 20_000;

/// How a run ended, if not well.
#[derive(Debug)]
pub enum Mishap {
    Killed,
    /// Not the task's doing.
    Worker(Failure),
    Fault(Fault),
    Died(Exit),
    Silent(Duration),
    /// With the limit if it was ours, and the peak.
    Memory(Option<u64>, u64),
}

impl From<Failure> for Mishap {
    fn from(failure: Failure) -> Self {
        Self::Worker(failure)
    }
}

/// No other attempt would do better.
fn check_counters(counters: &Counters) -> Result<(), Mishap> {
    chunkmill_mapreduce_protocol::limits::check_counters(counters)
        .map_err(|message| Failure::new(FailureCause::Job, message).into())
}

pub struct Run {
    pub outcome: Result<Outcome, Mishap>,
    pub position: Position,
    /// The output files that it began.
    pub files: Vec<String>,
    /// Whether the job's code asked for the task's number.
    pub used_number: bool,
}

pub struct Session<'a> {
    attempt: &'a Attempt,
    shuffled: Option<&'a Shuffled>,
    runtime: Handle,
    sinks: HashMap<u32, OutputSink>,
    files: Vec<String>,
    used_number: bool,
    pumps: Vec<Scoped<()>>,
    /// Why a request was refused or a stream cut.
    trouble: Arc<OnceLock<Failure>>,
}

impl<'a> Session<'a> {
    pub fn new(attempt: &'a Attempt, shuffled: Option<&'a Shuffled>) -> Self {
        let (sinks, files, pumps) = (HashMap::new(), Vec::new(), Vec::new());
        Self {
            attempt,
            shuffled,
            runtime: Handle::current(),
            sinks,
            files,
            used_number: false,
            pumps,
            trouble: Arc::default(),
        }
    }

    /// Blocks until the process has gone.
    pub fn run(mut self, launch: &TaskLaunch, task: TaskSpec, log: Arc<OutputTail>) -> Result<Run, Failure> {
        let shared_progress = SharedProgress::create()
            .map_err(|error| Failure::machine(format!("cannot share memory with the task: {error}")))?;
        let unusable = |why| Failure::machine(format!("cannot run the job's program: {why}"));
        let oom_kills = memory::oom_kills();
        let mut process = TaskProcess::spawn(launch, log).map_err(|error| match &launch.console {
            Console::Under(command) => Failure::machine(format!("cannot start {}: {error}", command.join(" "))),
            _ => unusable(process::explain_spawn(&error, &launch.program)),
        })?;
        process.share(self.attempt.control.family.clone());
        let patient = matches!(launch.console, Console::Under(_));
        let outcome = self.greet(&mut process, patient).and_then(|()| {
            let _closed_shows_next =
                process.channel.send(&Assignment::Run(Box::new(task)), Some(shared_progress.as_fd()));
            self.serve(&mut process, &shared_progress, patient)
        });
        // The position is read before the kill, which makes a script's feeder move on.
        let position = shared_progress.position();
        let exit = if matches!(outcome, Ok(_) | Err(Mishap::Fault(_))) { process.finish() } else { process.kill() };
        let outcome = outcome.map_err(|mishap| {
            let trouble = self.trouble.get().or_else(|| self.sinks.values().find_map(|sink| sink.trouble.get()));
            match (mishap, trouble) {
                (Mishap::Killed, _) => Mishap::Killed,
                (_, Some(trouble)) => Mishap::Worker(trouble.clone()),
                (mishap, None) if was_sigkill(&mishap) && memory::oom_kills() > oom_kills => {
                    Mishap::Memory(None, exit.peak_bytes)
                }
                (mishap, None) => mishap,
            }
        });
        Ok(Run { outcome, position, files: self.files, used_number: self.used_number })
    }

    fn listen(&self, process: &mut TaskProcess) -> Result<ProcessEvent, Mishap> {
        if self.attempt.control.is_killed() {
            return Err(Mishap::Killed);
        }
        Ok(process.listen(LOOK_EVERY).map_err(|error| Failure::machine(format!("cannot watch the task: {error}")))?)
    }

    fn greet(&self, process: &mut TaskProcess, patient: bool) -> Result<(), Mishap> {
        let started = Instant::now();
        let greeting = loop {
            match self.listen(process)? {
                ProcessEvent::Socket => break process.channel.expect_greeting(),
                ProcessEvent::Nothing if patient || started.elapsed() < GREETING_WAIT => {}
                ProcessEvent::Nothing | ProcessEvent::Exited => break Err(ChannelError::Closed),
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
        patient: bool,
    ) -> Result<Outcome, Mishap> {
        let options = &self.attempt.description.spec.options;
        let timeout = options.effective_task_timeout().filter(|_| !patient);
        let (mut signs, mut last_sign, mut last_weighed) =
            (shared_progress.signs_of_life(), Instant::now(), Instant::now());
        loop {
            match self.listen(process)? {
                ProcessEvent::Socket => match process.channel.receive() {
                    Ok((TaskRequest::Finish(outcome), _)) => {
                        let outcome = outcome.map_err(Mishap::Fault)?;
                        return check_counters(&outcome.counters).map(|()| outcome);
                    }
                    Ok((TaskRequest::Progress { counters, status }, _)) => {
                        check_counters(&counters)?;
                        self.attempt.control.report(counters, status);
                    }
                    Ok((request, _)) => {
                        let (reply, descriptor) = self.answer(request)?;
                        let _closed_shows_next = process.channel.send(&reply, descriptor.as_ref().map(AsFd::as_fd));
                        last_sign = Instant::now();
                    }
                    Err(ChannelError::Closed) => return Err(Mishap::Died(process.finish())),
                    Err(error) => return Err(Failure::misbehaved(error).into()),
                },
                ProcessEvent::Exited => return Err(Mishap::Died(process.finish())),
                ProcessEvent::Nothing => {}
            }
            if std::mem::replace(&mut signs, shared_progress.signs_of_life()) != signs
                || self.attempt.control.is_paused()
            {
                last_sign = Instant::now();
            }
            if let Some(timeout) = timeout.filter(|&timeout| last_sign.elapsed() > timeout) {
                return Err(Mishap::Silent(timeout));
            }
            if let Some(limit) = options.memory_limit_bytes.filter(|_| last_weighed.elapsed() > WEIGH_EVERY) {
                last_weighed = Instant::now();
                let bytes = memory::family_bytes(process.pid());
                if bytes > limit {
                    return Err(Mishap::Memory(Some(limit), bytes));
                }
            }
        }
    }

    fn answer(&mut self, request: TaskRequest) -> Result<(WorkerReply, Option<OwnedFd>), Mishap> {
        let (runtime, control) = (self.runtime.clone(), &self.attempt.control);
        let answer = async {
            match request {
                TaskRequest::Read { file_split, offset, length, suspect } => {
                    self.read(
                        file_split,
                        ReadRequest { offset, length, access: if suspect { Access::Suspect } else { Access::Direct } },
                    )
                    .await
                }
                TaskRequest::ReadFiles { file_splits } => {
                    let inputs = self.attempt.inputs().get(file_splits.start as usize..file_splits.end as usize);
                    let inputs = inputs.ok_or_else(|| Failure::misbehaved("it read outside its input"))?;
                    self.hand_over(self.attempt.worker.store.read_files(&self.attempt.description, inputs).await?)
                }
                TaskRequest::Segment { map } => {
                    let shuffled = self.shuffled.ok_or_else(|| Failure::misbehaved("a map asked for a segment"))?;
                    shuffled.open(self.attempt, map).map(|(reply, file)| (reply, Some(file.into())))
                }
                TaskRequest::CsvOptions => {
                    let json = serde_json::to_string(&self.attempt.description.spec.options.csv);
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
                TaskRequest::Progress { .. } | TaskRequest::Finish(_) => unreachable!("these have no reply"),
            }
        };
        Ok(runtime.block_on(control.unless_killed(answer)).ok_or(Mishap::Killed)??)
    }

    async fn read(&mut self, file_split: u32, want: ReadRequest) -> Result<(WorkerReply, Option<OwnedFd>), Failure> {
        let inside =
            |input: &&InputPiece| want.length > 0 && want.offset.saturating_add(want.length) <= input.piece.file_bytes;
        let input = self
            .attempt
            .inputs()
            .get(file_split as usize)
            .filter(inside)
            .ok_or_else(|| Failure::misbehaved("it read outside its input"))?;
        self.hand_over(self.attempt.worker.store.read(&self.attempt.description, input, want).await?)
    }

    fn hand_over(&mut self, grant: InputBytes) -> Result<(WorkerReply, Option<OwnedFd>), Failure> {
        let (length, mut bytes) = match grant {
            InputBytes::Range(file, reply) => return Ok((reply, Some(file.into()))),
            InputBytes::Stream { length, bytes } => (length, bytes),
        };
        let (reader, writer) = wide_pipe()?;
        let mut writer = tokio::net::unix::pipe::Sender::from_owned_fd(writer)
            .map_err(|error| Failure::machine(error.to_string()))?;
        let trouble = self.trouble.clone();
        self.pumps.retain(|pump| !pump.0.is_finished());
        self.pumps.push(Scoped(tokio::spawn(async move {
            loop {
                match bytes.try_next().await {
                    Ok(Some(block)) if writer.write_all(&block).await.is_ok() => {}
                    Ok(_) => return,
                    Err(failure) => return drop(trouble.set(failure)),
                }
            }
        })));
        Ok((WorkerReply::Stream { length }, Some(reader)))
    }

    async fn create(&mut self, name: String) -> Result<(WorkerReply, Option<OwnedFd>), Failure> {
        if !is_output_name(&name) || self.sinks.len() >= MAX_OPEN_OUTPUTS {
            return Err(Failure::misbehaved(format_args!("it may not create {name:?}")));
        }
        if self.files.len() >= MOST_FILES {
            let message =
                format!("it writes more than {MOST_FILES} files, which is the limit; use more reducers or fewer keys");
            return Err(Failure::new(FailureCause::Job, message));
        }
        let number = self.files.len() as u32;
        self.files.push(name.clone());
        let (descriptor, sink) =
            self.attempt.worker.store.create(&self.attempt.description, self.attempt.id, &name).await?;
        self.sinks.insert(number, sink);
        Ok((WorkerReply::Sink { sink: number }, Some(descriptor)))
    }
}

/// A script's death comes to us in words, from the task that ran it or as a shell's status.
fn was_sigkill(mishap: &Mishap) -> bool {
    use std::os::unix::process::ExitStatusExt;
    match mishap {
        Mishap::Died(exit) => exit.status.signal() == Some(libc::SIGKILL),
        Mishap::Fault(Fault::Code(message)) => message.contains("SIGKILL"),
        _ => false,
    }
}
