//! Runs one script: writes its input, reads its output lines, and explains a failure.

mod diagnosis;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod launch;
mod pipes;
mod reporter;
mod spawn;

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::{fs, io};

use chunkmill_task::error::Result;
use chunkmill_task::protocol::{Fault, Phase};
use chunkmill_task::raw;
use chunkmill_task::task::Task;

pub use launch::{Invocation, Redirections, ScriptCommand, ScriptRole};
pub use pipes::{Pipes, log};
pub use reporter::DEFAULT_PREFIX as REPORTER_PREFIX;

/// Runs a script to its end. `feed` gives it its input; `take` gets what it prints, in whole lines ended by LF.
pub fn run(
    launch: &ScriptCommand,
    task: &Task,
    feed: impl FnOnce(&mut Pipes) -> Result,
    mut take: impl FnMut(&[u8]) -> Result,
) -> Result {
    // A record or a key can be the cause of a failure only in a mapper or a reducer that had started.
    let set_phase = |phase| {
        if launch.role != ScriptRole::Combiner {
            raw::shared_progress(task).set_phase(phase);
        }
    };
    // A combiner runs while its mapper does, so each has a file of its own.
    let notes_path = format!("{}/{:?}-failures", raw::task_spec(task).scratch.display(), launch.role);
    let (child, checked) = launch.spawn(&notes_path)?;
    let mut pipes = Pipes::new(child, launch, task, &mut take)?;
    set_phase(Phase::Script);
    let (status, stderr_tail) =
        feed(&mut pipes).and_then(|()| pipes.finish()).inspect_err(|_| set_phase(Phase::Engine))?;
    let notes = take_notes(&notes_path).inspect_err(|_| set_phase(Phase::Engine))?;
    let (ending, status) = match checked.as_ref().and_then(|checked| checked.failure(&notes)) {
        Some((part, code)) => {
            let status = ExitStatus::from_raw(code << 8);
            (format!("failed because {} {}", launch::shown(part), diagnosis::ending(status)), status)
        }
        None if launch.accepts(status) => {
            set_phase(Phase::Engine);
            return Ok(());
        }
        None => (diagnosis::ending(status), status),
    };
    if let Some(cause) = diagnosis::could_not_run(launch, &stderr_tail) {
        set_phase(Phase::Engine);
        return Err(format!("{launch} {ending}: {cause}").into());
    }
    // The task's log is shared by all its files, so it cannot tell why one of them was skipped.
    let last_words = stderr_tail.lines().rfind(|line| !line.trim().is_empty());
    let last_words = last_words.filter(|_| launch.role == ScriptRole::EachFile);
    let ending = last_words.map_or(ending.clone(), |line| format!("{ending}: {}", line.trim()));
    Err(match diagnosis::hint(launch, status, &stderr_tail) {
        Some(hint) => format!("{launch} {ending} ({hint})").into(),
        None => format!("{launch} {ending}").into(),
    })
}

/// Reads and removes the file in which the shell recorded failures within pipelines, so the next command starts afresh.
fn take_notes(path: &str) -> Result<String, Fault> {
    match fs::read_to_string(path).and_then(|notes| fs::remove_file(path).map(|()| notes)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        other => other.map_err(|error| Fault::Machine(format!("cannot read {path}: {error}"))),
    }
}
