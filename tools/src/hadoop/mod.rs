//! `chunkmill hadoop`: answers to Hadoop's command line, by translating it for `dfs` and `mapreduce streaming`.

mod fs_arguments;
mod fs_commands;

use std::path::Path;

use anyhow::bail;
use chunkmill_dfs::{Error, Refusal};

use self::fs_arguments::FsAction;
use crate::cli::{ClusterOption, Stdout, Stop, note};
use crate::{dfs, mapreduce};

/// The release whose behaviour is matched. Callers choose the forms of their commands by it.
const HADOOP_VERSION: &str = "3.5.0";

const COMMANDS: &str = "\
Commands:
  version
  jar hadoop-streaming.jar ARGS...   A Streaming job; see \"mapreduce streaming --help\". The jar need not exist
  fs -ls [-R] [-d] [-h] [-C] PATH...
  fs -put [-f] LOCAL... PATH         Also -copyFromLocal
  fs -get [-f] PATH... LOCAL         Also -copyToLocal
  fs -getmerge PATH LOCAL
  fs -appendToFile LOCAL PATH
  fs -cat|-text|-head|-tail PATH...
  fs -mkdir [-p] PATH...
  fs -rm [-r] [-f] [-skipTrash] PATH...
  fs -mv|-cp SOURCE... TARGET
  fs -du [-s] [-h] PATH...
  fs -test -e|-d|-f|-s|-z PATH
  fs -touchz PATH...
  fs -setrep N PATH...

Paths may be hdfs:// URIs, and relative ones start at /user/NAME. A link named \"hadoop\" to this program acts the same.";

/// Answer to Hadoop's command line, for mrjob and for shell scripts
#[derive(clap::Args)]
#[command(after_help = COMMANDS)]
pub struct HadoopArgs {
    /// What follows "hadoop"
    #[arg(value_name = "ARGS", required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<String>,
}

/// The command line of a link named `hadoop`.
#[derive(clap::Parser)]
#[command(name = "hadoop")]
pub struct HadoopCli {
    #[command(flatten)]
    cluster: ClusterOption,
    #[command(flatten)]
    hadoop: HadoopArgs,
}

impl HadoopCli {
    pub fn is_this_process() -> bool {
        std::env::args_os().next().is_some_and(|program| Path::new(&program).ends_with("hadoop"))
    }

    pub async fn run(self) -> anyhow::Result<()> {
        self.hadoop.run(&self.cluster).await
    }
}

impl HadoopArgs {
    pub async fn run(self, cluster: &ClusterOption) -> anyhow::Result<()> {
        match &self.words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["version"] => {
                let ours = env!("CARGO_PKG_VERSION");
                Ok(Stdout::line(format_args!("Hadoop {HADOOP_VERSION}\nThis is Chunkmill {ours}, standing in."))?)
            }
            ["fs" | "dfs", "-help" | "-usage", ..] => Ok(Stdout::line(COMMANDS)?),
            ["fs" | "dfs", words @ ..] => {
                let (name, action) = fs_arguments::translate(words, mapreduce::in_dfs).map_err(Stop::Usage)?;
                perform(action, cluster).await.map_err(|error| in_hadoop_words(name, error))
            }
            ["jar", jar, words @ ..] if is_streaming(jar, words) => mapreduce::stream_as_hadoop(words, cluster).await,
            ["jar", jar, ..] => bail!(Stop::Usage(format!(
                "cannot run {jar}: Chunkmill runs no Java; of all jars it stands in only for Hadoop Streaming's"
            ))),
            _ => bail!(Stop::Usage(format!("\"hadoop {}\" is not offered\n\n{COMMANDS}", self.words.join(" ")))),
        }
    }
}

/// Returns whether `hadoop fs` accepts the words of this line.
#[cfg(feature = "fuzz")]
pub fn fuzz_shell(line: &str) -> bool {
    fs_arguments::translate(&Vec::from_iter(line.split(' ')), str::to_owned).is_ok()
}

/// The jar is never opened, so one of any name will do if the arguments are Streaming's.
fn is_streaming(jar: &str, words: &[&str]) -> bool {
    jar.rsplit('/').next().is_some_and(|name| name.contains("streaming"))
        || words.first().is_some_and(|word| word.starts_with('-')) && words.contains(&"-mapper")
}

async fn perform(action: FsAction, cluster: &ClusterOption) -> anyhow::Result<()> {
    let client = &cluster.choose()?.connect()?;
    match action {
        FsAction::Dfs(words) => dfs::run_words(client, words).await,
        FsAction::List(listing) => fs_commands::list(client, listing).await,
        FsAction::Usage { paths, summarize, human } => fs_commands::usage(client, &paths, summarize, human).await,
        FsAction::TestSize { path, empty } => fs_commands::test_size(client, &path, empty).await,
        FsAction::Touch(paths) => fs_commands::touch(client, &paths).await,
    }
}

/// Callers tell a missing or an existing path from other failures by these words, at the start of standard error.
fn in_hadoop_words(command: &str, error: anyhow::Error) -> anyhow::Error {
    let refusal = match error.downcast_ref() {
        Some(Error::Refused(refusal)) => Some(refusal),
        _ => error.downcast_ref(),
    };
    let (path, why) = match refusal {
        Some(Refusal::NotFound(place)) => (place.to_string(), "No such file or directory"),
        Some(Refusal::NoMatch(pattern)) => (pattern.clone(), "No such file or directory"),
        Some(Refusal::Exists(place) | Refusal::Occupied(place)) => (place.to_string(), "File exists"),
        _ => return error,
    };
    note(format_args!("{command}: `{path}': {why}"));
    Stop::Quietly.into()
}
