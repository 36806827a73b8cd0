//! Resolves the paths and patterns that the user typed to files and folders of the DFS.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use chunkmill_common::shell;
use chunkmill_dfs::{Client, DfsPath, Entry, EntryKind, Error, Hidden, IfExists, MAX_REPLICAS, PathError, Refusal};
use chunkmill_dfs_client::BatchExt;
use chunkmill_dfs_protocol::{pattern, uri};

use super::merge_plan::CopyItem;
use super::naming::{self, CopySource};

/// The value parser of DFS paths and patterns. It keeps them as typed, since a final `/` or `/.` has a meaning.
pub fn absolute(text: &str) -> Result<String, String> {
    uri::refuse(text)?;
    if text.starts_with('/') { Ok(text.to_owned()) } else { Err("DFS paths are absolute; start it with /".into()) }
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
    Ok(matches(client, patterns).await?.into_iter().map(|(_, entry)| entry).collect())
}

/// Each match with its pattern. A path comes once, unless it is typed out several times, as one may do with `cat`.
async fn matches<'a>(client: &Client, patterns: &'a [String]) -> anyhow::Result<Vec<(&'a str, Entry)>> {
    let (mut matches, mut was_typed_out) = (Vec::new(), HashMap::new());
    for pattern in patterns {
        let is_typed_out = !pattern::is_pattern(pattern);
        for entry in client.glob(pattern).await? {
            let earlier = was_typed_out.get(&entry.path).copied();
            if earlier.is_none_or(|typed_out| typed_out && is_typed_out) {
                was_typed_out.insert(entry.path.clone(), is_typed_out);
                matches.push((pattern.as_str(), entry));
            }
        }
    }
    Ok(matches)
}

/// A folder is refused, unless `**` has matched it on its way to the files.
pub async fn expand_to_files(client: &Client, patterns: &[String]) -> anyhow::Result<Vec<Entry>> {
    let mut files = Vec::new();
    for (pattern, entry) in matches(client, patterns).await? {
        if !entry.is_folder() {
            files.push(entry);
        } else if !pattern::is_recursive(pattern) {
            let all = shell::quote(&format!("{}/*", entry.path.as_str().trim_end_matches('/')));
            bail!("{} is a folder; name a file in it, or all of them as {all}", entry.path);
        }
    }
    Ok(files)
}

/// What a pattern matches, for a command to which a missing path is no error. A missing alternative in `{a,b}` is no
/// error either.
pub async fn any_matches(client: &Client, pattern: &str) -> Result<Vec<Entry>, Error> {
    let is_missing = |error: &Error| error.is_not_found() || matches!(error, Error::Refused(Refusal::NotAFolder(_)));
    let alternatives = match client.glob(pattern).await {
        Err(error) if is_missing(&error) => pattern::alternatives(pattern).filter(|all| all.len() > 1),
        entries => return entries,
    };
    let mut entries = Vec::new();
    for alternative in alternatives.unwrap_or_default() {
        match client.glob(&alternative).await {
            Err(error) if is_missing(&error) => {}
            found => entries.extend(found?),
        }
    }
    Ok(entries)
}

/// Leaves out the matches of one pattern that lie in a folder that it has also matched.
pub fn outermost(mut entries: Vec<Entry>) -> Vec<Entry> {
    let folders: HashSet<_> = entries.iter().filter(|entry| entry.is_folder()).map(|it| it.path.clone()).collect();
    entries.retain(|entry| folders.is_empty() || folders_above(&entry.path).all(|folder| !folders.contains(&folder)));
    entries
}

pub fn folders_above(path: &DfsPath) -> impl Iterator<Item = DfsPath> {
    std::iter::successors(path.parent(), DfsPath::parent)
}

/// What the patterns match, each once, and the same as sources to be named.
pub async fn sources(client: &Client, patterns: &[String]) -> anyhow::Result<(Vec<Entry>, Vec<CopySource>)> {
    let (mut entries, mut sources, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for pattern in patterns {
        let contents = if pattern.ends_with("/.") { "/." } else { "" };
        let found = client.glob(pattern).await?;
        for entry in if pattern::is_recursive(pattern) { outermost(found) } else { found } {
            let path = format!("{}{contents}", entry.path);
            if seen.insert(path.clone()) {
                sources.push(CopySource { path: path.into(), kind: entry.kind });
                entries.push(entry);
            }
        }
    }
    Ok((entries, sources))
}

/// The path that each source gets in the DFS.
pub async fn targets(client: &Client, sources: &[CopySource], target: &str) -> anyhow::Result<Vec<PathBuf>> {
    let existing = kind_at(client, target.as_ref()).await?;
    naming::targets(sources, &normal_spelling(target)?, existing)
}

fn normal_spelling(target: &str) -> Result<PathBuf, PathError> {
    let slash = if naming::names_a_folder(target.as_ref()) { "/" } else { "" };
    Ok(format!("{}{slash}", DfsPath::parse(target)?).into())
}

pub fn item(entry: Entry, target: PathBuf, depth: usize) -> CopyItem<Entry> {
    CopyItem { target, kind: entry.kind, size: entry.size, depth, source: entry }
}

/// Lists the entry and all that is under it, each with its path under `target`. Folders come before what they hold.
pub async fn tree(client: &Client, top: Entry, target: PathBuf) -> anyhow::Result<Vec<CopyItem<Entry>>> {
    let below = if top.is_folder() { client.walk(&top.path, Hidden::Include).await? } else { Vec::new() };
    let mut items = vec![item(top.clone(), target.clone(), 0)];
    for entry in below {
        let relative = entry.path.relative_to(&top.path).ok_or(chunkmill_dfs::Error::UnexpectedAnswer)?;
        let (target, depth) = (target.join(relative), relative.split('/').count());
        items.push(item(entry, target, depth));
    }
    Ok(items)
}
