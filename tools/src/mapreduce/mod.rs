//! The `mapreduce` command.

use std::process::ExitCode;

use crate::cli::{self, ClusterOption};

/// Runs jobs on a Chunkmill cluster
#[derive(clap::Parser)]
#[command(name = "mapreduce", version, arg_required_else_help = true)]
struct Arguments {
    #[command(flatten)]
    cluster: ClusterOption,
}

pub fn main() -> ExitCode {
    cli::main(async |arguments: Arguments| arguments.cluster.choose().map(drop))
}
