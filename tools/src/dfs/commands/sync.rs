//! `dfs sync`: sends the files of a local folder that the DFS lacks or holds differently.

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use chunkmill_common::units::{count, size};
use chunkmill_dfs::{Client, DfsPath, Entry, EntryKind, Hidden, IfExists, WriteOptions};
use chunkmill_dfs_client::{BatchExt, Fingerprint};
use serde_json::json;

use crate::cli::{Stdout, print_json};
use crate::dfs::upload::{self, LocalItem, Uploader};
use crate::dfs::{local_tree, merge_plan, remote, transfer};

/// Upload a local folder's new and changed files, and skip the rest
///
/// Files are compared by a 128-bit hash of their content. Each file, or pack of small files, appears as soon as it is
/// sent, so running this again resumes an upload. Files that differ are replaced and go to the trash; nothing else is
/// removed.
#[derive(clap::Args)]
pub struct SyncArgs {
    /// How many copies to keep of what is sent [default: the cluster's "replicas"]
    #[arg(long, value_name = "N", value_parser = remote::copies())]
    replicas: Option<u8>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[arg(value_parser = crate::cli::local_path())]
    local_dir: PathBuf,
    #[arg(value_parser = remote::absolute)]
    dir: String,
}

impl SyncArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let is_folder = local_tree::kind_at(&self.local_dir)? == EntryKind::Folder;
        ensure!(is_folder, "{} is a file, and a folder is needed; use \"dfs put\"", self.local_dir.display());
        let folder = DfsPath::parse(&self.dir)?;
        let items = local_tree::scan(&self.local_dir, folder.as_str().as_ref())?;
        let present = present(client, &folder).await?;
        let kinds =
            async |paths: &[&Path]| Ok(paths.iter().map(|path| present.get(*path).map(RemoteEntry::kind)).collect());
        merge_plan::plan(&items, true, kinds).await?;

        let options = WriteOptions::default().replicas(self.replicas).if_exists(IfExists::ReplaceFile);
        let progress = upload::progress(&items);
        let uploader = Uploader { client, hold: None, options, progress: &progress };
        let (sent, sent_bytes, unchanged) = (Cell::new(0), Cell::new(0), Cell::new(0));
        let files = |items: &[&LocalItem]| items.iter().filter(|item| item.kind == EntryKind::File).count() as u64;
        let bytes = |items: &[&LocalItem]| items.iter().map(|item| item.size).sum::<u64>();
        transfer::for_each(upload::batches(&items), async |batch| {
            let (there, missing) = split_unchanged(client, batch, &present).await?;
            progress.inc(bytes(&there));
            uploader.send(&missing).await?;
            unchanged.update(|count| count + files(&there));
            sent.update(|count| count + files(&missing));
            sent_bytes.update(|count| count + bytes(&missing));
            Ok(())
        })
        .await?;
        drop(progress);

        let (sent, sent_bytes, unchanged) = (sent.get(), sent_bytes.get(), unchanged.get());
        if self.json {
            return print_json(&json!({ "sent": sent, "sent_bytes": sent_bytes, "unchanged": unchanged }));
        }
        Ok(Stdout::line(format_args!("{} sent ({}), {unchanged} unchanged", count(sent, "file"), size(sent_bytes)))?)
    }
}

/// What the DFS has at a path.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RemoteEntry {
    Folder,
    File(Fingerprint),
}

impl RemoteEntry {
    fn kind(&self) -> EntryKind {
        if *self == Self::Folder { EntryKind::Folder } else { EntryKind::File }
    }
}

async fn present(client: &Client, top: &DfsPath) -> anyhow::Result<HashMap<PathBuf, RemoteEntry>> {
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

/// Separates the items that are there already from those that must be sent.
async fn split_unchanged<'a>(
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
    // What cannot be read back is sent, which also mends a file that has lost its replicas.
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
