//! Runs one script: feeds it, takes its lines, and says why it failed.

mod diagnosis;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod launch;
mod pipes;
mod reporter;

use chunkmill_job::protocol::Stage;
use chunkmill_job::{Result, Task};

pub use launch::{Invocation, Launch, Role};
pub use pipes::Pipes;
pub use reporter::DEFAULT_PREFIX as REPORTER_PREFIX;

/// Runs a script to its end. `feed` gives it its input; `take` gets what it prints, in whole lines ended by LF.
pub fn run(
    launch: &Launch,
    task: &Task,
    feed: impl FnOnce(&mut Pipes) -> Result,
    mut take: impl FnMut(&[u8]) -> Result,
) -> Result {
    // A record can be blamed only for the death of a mapper that had started.
    let set_stage = |stage| {
        if launch.role == Role::Mapper {
            task.vitals().set_stage(stage);
        }
    };
    let mut pipes = Pipes::new(launch.spawn()?, launch, task, &mut take)?;
    set_stage(Stage::Script);
    let (status, last_words) =
        feed(&mut pipes).and_then(|()| pipes.finish()).inspect_err(|_| set_stage(Stage::Engine))?;
    if launch.accepts(status) {
        set_stage(Stage::Engine);
        return Ok(());
    }
    let ending = diagnosis::ending(status);
    if let Some(cause) = diagnosis::could_not_run(launch, &last_words) {
        set_stage(Stage::Engine);
        return Err(format!("{launch} {ending}: {cause}").into());
    }
    Err(match diagnosis::hint(launch, status, &last_words) {
        Some(hint) => format!("{launch} {ending} ({hint})").into(),
        None => format!("{launch} {ending}").into(),
    })
}
