//! The `chunkmill` command.

use std::process::ExitCode;

use crate::cli::{self, ClusterOption};

/// Starts, inspects and looks after a Chunkmill cluster
#[derive(clap::Parser)]
#[command(name = "chunkmill", version, arg_required_else_help = true)]
struct Arguments {
    #[command(flatten)]
    cluster: ClusterOption,
}

pub fn main() -> ExitCode {
    cli::main(async |arguments: Arguments| arguments.cluster.choose().map(drop))
}
