//! How one run of a task process ended.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use chunkmill_mapreduce_protocol::failure::Failure;
use chunkmill_task::protocol::{Fault, Outcome, Position};

use crate::limits::Overrun;
use crate::process::ProcessExit;

pub struct RunResult {
    pub outcome: Result<Outcome, RunError>,
    /// Where in its input the task was when it ended.
    pub position: Position,
    /// The output files that the task created.
    pub files: Vec<String>,
    /// Whether the job's code asked for the task's number.
    pub used_number: bool,
}

#[derive(Debug)]
pub enum RunError {
    /// The attempt was killed.
    Killed,
    /// The worker ended the run, and knows why.
    Worker(Failure),
    /// The task reported this.
    Fault(Fault),
    /// The process ended without a last message.
    Crashed(ProcessExit),
    /// The task made no progress for this long.
    TimedOut(Duration),
    /// The worker killed the task for using more than the job's `--memory`.
    OverMemoryLimit { limit_bytes: u64, peak_bytes: u64 },
    /// All tasks together had too much memory or too many processes, and this one was furthest over its share.
    OverSharedLimit(Overrun),
    /// The kernel killed it because the machine ran out of memory.
    OomKilled { peak_bytes: u64 },
}

impl RunError {
    /// Whether the user's code may have caused it, and so perhaps a bad record.
    pub fn may_be_user_code(&self) -> bool {
        match self {
            Self::Fault(fault) => matches!(fault, Fault::Code(_)),
            Self::Crashed(_) | Self::TimedOut(_) => true,
            Self::OverSharedLimit(_) | Self::OverMemoryLimit { .. } | Self::OomKilled { .. } => true,
            Self::Killed | Self::Worker(_) => false,
        }
    }

    pub fn was_sigkill(&self) -> bool {
        match self {
            Self::Crashed(exit) => exit.status.signal() == Some(libc::SIGKILL),
            // The worker sees no status of a process that the task started, such as a script. It has only the error
            // that the job's code returned, which is text.
            Self::Fault(Fault::Code(message)) => message.contains("SIGKILL"),
            _ => false,
        }
    }
}

impl From<Failure> for RunError {
    fn from(failure: Failure) -> Self {
        Self::Worker(failure)
    }
}
