//! The `dfs` command.

use std::process::ExitCode;

use crate::cli::{self, ClusterOption};

/// Works with the files of a Chunkmill cluster
#[derive(clap::Parser)]
#[command(name = "dfs", version, arg_required_else_help = true)]
struct Arguments {
    #[command(flatten)]
    cluster: ClusterOption,
}

pub fn main() -> ExitCode {
    cli::main(async |arguments: Arguments| arguments.cluster.choose().map(drop))
}
