//! `chunkmill backup`, `restore`, `kept` and `release`, and what `status` says of the nodes' copies.

use std::io::Write;
use std::path::Path;

use anyhow::ensure;
use chunkmill_dfs::{Client, MetadataCopy};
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
    LocalCluster::open(&cluster.folder)?.restore(file)?;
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

pub fn copy_document(copy: &MetadataCopy) -> serde_json::Value {
    let lag_seconds = copy.lag.map(|lag| lag.as_secs_f64());
    json!({ "node": copy.node, "lag_seconds": lag_seconds, "newer": copy.is_newer, "problem": copy.problem })
}

pub fn describe_copies(copies: &[MetadataCopy]) -> String {
    let describe = |MetadataCopy { node, lag, is_newer, problem, .. }: &MetadataCopy| {
        let state = match lag {
            _ if *is_newer => "NEWER than the masters'".to_owned(),
            None if problem.is_some() => "none".to_owned(),
            None => "on its way".to_owned(),
            Some(lag) if lag.is_zero() => "up to date".to_owned(),
            Some(lag) => format!("{:.1} s behind", lag.as_secs_f64().max(0.1)),
        };
        format!("{node} ({state}{})", problem.iter().map(|problem| format!(": {problem}")).collect::<String>())
    };
    if copies.is_empty() {
        return "no node that is up has a copy".to_owned();
    }
    let mut text = format!("copied to {}", Vec::from_iter(copies.iter().map(describe)).join(", "));
    if copies.iter().any(|copy| copy.is_newer) {
        text += "; \"chunkmill release\" gives the newer up. To go on from it instead, stop the masters and run \
                 \"chunkmill recover --from NODE\"";
    }
    text
}
