//! `chunkmill backup`, `restore`, `kept` and `release`.

use std::io::Write;
use std::path::Path;

use anyhow::ensure;
use chunkmill_dfs::Client;
use serde_json::json;

use crate::cli::units::count;
use crate::cli::{ClusterChoice, Stdout, note, print_json};
use crate::local::LocalCluster;

pub async fn backup(client: &Client, file: &Path, force: bool) -> anyhow::Result<()> {
    ensure!(!file.is_dir(), "{} is a folder; name a file in it", file.display());
    ensure!(force || !file.exists(), "{} already exists; choose another name, or replace it with -f", file.display());
    crate::dfs::check_parent(file)?;
    client.backup(file).await?;
    Ok(Stdout::line(format_args!(
        "The metadata is saved in {}. It holds the cluster's keys: keep it secret.",
        file.display()
    ))?)
}

pub fn restore(cluster: &ClusterChoice, file: &Path) -> anyhow::Result<()> {
    ensure!(
        crate::local::is_local(&cluster.folder),
        "there is no local cluster in {}; to make this machine the master of the backup's cluster, add --as-master",
        cluster.folder.display()
    );
    for old in LocalCluster::open(&cluster.folder)?.restore(file)? {
        note(format_args!("The state from before the restore is in {}", old.display()));
    }
    Ok(Stdout::line(
        "Restored. Start the cluster with \"chunkmill local up\" and check it with \"dfs fsck\". It deletes nothing \
         until \"chunkmill release\".",
    )?)
}

pub async fn kept(client: &Client, json: bool) -> anyhow::Result<()> {
    let kept = client.kept_chunks().await?;
    if json {
        let chunks = kept.iter().map(|kept| json!({ "chunk": kept.chunk.to_string(), "nodes": kept.nodes }));
        return print_json(&chunks.collect::<Vec<_>>());
    }
    let mut out = Stdout::default();
    for kept in &kept {
        writeln!(out, "{}  {}", kept.chunk, kept.nodes.join(" "))?;
    }
    out.flush()?;
    note(format_args!("{} kept", count(kept.len() as u64, "chunk")));
    Ok(())
}

pub async fn release(client: &Client) -> anyhow::Result<()> {
    client.release().await?;
    Ok(Stdout::line("Released: chunks that no file refers to are deleted, and the trash expires.")?)
}
