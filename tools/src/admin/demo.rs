//! `chunkmill demo`: two chained jobs on a cluster that lasts only as long as they do.
//!
//! The commands that it shows run inside this process, so it needs no program but `chunkmill`.

use std::fs;
use std::path::Path;

use anyhow::Context;
use chunkmill_cluster_admin::local::{self, LocalCluster};
use chunkmill_common::shell::quote;
use chunkmill_daemon::process::Lifetime;
use clap::Parser;

use super::notices;
use crate::cli::{Interrupts, Stdout};
use crate::{dfs, mapreduce};

const SAMPLE: &str = include_str!("demo.txt");

const NEXT_STEPS: &str = "
The cluster and its files are gone again. To try next:
  cargo install --path tools --locked    in the source folder, installs chunkmill, dfs and mapreduce
  chunkmill demo FILE...                 counts the words of your own files
  chunkmill local up                     starts a cluster that stays, on which the commands above work
  mapreduce run --help                   shows how to run your own scripts and programs";

pub async fn run(files: Vec<String>) -> anyhow::Result<()> {
    let mut interrupts = Interrupts::catch()?;
    let scratch = tempfile::Builder::new().prefix("chunkmill-demo-").tempdir();
    let scratch = scratch.context("cannot make a temporary folder; set TMPDIR to a folder that you may write")?;
    let files = if files.is_empty() { vec![write_sample(scratch.path())?] } else { files };
    let cluster = scratch.path().join("cluster");

    let shown = async {
        let folder = quote(&cluster.to_string_lossy());
        Stdout::line(format_args!("$ export CHUNKMILL_CLUSTER={folder}\n$ chunkmill local up"))?;
        // Interrupts wait until the cluster is up, since a daemon that has not locked its folder yet cannot be stopped.
        local::up(&cluster, local::LocalOptions::default(), Lifetime::Attached, &notices::print).await?;
        Stdout::line("1 master and 3 nodes are up")?;
        interrupts.guard("the demo has removed its cluster", count_words(&cluster, &files)).await
    };
    let shown = shown.await;
    let stopped = async { LocalCluster::open(&cluster)?.down().await }.await;
    shown.and(stopped)?;
    scratch.close().context("cannot remove the demo's temporary folder")?;
    Ok(Stdout::line(NEXT_STEPS)?)
}

fn write_sample(folder: &Path) -> anyhow::Result<String> {
    let path = folder.join("mill.txt");
    fs::write(&path, SAMPLE).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path.to_string_lossy().into_owned())
}

async fn count_words(cluster: &Path, files: &[String]) -> anyhow::Result<()> {
    let files = files.iter().map(|file| if file.starts_with('-') { format!("./{file}") } else { file.clone() });
    let words = |line: &str| line.split(' ').map(str::to_owned).collect::<Vec<_>>();
    let put = [words("dfs put -r"), files.collect(), words("/text/")].concat();
    dfs::run(show(cluster, put)?).await?;
    mapreduce::run(show(cluster, words("mapreduce run wordcount --input /text --output /counts"))?).await?;
    mapreduce::run(show(cluster, words("mapreduce run top --input /counts --output /top --quiet"))?).await?;
    dfs::run(show(cluster, words("dfs cat /top/part-*"))?).await
}

/// Prints a command as one would type it, and parses it for the demo's cluster.
fn show<A: Parser>(cluster: &Path, words: Vec<String>) -> anyhow::Result<A> {
    let typed: Vec<_> = words.iter().map(|word| quote(word)).collect();
    Stdout::line(format_args!("\n$ {}", typed.join(" ")))?;
    Ok(A::try_parse_from(words.iter().map(AsRef::as_ref).chain(["--cluster".as_ref(), cluster.as_os_str()]))?)
}
