//! `mapreduce run`.

use super::options::JobOptions;
use super::runner::{OutputStyle, Runner};
use crate::cli::{ClusterOption, Stop};

/// Run a built-in job, a Rust program's job, or shell commands as a job
#[derive(clap::Args)]
#[command(override_usage = USAGE)]
pub struct RunArgs {
    #[command(flatten)]
    options: JobOptions,
    /// Run over local paths on all cores of this machine, with no cluster
    #[arg(long, help_heading = "Running")]
    local: bool,
    /// Print the job's id and leave it running
    #[arg(long, conflicts_with = "local", help_heading = "Running")]
    detach: bool,
    /// Print the job's report as JSON
    #[arg(long, help_heading = "Running")]
    json: bool,
    /// Print no summary
    #[arg(long, short, conflicts_with_all = ["json", "detach"], help_heading = "Running")]
    quiet: bool,
}

const USAGE: &str = "\
mapreduce run JOB --input PATH... --output DIR [OPTIONS]
       mapreduce run --program EXECUTABLE [JOB] --input PATH... --output DIR [OPTIONS]
       mapreduce run --mapper CMD [--reducer CMD] --input PATH... --output DIR [OPTIONS]
       mapreduce run --each-file CMD --input PATH... --output DIR [OPTIONS]";

impl RunArgs {
    pub async fn run(self, cluster: &ClusterOption) -> anyhow::Result<()> {
        let job = self.options.to_job().map_err(Stop::Usage)?;
        let runner = Runner::new(cluster, self.local)?;
        if self.quiet {
            return runner.run(job, OutputStyle::Quiet).await;
        }
        if !self.detach {
            return runner.run(job, self.json).await;
        }
        runner.detach(job, self.json).await
    }
}
