//! Scripts as ordinary Chunkmill jobs: [`Script`] for `mapreduce run --mapper`, and [`hadoop`] for Hadoop Streaming.
//!
//! This crate serves the `mapreduce` command. None of it is promised to other programs.
#![doc(hidden)]

mod config;
pub mod hadoop;
mod lines;
mod process;
mod script;
mod shell;

use chunkmill_job::Program;

#[cfg(feature = "fuzz")]
pub use process::fuzz;
pub use script::Script;
pub use shell::{SimpleCommand, simple_commands};

/// The name of the job that [`Script`] configures.
pub const SCRIPT_JOB: &str = "script";

/// The name of the job that [`hadoop::Submission`] configures.
pub const STREAMING_JOB: &str = "streaming";

/// Adds both jobs to a program.
pub fn register(program: Program) -> Program {
    program.unlisted_job(SCRIPT_JOB, script::new_job).unlisted_job(STREAMING_JOB, hadoop::new_job)
}
