//! Syncs a DFS folder and a prefix in S3. This lists both sides and pairs their files; the nodes compare and copy.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Context, bail, ensure};
use chunkmill_dfs::{Client, DfsPath, Entry, Hidden, NodeState};
use chunkmill_mapreduce_client::{OutsideClient, access_for};
use chunkmill_mapreduce_protocol::outside::{
    MAX_SYNC_FILES, Object, OutsideError, OutsideRequest, OutsideResponse, SyncBatch, SyncPair, SyncSettings, location,
};
use chunkmill_mapreduce_state::{SUCCESS_FILE, is_within};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::report::{SyncOptions, SyncReport};
use super::to_dfs::remove_all;
use crate::cli::Progress;

/// A batch ends with the file that brings it to so many bytes, and a larger file is a batch by itself.
const BATCH_BYTES: u64 = 8 << 20;
const BATCHES_PER_NODE: usize = 4;
const REMOVALS_PER_REQUEST: usize = 1000;

/// Both sides' files and folders, by their names below the top. A folder's name ends in a slash.
struct Sides<'a> {
    folder: &'a DfsPath,
    uri: &'a str,
    stored: BTreeMap<String, Entry>,
    objects: BTreeMap<String, Object>,
}

pub async fn sync(
    client: &Client,
    folder: &DfsPath,
    uri: &String,
    (to_dfs, replicas): (bool, Option<u8>),
    SyncOptions { delete, dry_run, .. }: SyncOptions,
) -> anyhow::Result<SyncReport> {
    let outside = OutsideClient::new(Some(client), access_for([uri])?);
    let overlaps = |path: String| is_within(&path, folder.as_str()) || is_within(folder.as_str(), &path);
    ensure!(
        !(location::served_path(uri).is_some_and(overlaps) && outside.is_own_gateway().await?),
        "{folder} and {uri} overlap, since the endpoint is this cluster's own gateway; choose folders that lie apart"
    );
    let (stored, objects) = tokio::try_join!(list_dfs(client, folder, to_dfs), list_s3(&outside, uri))?;
    // A mistyped prefix looks like an empty one, and with --delete would empty the folder.
    ensure!(!to_dfs || objects.keys().any(|name| !name.is_empty()), "{uri}: there is no object under this prefix");
    ensure!(
        to_dfs || !delete || objects.is_empty() || stored.values().any(|entry| !entry.is_folder()),
        "{folder} holds no file, so --delete would remove all of {uri}, which has no trash"
    );
    let sides = Sides { folder, uri, stored, objects };
    let files = if to_dfs { sides.downloads()? } else { sides.uploads()? };

    let (mut blocked, mut obstacles) = (HashSet::new(), BTreeSet::new());
    for (pair, _) in &files {
        let (source, in_the_way) = sides.in_the_way_of(pair, to_dfs);
        if let Some(first) = in_the_way.first() {
            ensure!(delete, "cannot copy {source}: {first} is in the way; remove it, or pass --delete");
            blocked.insert(pair.path.clone());
            obstacles.extend(in_the_way);
        }
    }

    let nodes = client.status().await?.nodes.iter().filter(|node| node.state == NodeState::Up).count();
    let (at_once, options) = (nodes.max(1) * BATCHES_PER_NODE, SyncSettings { to_dfs, dry_run, replicas });
    let (progress, mut report) =
        (Progress::bytes(Some(files.iter().map(|(_, bytes)| bytes).sum())), SyncReport::default());
    let send = async |batch: Vec<(SyncPair, u64)>| {
        let files = batch.iter().map(|(pair, _)| pair.clone()).collect();
        match outside.ask(OutsideRequest::Sync(SyncBatch { options, files })).await? {
            OutsideResponse::Synced(differed) if differed.len() == batch.len() => Ok(batch.into_iter().zip(differed)),
            _ => bail!(OutsideError::unexpected()),
        }
    };
    let remove = async |paths: &[&str]| {
        for paths in paths.chunks(REMOVALS_PER_REQUEST).filter(|_| !dry_run) {
            match to_dfs {
                true => remove_all(client, &Vec::from_iter(paths.iter().map(Into::into))).await?,
                false => drop(outside.ask(OutsideRequest::Remove(paths.iter().map(|&it| it.into()).collect())).await?),
            }
        }
        anyhow::Ok(())
    };
    let mut send_all = async |files| {
        let mut results = stream::iter(batches(files, at_once)).map(&send).buffer_unordered(at_once);
        while let Some(batch) = results.try_next().await? {
            for ((pair, bytes), differed) in batch {
                progress.inc(bytes);
                match differed {
                    true => report.add_sent(if to_dfs { pair.path.as_str() } else { &pair.object.path }.into(), bytes),
                    false => report.unchanged += 1,
                }
            }
        }
        anyhow::Ok(())
    };
    // Readers take `_SUCCESS` to mean that the rest is there. What is in the way goes as late as it can.
    let (markers, files): (_, Vec<_>) = files.into_iter().partition(|(pair, _)| pair.path.name() == Some(SUCCESS_FILE));
    let (late, early) = files.into_iter().partition(|(pair, _)| blocked.contains(&pair.path));
    let first_removed = Vec::from_iter(obstacles.iter().rev().copied());
    send_all(early).await?;
    remove(&first_removed).await?;
    send_all(late).await?;
    send_all(markers).await?;

    if delete {
        let mut extra: Vec<&str> = match to_dfs {
            true => sides.extra_in_dfs().map(|entry| entry.path.as_str()).collect(),
            false => sides.extra_in_s3().map(|object| &object.path[..]).collect(),
        };
        // The paths of those that were in the way now hold the copies.
        extra.retain(|path| !obstacles.contains(path));
        remove(&extra).await?;
        report.deleted = first_removed.into_iter().chain(extra).map(Into::into).collect();
    }
    Ok(report)
}

async fn list_dfs(client: &Client, folder: &DfsPath, is_target: bool) -> anyhow::Result<BTreeMap<String, Entry>> {
    let top = if is_target { client.try_stat(folder).await? } else { Some(client.stat(folder).await?) };
    let Some(top) = top else { return Ok(BTreeMap::new()) };
    ensure!(top.is_folder(), "{folder} is a file, and a folder is needed");
    let start = folder.as_str().trim_end_matches('/').len() + 1;
    let named =
        |entry: Entry| ([&entry.path.as_str()[start..], if entry.is_folder() { "/" } else { "" }].concat(), entry);
    Ok(client.walk(folder, Hidden::Include).await?.into_iter().map(named).collect())
}

async fn list_s3(outside: &OutsideClient, uri: &str) -> anyhow::Result<BTreeMap<String, Object>> {
    let (prefix, mut all, mut cursor) = (format!("{uri}/"), BTreeMap::new(), None);
    loop {
        let OutsideResponse::Page { objects, next } =
            outside.ask(OutsideRequest::List { prefix: prefix.clone(), cursor }).await?
        else {
            bail!(OutsideError::unexpected());
        };
        all.extend(
            objects.into_iter().filter_map(|object| Some((object.path.strip_prefix(&prefix)?.to_owned(), object))),
        );
        cursor = next;
        if cursor.is_none() {
            return Ok(all);
        }
    }
}

/// The folders above a name, each with its slash, from the outermost.
fn folders_of(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('/').map(|(slash, _)| &name[..=slash])
}

impl Sides<'_> {
    /// Each file to compare, with its length.
    fn uploads(&self) -> anyhow::Result<Vec<(SyncPair, u64)>> {
        let pair = |(name, entry): (&String, &Entry)| {
            if let Some(flaw) = location::flaw_in_key(&format!("{}/{name}", self.uri)) {
                bail!("cannot send {:?}: {flaw}; rename it", entry.path.as_str());
            }
            let found = self.objects.get(name).cloned();
            let exists = found.is_some();
            let object = found.unwrap_or_else(|| Object { path: format!("{}/{name}", self.uri), ..Object::default() });
            Ok((SyncPair { path: entry.path.clone(), object, exists }, entry.size))
        };
        self.stored.iter().filter(|(_, entry)| !entry.is_folder()).map(pair).collect()
    }

    fn is_object_folder(&self, name: &str) -> bool {
        let folder = format!("{name}/");
        self.objects.range(folder.clone()..).next().is_some_and(|(other, _)| other.starts_with(&folder))
    }

    fn downloads(&self) -> anyhow::Result<Vec<(SyncPair, u64)>> {
        let mut pairs = Vec::new();
        for (name, object) in &self.objects {
            if let Some(flaw) = &object.flaw {
                bail!("{flaw}");
            } else if object.is_folder() || object.bytes == 0 && self.is_object_folder(name) {
                continue;
            }
            ensure!(
                !self.is_object_folder(name),
                "cannot copy {}: it is an object and a folder too; rename it",
                object.path
            );
            let path = self.folder.join(name).with_context(|| format!("cannot copy {}", object.path))?;
            pairs.push((SyncPair { path, object: object.clone(), exists: true }, object.bytes));
        }
        Ok(pairs)
    }

    /// The path of a file's source, and what the target has in its way: a file for one of its folders, or a folder for it.
    fn in_the_way_of<'a>(&self, pair: &'a SyncPair, to_dfs: bool) -> (&'a str, Vec<&str>) {
        let name = &pair.object.path[self.uri.len() + 1..];
        let (above, folder) = (folders_of(name).map(|folder| folder.trim_end_matches('/')), format!("{name}/"));
        if to_dfs {
            let entries = above.chain([&folder[..]]).filter_map(|name| self.stored.get(name));
            return (&pair.object.path, entries.map(|entry| entry.path.as_str()).collect());
        }
        // Some programs mark a folder with an empty object of its name.
        let is_file = |(name, object): &(&String, &Object)| object.bytes > 0 || !self.is_object_folder(name);
        let files = above.filter_map(|name| self.objects.get_key_value(name)).filter(is_file);
        let below = self.objects.range(folder.clone()..).take_while(|(other, _)| other.starts_with(&folder));
        (pair.path.as_str(), files.chain(below).map(|(_, object)| &object.path[..]).collect())
    }

    /// The outermost of what only the DFS has.
    fn extra_in_dfs(&self) -> impl Iterator<Item = &Entry> {
        let wanted: HashSet<&str> = self.objects.keys().flat_map(|name| folders_of(name).chain([&name[..]])).collect();
        let is_extra = move |name: &str| {
            !wanted.contains(name) && folders_of(name.trim_end_matches('/')).all(|folder| wanted.contains(folder))
        };
        self.stored.iter().filter(move |(name, _)| is_extra(name)).map(|(_, entry)| entry)
    }

    /// What only S3 has, with folders' markers after their files.
    fn extra_in_s3(&self) -> impl Iterator<Item = &Object> {
        self.objects
            .iter()
            .rev()
            .filter(|(name, _)| !name.is_empty() && !self.stored.contains_key(*name))
            .map(|it| it.1)
    }
}

/// There are at least `at_once` batches, if there are so many files.
fn batches(files: Vec<(SyncPair, u64)>, at_once: usize) -> Vec<Vec<(SyncPair, u64)>> {
    let most_files = (files.len() / at_once).clamp(1, MAX_SYNC_FILES);
    let (mut batches, mut open, mut bytes) = (Vec::new(), Vec::new(), 0);
    for file in files {
        if file.1 >= BATCH_BYTES {
            batches.push(vec![file]);
            continue;
        }
        bytes += file.1;
        open.push(file);
        if bytes >= BATCH_BYTES || open.len() == most_files {
            batches.push(std::mem::take(&mut open));
            bytes = 0;
        }
    }
    batches.extend((!open.is_empty()).then_some(open));
    batches
}
