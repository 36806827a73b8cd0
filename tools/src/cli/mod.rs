//! What the three programs share: how they start, find their cluster, print and end.

mod cluster;
mod exit;
mod output;
mod progress;
mod signals;
mod stop;
mod values;

use std::process::ExitCode;

use anyhow::Context;
pub use cluster::{ClusterChoice, ClusterOption};
pub use output::{Stdout, note, print_json, printable, table};
pub use progress::Progress;
pub use signals::Interrupts;
pub use stop::Stop;
pub use values::{local_path, setting};

/// Parses the command line, runs the command, and turns its result into a message and an exit status.
///
/// A worker runs the current executable for each built-in task, so any of the programs may find that it is one.
pub fn main<A: clap::Parser>(command: impl AsyncFnOnce(A) -> anyhow::Result<()>) -> ExitCode {
    chunkmill_task::runtime::serve_if_task(&chunkmill_builtin::program());
    let arguments = A::parse();
    // One thread starts soonest, and serves small requests faster than several that hand them to each other.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    exit::report(runtime.context("cannot start").and_then(|runtime| {
        let result = runtime.block_on(command(arguments));
        // A read of an idle standard input cannot be cancelled, so it is not waited for.
        runtime.shutdown_background();
        result
    }))
}
