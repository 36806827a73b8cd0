//! Finds out which confinement mechanisms work on this machine, by starting a process under each.

use std::os::fd::AsFd;
use std::sync::OnceLock;

use super::exit::reap;
use super::launch::{Console, TaskLaunch};
use super::spawn::spawn;
use crate::confinement::{Confinement, Protection};

const TRIAL_PROGRAM: &str = "/bin/true";

/// The mechanisms that this machine offers. Only the first call starts processes.
pub fn available_protection() -> Protection {
    static FOUND: OnceLock<Protection> = OnceLock::new();
    *FOUND.get_or_init(|| Protection::probe(TRIAL_PROGRAM.as_ref(), runs_under))
}

fn runs_under(confinement: Confinement) -> bool {
    let (program, confinement) = (TRIAL_PROGRAM.into(), Some(confinement));
    let launch = TaskLaunch {
        program,
        folder: "/".into(),
        env: Vec::new(),
        console: Console::Captured,
        confinement,
        limits: Default::default(),
    };
    let tried = std::io::pipe().and_then(|(socket, output)| spawn(&launch, socket.as_fd(), output.as_fd()));
    let tried = tried.inspect_err(|error| tracing::info!(%error, "a mechanism for confining tasks does not work here"));
    tried.is_ok_and(|spawned| reap(spawned.pid).status.success())
}
