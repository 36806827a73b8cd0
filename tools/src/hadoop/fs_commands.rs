//! The commands of `hadoop fs` whose answers have a form that `dfs` does not give.

use std::io::Write;

use anyhow::ensure;
use chunkmill_common::units;
use chunkmill_dfs::{Client, DfsPath, Entry, Hidden, WriteOptions};

use super::fs_arguments::LsOptions;
use crate::cli::{Stdout, Stop};
use crate::dfs::{any_matches, expand, shown};

pub async fn list(client: &Client, listing: LsOptions) -> anyhow::Result<()> {
    let mut out = Stdout::default();
    for top in expand(client, &listing.paths).await? {
        let entries = if listing.folders_themselves || !top.is_folder() {
            vec![top]
        } else if listing.recursive {
            client.walk(&top.path, Hidden::Include).await?
        } else {
            let entries = client.list(&top.path).await?;
            if !entries.is_empty() && !listing.paths_only {
                writeln!(out, "Found {} items", entries.len())?;
            }
            entries
        };
        for entry in &entries {
            let details = if listing.paths_only { String::new() } else { details(entry, listing.human) };
            writeln!(out, "{details}{}", shown(&entry.path))?;
        }
    }
    Ok(out.flush()?)
}

/// The seven columns before the path. Files have neither modes nor owners, but scripts count on the columns.
fn details(entry: &Entry, human: bool) -> String {
    let (mode, replicas, bytes) = match entry.is_folder() {
        true => ("drwxr-xr-x", "-".to_owned(), 0),
        false => ("-rw-r--r--", entry.replicas.to_string(), entry.size),
    };
    let time = units::time(entry.modified).replace('T', " ");
    format!("{mode} {replicas:>3} chunkmill chunkmill {:>10} {time:.16} ", size(bytes, human))
}

fn size(bytes: u64, human: bool) -> String {
    if human { units::size(bytes).trim_end_matches(['i', 'B', ' ']).to_owned() } else { bytes.to_string() }
}

/// The bytes of one copy, those of all copies, and the path.
pub async fn usage(client: &Client, paths: &[String], summarize: bool, human: bool) -> anyhow::Result<()> {
    let mut out = Stdout::default();
    for top in expand(client, paths).await? {
        for entry in if summarize || !top.is_folder() { vec![top] } else { client.list(&top.path).await? } {
            let path = shown(&entry.path);
            let below = if entry.is_folder() { client.walk(&entry.path, Hidden::Include).await? } else { vec![entry] };
            let files = || below.iter().filter(|entry| !entry.is_folder());
            let one = files().map(|file| file.size).sum();
            let all = files().map(|file| file.size * u64::from(file.replicas)).sum();
            writeln!(out, "{}  {}  {path}", size(one, human), size(all, human))?;
        }
    }
    Ok(out.flush()?)
}

/// As in HDFS, a folder has the length 0.
pub async fn test_size(client: &Client, path: &str, empty: bool) -> anyhow::Result<()> {
    let entries = any_matches(client, path).await?;
    ensure!(entries.iter().any(|entry| (entry.is_folder() || entry.size == 0) == empty), Stop::Quietly);
    Ok(())
}

pub async fn touch(client: &Client, paths: &[String]) -> anyhow::Result<()> {
    for path in paths {
        let path = DfsPath::parse(path)?;
        match client.try_stat(&path).await? {
            None => client.write(&path, WriteOptions::default(), &[]).await?,
            Some(entry) => ensure!(!entry.is_folder() && entry.size == 0, "{path} exists and is not an empty file"),
        }
    }
    Ok(())
}
