//! The `mapreduce` command: runs jobs and pipelines, and looks after them.

mod each_file;
mod hadoop_log;
mod jobs;
mod options;
pub(crate) mod pipeline;
mod run;
mod runner;
mod streaming;
mod summary;
mod tasks;
mod values;

use std::process::ExitCode;

use chunkmill_mapreduce::Error;
pub(crate) use streaming::in_dfs;

use crate::cli::{self, ClusterOption, Stop};

/// Runs jobs on a Chunkmill cluster, or on this machine
#[derive(clap::Parser)]
#[command(name = "mapreduce", version, after_help = EXAMPLES)]
pub(crate) struct MapreduceCli {
    #[command(flatten)]
    cluster: ClusterOption,
    #[command(subcommand)]
    command: MapreduceCommand,
}

const EXAMPLES: &str = "\
Examples:
  mapreduce run wordcount --input /books --output /counts
  mapreduce run top --param n=20 --input /counts --output /top
  mapreduce run --local --mapper 'cut -f3' --reducer 'uniq -c' --input logs --output tally";

#[derive(clap::Subcommand)]
enum MapreduceCommand {
    Run(Box<run::RunArgs>),
    Streaming(streaming::StreamingArgs),
    Pipeline(pipeline::PipelineArgs),
    List(jobs::ListArgs),
    /// Show a job's state, progress and counters
    Status(jobs::OneJobArgs),
    /// Wait for a job's end, and fail unless it succeeded
    Wait(jobs::OneJobArgs),
    /// End a running job; it publishes nothing
    Kill(jobs::OneJobArgs),
    Logs(tasks::LogsArgs),
    Replay(tasks::ReplayArgs),
}

/// Runs the program `mapreduce`.
pub fn main() -> ExitCode {
    cli::main(run)
}

pub(crate) async fn run(MapreduceCli { cluster, command }: MapreduceCli) -> anyhow::Result<()> {
    let result = match command {
        MapreduceCommand::Run(run) => run.run(&cluster).await,
        MapreduceCommand::Streaming(streaming) => streaming.run(&cluster).await,
        MapreduceCommand::Pipeline(pipeline) => pipeline.run(&cluster).await,
        MapreduceCommand::List(list) => list.run(&cluster).await,
        MapreduceCommand::Status(job) => job.status(&cluster).await,
        MapreduceCommand::Wait(job) => job.wait(&cluster).await,
        MapreduceCommand::Kill(job) => job.kill(&cluster).await,
        MapreduceCommand::Logs(logs) => logs.run(&cluster).await,
        MapreduceCommand::Replay(replay) => replay.run(&cluster).await,
    };
    result.map_err(mark_usage)
}

/// `mapreduce streaming`, with the log lines of Hadoop's client for a summary.
pub(crate) async fn stream_as_hadoop(words: &[&str], cluster: &ClusterOption) -> anyhow::Result<()> {
    streaming::StreamingArgs::as_hadoop(words).run(cluster).await.map_err(mark_usage)
}

fn mark_usage(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(Error::Usage(_)) => Stop::Usage(format!("{error:#}")).into(),
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_options_are_consistent() {
        <super::MapreduceCli as clap::CommandFactory>::command().debug_assert();
    }
}
