//! An executable that holds jobs.

use chunkmill_task::job_registry::JobRegistry;
use chunkmill_task::runtime;
use chunkmill_task::typed::Job;

/// The jobs of an executable, by name. `mapreduce run --program EXECUTABLE [JOB]` needs the name only
/// if there are several.
#[derive(Clone, Debug, Default)]
pub struct Program(JobRegistry);

impl Program {
    /// A program without jobs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a job.
    ///
    /// # Panics
    /// If the name is taken.
    #[must_use]
    pub fn job<J: Job>(self, name: &str) -> Self {
        Self(self.0.job::<J>(name))
    }

    /// If Chunkmill started this process as a task, carries it out and exits. Otherwise it returns at once.
    ///
    /// A program that also has other work, such as a driver that submits its own jobs, calls this first in `main`.
    pub fn serve_if_task(&self) {
        runtime::serve_if_task(&self.0);
    }

    /// The whole of `main` for a program that only holds jobs. Started by hand, it says how to run them.
    pub fn main(&self) -> ! {
        self.serve_if_task();
        let program = std::env::args_os().next().unwrap_or_default();
        let job = if self.0.has_one_job() { "" } else { " JOB" };
        eprintln!("This program holds Chunkmill jobs: {}. To run one:", self.0.names());
        eprintln!("  mapreduce run --program {}{job} --input PATH --output DIR [--local]", program.display());
        std::process::exit(2);
    }
}
