//! Tells which local files have the same content as their namesakes in the DFS.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use chunkmill_dfs::{Client, DfsPath, Entry, EntryKind, Hidden};
use chunkmill_dfs_client::{BatchExt, Fingerprint};

use crate::dfs::upload::LocalItem;
use crate::dfs::{local_tree, remote};

/// What the DFS has at a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RemoteEntry {
    Folder,
    File(Fingerprint),
}

impl RemoteEntry {
    pub fn kind(&self) -> EntryKind {
        if *self == Self::Folder { EntryKind::Folder } else { EntryKind::File }
    }
}

/// All that is at or under `top`.
pub async fn present(client: &Client, top: &DfsPath) -> anyhow::Result<HashMap<PathBuf, RemoteEntry>> {
    let Some(entry) = client.try_stat(top).await? else { return Ok(HashMap::new()) };
    let (entries, files) =
        tokio::try_join!(client.walk(top, Hidden::Include), client.walk_files(top, Hidden::Include))?;
    let folders =
        entries.into_iter().chain([entry]).filter(Entry::is_folder).map(|entry| (entry.path, RemoteEntry::Folder));
    let files = files.into_iter().map(|file| {
        let present = RemoteEntry::File(Fingerprint::stored(&file));
        (file.path, present)
    });
    Ok(folders.chain(files).map(|(path, present)| (path.as_str().into(), present)).collect())
}

enum Comparison {
    Same,
    Different,
    /// Only reading the stored file can tell whether it has this fingerprint.
    Unknown(Fingerprint),
}

/// Separates the local items that the DFS has as they are from those that it lacks or holds differently.
pub async fn split_unchanged<'a>(
    client: &Client,
    items: Vec<&'a LocalItem>,
    present: &HashMap<PathBuf, RemoteEntry>,
) -> anyhow::Result<(Vec<&'a LocalItem>, Vec<&'a LocalItem>)> {
    let facts: Vec<_> =
        items.iter().map(|item| (item.source.clone(), item.size, present.get(&item.target).copied())).collect();
    let compare_all = move || facts.into_iter().map(|(path, size, present)| compare(&path, size, present)).collect();
    let comparisons: anyhow::Result<Vec<_>> = tokio::task::spawn_blocking(compare_all).await?;
    let comparisons = comparisons?;

    let unknown = items.iter().zip(&comparisons).filter(|(_, comparison)| matches!(comparison, Comparison::Unknown(_)));
    let paths = unknown.map(|(item, _)| remote::dfs_path(&item.target)).collect::<Result<Vec<_>, _>>()?;
    let read_back = async { Fingerprint::read_each(client, &client.describe_each(&paths).await?).await };
    // What cannot be read back counts as different, so an upload mends a file that has lost its replicas.
    let mut read_back = read_back.await.unwrap_or_default().into_iter();

    let mut are_there = comparisons.into_iter().map(|comparison| match comparison {
        Comparison::Same => true,
        Comparison::Different => false,
        Comparison::Unknown(local) => read_back.next() == Some(local),
    });
    Ok(items.into_iter().partition(|_| are_there.next() == Some(true)))
}

fn compare(path: &Path, size: u64, present: Option<RemoteEntry>) -> anyhow::Result<Comparison> {
    let stored = match present {
        Some(RemoteEntry::Folder) => return Ok(Comparison::Same),
        Some(RemoteEntry::File(stored)) if stored.length() == size => stored,
        _ => return Ok(Comparison::Different),
    };
    let buffered = |file| BufReader::with_capacity(size.clamp(1, 256 << 10) as usize, file);
    let local = File::open(path).map(buffered).and_then(Fingerprint::compute);
    let local = local.map_err(|error| local_tree::unreadable(path, &error))?;
    Ok(match stored.matches(local) {
        Some(true) => Comparison::Same,
        Some(false) => Comparison::Different,
        None => Comparison::Unknown(local),
    })
}
