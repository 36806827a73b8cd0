//! The `dfs` command: the files of a cluster.

mod batch;
mod commands;
mod download;
mod file_version;
mod local_target;
mod local_tree;
mod merge_plan;
mod naming;
mod parquet;
mod quota_check;
mod remote;
mod transfer;
mod upload;

use std::process::ExitCode;

pub(crate) use commands::list::shown;

use self::commands::{append, get, health, list, put, quota, rearrange, remove, show, space, sync};
use crate::cli::{self, ClusterOption, Stop};
pub(crate) use local_target::check_parent;
pub(crate) use remote::{any_matches, expand};

/// Works with the files of a Chunkmill cluster
#[derive(clap::Parser)]
#[command(name = "dfs", version, after_help = PATHS)]
pub(crate) struct DfsCli {
    #[command(flatten)]
    cluster: ClusterOption,
    #[command(subcommand)]
    command: DfsSubcommand,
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
enum DfsSubcommand {
    Put(put::PutArgs),
    Append(append::AppendArgs),
    Get(get::GetArgs),
    Getmerge(get::GetMergeArgs),
    Sync(sync::SyncArgs),
    Cat(show::CatArgs),
    /// Print the start of files
    Head(show::HeadOrTailArgs),
    /// Print the end of files
    Tail(show::HeadOrTailArgs),
    Ls(list::LsArgs),
    Stat(list::StatArgs),
    Test(list::TestArgs),
    Du(space::DuArgs),
    Df(space::DfArgs),
    #[command(subcommand)]
    Quota(quota::QuotaCommand),
    Mkdir(rearrange::MkdirArgs),
    Mv(rearrange::MvArgs),
    Cp(rearrange::CpArgs),
    Rm(remove::RmArgs),
    Undelete(remove::UndeleteArgs),
    #[command(subcommand)]
    Trash(remove::Trash),
    Setrep(health::SetrepArgs),
    Checksum(health::ChecksumArgs),
    Locate(health::LocateArgs),
    Fsck(health::FsckArgs),
}

/// Runs the program `dfs`.
pub fn main() -> ExitCode {
    if let Some(word) = std::env::args_os().nth(1).and_then(|word| word.into_string().ok())
        && let Some(hint) = hint_for_hadoop_command(&word)
    {
        cli::note(format_args!("error: {hint}"));
        return ExitCode::from(2);
    }
    cli::main(run)
}

/// What to tell one who types a command as Hadoop spells it, such as `-ls`.
fn hint_for_hadoop_command(word: &str) -> Option<String> {
    let own = match word.strip_prefix('-')? {
        "copyFromLocal" => "put",
        "copyToLocal" => "get",
        "appendToFile" => "append",
        "text" => "cat --text",
        name if <DfsSubcommand as clap::Subcommand>::has_subcommand(name) => name,
        _ => return None,
    };
    Some(format!("{word} is Hadoop's spelling; write \"dfs {own}\", or \"chunkmill hadoop fs {word}\""))
}

pub(crate) async fn run(DfsCli { cluster, command }: DfsCli) -> anyhow::Result<()> {
    dispatch(&cluster.choose()?.connect()?, command).await
}

/// Runs the words that would follow `dfs` on a command line.
pub(crate) async fn run_words(client: &chunkmill_dfs::Client, words: Vec<String>) -> anyhow::Result<()> {
    let arguments = <DfsCli as clap::Parser>::try_parse_from(["dfs".to_owned()].into_iter().chain(words));
    let misuse =
        |error: clap::Error| Stop::Usage(error.to_string().trim_start_matches("error: ").trim_end().to_owned());
    dispatch(client, arguments.map_err(misuse)?.command).await
}

async fn dispatch(client: &chunkmill_dfs::Client, command: DfsSubcommand) -> anyhow::Result<()> {
    match command {
        DfsSubcommand::Put(put) => put.run(client).await,
        DfsSubcommand::Append(append) => append.run(client).await,
        DfsSubcommand::Get(get) => get.run(client).await,
        DfsSubcommand::Getmerge(getmerge) => getmerge.run(client).await,
        DfsSubcommand::Sync(sync) => sync.run(client).await,
        DfsSubcommand::Cat(cat) => cat.run(client).await,
        DfsSubcommand::Head(part) => part.head(client).await,
        DfsSubcommand::Tail(part) => part.tail(client).await,
        DfsSubcommand::Ls(ls) => ls.run(client).await,
        DfsSubcommand::Stat(stat) => stat.run(client).await,
        DfsSubcommand::Test(test) => test.run(client).await,
        DfsSubcommand::Du(du) => du.run(client).await,
        DfsSubcommand::Df(df) => df.run(client).await,
        DfsSubcommand::Quota(quota) => quota.run(client).await,
        DfsSubcommand::Mkdir(mkdir) => mkdir.run(client).await,
        DfsSubcommand::Mv(mv) => mv.run(client).await,
        DfsSubcommand::Cp(cp) => cp.run(client).await,
        DfsSubcommand::Rm(rm) => rm.run(client).await,
        DfsSubcommand::Undelete(undelete) => undelete.run(client).await,
        DfsSubcommand::Trash(trash) => trash.run(client).await,
        DfsSubcommand::Setrep(setrep) => setrep.run(client).await,
        DfsSubcommand::Checksum(checksum) => checksum.run(client).await,
        DfsSubcommand::Locate(locate) => locate.run(client).await,
        DfsSubcommand::Fsck(fsck) => fsck.run(client).await,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_options_are_consistent() {
        <super::DfsCli as clap::CommandFactory>::command().debug_assert();
    }
}
