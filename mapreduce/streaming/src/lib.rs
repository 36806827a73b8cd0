//! Scripts as ordinary Chunkmill jobs: [`Script`] for `mapreduce run --mapper`, [`configure_each_file`] for
//! `--each-file`, and [`hadoop`] for Hadoop Streaming.
//!
//! This crate serves the `mapreduce` command. It is internal to Chunkmill, and its API may change with any release.

mod config;
mod each_file;
pub mod hadoop;
mod job_names;
mod lines;
mod process;
mod script;
mod shell;

use chunkmill_task::job_registry::JobRegistry;

pub use each_file::configure_each_file;
pub use job_names::{EACH_FILE_JOB, SCRIPT_JOB, STREAMING_JOB};
#[cfg(feature = "fuzz")]
pub use process::fuzz;
pub use script::Script;
pub use shell::{SimpleCommand, simple_commands};

/// Adds all three jobs to a program.
pub fn register(program: JobRegistry) -> JobRegistry {
    program
        .unlisted_job(SCRIPT_JOB, script::new_job)
        .unlisted_job(STREAMING_JOB, hadoop::new_job)
        .unlisted_job(EACH_FILE_JOB, each_file::new_job)
}
