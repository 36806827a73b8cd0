//! From what the user typed to the files and folders of the DFS.

use std::path::{Path, PathBuf};

use anyhow::Context;
use chunkmill_dfs::{Client, DfsPath, Entry, EntryKind, Hidden, IfExists, MAX_REPLICAS, PathError, Refusal};

use super::merge::Item;
use super::naming::{self, Source};

/// The value parser of DFS paths and patterns. It keeps them as typed, since a final `/` or `/.` has a meaning.
pub fn absolute(text: &str) -> Result<String, &'static str> {
    if text.starts_with('/') { Ok(text.to_owned()) } else { Err("DFS paths are absolute; start it with /") }
}

/// The value parser of a number of copies.
pub fn copies() -> clap::builder::RangedI64ValueParser<u8> {
    clap::value_parser!(u8).range(1..=i64::from(MAX_REPLICAS))
}

pub fn if_exists(force: bool) -> IfExists {
    if force { IfExists::ReplaceFile } else { IfExists::Refuse }
}

pub fn dfs_path(path: &Path) -> anyhow::Result<DfsPath> {
    let text = path.to_str().with_context(|| format!("{path:?} cannot be a DFS path, which is UTF-8; rename it"))?;
    Ok(DfsPath::parse(text)?)
}

pub async fn kind_at(client: &Client, path: &Path) -> anyhow::Result<Option<EntryKind>> {
    Ok(client.try_stat(dfs_path(path)?).await?.map(|entry| entry.kind))
}

pub async fn kinds_at(client: &Client, paths: &[&Path]) -> anyhow::Result<Vec<Option<EntryKind>>> {
    let paths = paths.iter().map(|path| dfs_path(path)).collect::<anyhow::Result<Vec<_>>>()?;
    Ok(client.try_stat_each(&paths).await?.into_iter().map(|entry| Some(entry?.kind)).collect())
}

/// What the patterns match, in their order. Each must match something.
pub async fn expand(client: &Client, patterns: &[String]) -> anyhow::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for pattern in patterns {
        entries.extend(client.glob(pattern).await?);
    }
    Ok(entries)
}

pub async fn expand_to_files(client: &Client, patterns: &[String]) -> anyhow::Result<Vec<Entry>> {
    let entries = expand(client, patterns).await?;
    match entries.iter().find(|entry| entry.is_folder()) {
        Some(folder) => Err(Refusal::IsAFolder((&folder.path).into()).into()),
        None => Ok(entries),
    }
}

/// What the patterns match, and the same as sources to be named.
pub async fn sources(client: &Client, patterns: &[String]) -> anyhow::Result<(Vec<Entry>, Vec<Source>)> {
    let (mut entries, mut sources) = (Vec::new(), Vec::new());
    for pattern in patterns {
        let contents = if pattern.ends_with("/.") { "/." } else { "" };
        for entry in client.glob(pattern).await? {
            sources.push(Source { path: format!("{}{contents}", entry.path).into(), kind: entry.kind });
            entries.push(entry);
        }
    }
    Ok((entries, sources))
}

/// The path that each source gets in the DFS.
pub async fn targets(client: &Client, sources: &[Source], target: &str) -> anyhow::Result<Vec<PathBuf>> {
    let existing = kind_at(client, target.as_ref()).await?;
    naming::targets(sources, &normal_spelling(target)?, existing)
}

fn normal_spelling(target: &str) -> Result<PathBuf, PathError> {
    let slash = if naming::names_a_folder(target.as_ref()) { "/" } else { "" };
    Ok(format!("{}{slash}", DfsPath::parse(target)?).into())
}

pub fn item(entry: Entry, target: PathBuf, depth: usize) -> Item<Entry> {
    Item { target, kind: entry.kind, size: entry.size, depth, source: entry }
}

/// The entry and all that is under it, bound for `target`. Folders come before what they hold.
pub async fn tree(client: &Client, top: Entry, target: PathBuf) -> anyhow::Result<Vec<Item<Entry>>> {
    let below = if top.is_folder() { client.walk(&top.path, Hidden::Include).await? } else { Vec::new() };
    let mut items = vec![item(top.clone(), target.clone(), 0)];
    for entry in below {
        let relative = entry.path.relative_to(&top.path).ok_or(chunkmill_dfs::Error::UnexpectedAnswer)?;
        let (target, depth) = (target.join(relative), relative.split('/').count());
        items.push(item(entry, target, depth));
    }
    Ok(items)
}
