//! `chunkmill backup`, `kept` and `release`, and the commands that bring a cluster back.

pub mod recover;
pub mod rejoin;
pub mod restore;

use std::io::Write;
use std::path::Path;

use anyhow::ensure;
use chunkmill_common::units::count;
use chunkmill_dfs::Client;
use serde_json::json;

use crate::cli::{Stdout, note, print_json};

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
