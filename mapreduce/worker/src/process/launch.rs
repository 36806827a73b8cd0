//! How to start a task process, and what to tell the user when its program does not start as a job.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use chunkmill_task::protocol::ChannelError;

use super::kernel_limits::KernelLimits;
use crate::confinement::Confinement;

/// How to start a task process.
#[derive(Clone, Debug)]
pub struct TaskLaunch {
    pub program: PathBuf,
    pub folder: PathBuf,
    /// The whole environment.
    pub env: Vec<(OsString, OsString)>,
    pub console: Console,
    /// Absent where the task is the user's own, as under `--local`.
    pub confinement: Option<Confinement>,
    pub limits: KernelLimits,
}

/// Where a task's standard streams go.
#[derive(Clone, Debug, Default)]
pub enum Console {
    #[default]
    Captured,
    /// Also shown on our standard error, as they come.
    Echoed,
    /// To the terminal, with the program started by this command, such as a debugger.
    Under(Vec<String>),
}

/// Why a program cannot be used as a job, given that it did not start.
pub fn explain_spawn(error: &io::Error, program: &Path) -> String {
    match error.raw_os_error() {
        Some(libc::ENOEXEC) => format!(
            "it is no program for this platform ({} Linux); build it for that, or run a script with --mapper",
            std::env::consts::ARCH
        ),
        Some(libc::ENOENT) if program.exists() => {
            "its loader or interpreter is missing, so it was built for another platform".to_owned()
        }
        _ => error.to_string(),
    }
}

/// Why a program cannot be used as a job, given that it started but did not send the task protocol's greeting.
pub fn explain_greeting(error: &ChannelError) -> String {
    match error {
        ChannelError::Version(_) => format!("{error}; upgrade Chunkmill, or build the job with an older chunkmill-job"),
        _ => "it is not a Chunkmill job: its main must call chunkmill_job::Program::main; for a script use --mapper"
            .to_owned(),
    }
}
