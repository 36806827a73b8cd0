//! The `dfs` command: the files of a cluster.

mod append;
mod batch;
mod file_version;
mod get;
mod health;
mod list;
mod local_target;
mod local_tree;
mod merge;
mod naming;
mod put;
mod rearrange;
mod remote;
mod remove;
mod send;
mod show;
mod space;
mod sync;
mod transfer;

use std::process::ExitCode;

pub(crate) use list::shown;
pub(crate) use local_target::check_parent;
pub(crate) use remote::{any_matches, expand};

use crate::cli::{self, ClusterOption, Stop};

/// Works with the files of a Chunkmill cluster
#[derive(clap::Parser)]
#[command(name = "dfs", version, after_help = PATHS)]
pub(crate) struct Arguments {
    #[command(flatten)]
    cluster: ClusterOption,
    #[command(subcommand)]
    command: Command,
}

const PATHS: &str = "\
DFS paths are absolute. In a source, *, ?, [a-z] and {a,b} expand in the DFS: quote them, so that your shell leaves
them alone. They pass over names that start with _ or a dot.

Examples:
  dfs put -r books /books       copy a local folder in
  dfs ls -l /books              see what is there
  dfs cat '/counts/part-*'      print a job's output
  dfs undelete /books           take back a removal";

#[derive(clap::Subcommand)]
enum Command {
    Put(put::Put),
    Append(append::Append),
    Get(get::Get),
    Getmerge(get::GetMerge),
    Sync(sync::SyncFolder),
    Cat(show::Cat),
    /// Print the start of files
    Head(show::Part),
    /// Print the end of files
    Tail(show::Part),
    Ls(list::Ls),
    Stat(list::Stat),
    Test(list::Test),
    Du(space::Du),
    Df(space::Df),
    Mkdir(rearrange::Mkdir),
    Mv(rearrange::Mv),
    Cp(rearrange::Cp),
    Rm(remove::Rm),
    Undelete(remove::Undelete),
    #[command(subcommand)]
    Trash(remove::Trash),
    Setrep(health::Setrep),
    Checksum(health::Checksum),
    Locate(health::Locate),
    Fsck(health::Fsck),
}

/// Runs the program `dfs`.
pub fn main() -> ExitCode {
    cli::main(run)
}

pub(crate) async fn run(Arguments { cluster, command }: Arguments) -> anyhow::Result<()> {
    dispatch(&cluster.choose()?.connect()?, command).await
}

/// Runs the words that would follow `dfs` on a command line.
pub(crate) async fn run_words(client: &chunkmill_dfs::Client, words: Vec<String>) -> anyhow::Result<()> {
    let arguments = <Arguments as clap::Parser>::try_parse_from(["dfs".to_owned()].into_iter().chain(words));
    let misuse =
        |error: clap::Error| Stop::Usage(error.to_string().trim_start_matches("error: ").trim_end().to_owned());
    dispatch(client, arguments.map_err(misuse)?.command).await
}

async fn dispatch(client: &chunkmill_dfs::Client, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Put(put) => put.run(client).await,
        Command::Append(append) => append.run(client).await,
        Command::Get(get) => get.run(client).await,
        Command::Getmerge(getmerge) => getmerge.run(client).await,
        Command::Sync(sync) => sync.run(client).await,
        Command::Cat(cat) => cat.run(client).await,
        Command::Head(part) => part.head(client).await,
        Command::Tail(part) => part.tail(client).await,
        Command::Ls(ls) => ls.run(client).await,
        Command::Stat(stat) => stat.run(client).await,
        Command::Test(test) => test.run(client).await,
        Command::Du(du) => du.run(client).await,
        Command::Df(df) => df.run(client).await,
        Command::Mkdir(mkdir) => mkdir.run(client).await,
        Command::Mv(mv) => mv.run(client).await,
        Command::Cp(cp) => cp.run(client).await,
        Command::Rm(rm) => rm.run(client).await,
        Command::Undelete(undelete) => undelete.run(client).await,
        Command::Trash(trash) => trash.run(client).await,
        Command::Setrep(setrep) => setrep.run(client).await,
        Command::Checksum(checksum) => checksum.run(client).await,
        Command::Locate(locate) => locate.run(client).await,
        Command::Fsck(fsck) => fsck.run(client).await,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_options_are_consistent() {
        <super::Arguments as clap::CommandFactory>::command().debug_assert();
    }
}
