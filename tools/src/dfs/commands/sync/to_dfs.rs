//! Syncs a local folder to the DFS.

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use chunkmill_dfs::{Client, DfsPath, EntryKind, IfExists, Removal, WriteOptions};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::compare::{RemoteEntry, present, split_unchanged};
use super::report::{SyncOptions, SyncReport};
use crate::dfs::upload::{self, LocalItem, Uploader};
use crate::dfs::{local_tree, merge_plan, remote, transfer};

pub async fn sync(
    client: &Client,
    local: &Path,
    folder: &DfsPath,
    replicas: Option<u8>,
    SyncOptions { delete, dry_run, .. }: SyncOptions,
) -> anyhow::Result<SyncReport> {
    let is_folder = local_tree::kind_at(local)? == EntryKind::Folder;
    ensure!(is_folder, "{} is a file, and a folder is needed; use \"dfs put\"", local.display());
    let items = local_tree::scan(local, folder.as_str().as_ref())?;
    let present = present(client, folder).await?;
    let kinds =
        async |paths: &[&Path]| Ok(paths.iter().map(|path| present.get(*path).map(RemoteEntry::kind)).collect());
    merge_plan::plan(&items, true, kinds).await?;

    let options = WriteOptions::default().replicas(replicas).if_exists(IfExists::ReplaceFile);
    let progress = upload::progress(&items);
    let uploader = Uploader { client, hold: None, options, progress: &progress };
    let report = RefCell::new(SyncReport::default());
    let is_file = |item: &&LocalItem| item.kind == EntryKind::File;
    transfer::for_each(upload::batches(&items), async |batch| {
        let (there, missing) = split_unchanged(client, batch, &present).await?;
        progress.inc(there.iter().map(|item| item.size).sum());
        if !dry_run {
            uploader.send(&missing).await?;
        }
        let mut report = report.borrow_mut();
        report.unchanged += there.into_iter().filter(is_file).count() as u64;
        missing.into_iter().filter(is_file).for_each(|file| report.add_sent(file.target.clone(), file.size));
        Ok(())
    })
    .await?;

    let mut report = report.into_inner();
    if delete {
        let wanted: HashSet<&Path> = items.iter().map(|item| item.target.as_path()).collect();
        let is_outermost = |path: &PathBuf| path.parent().is_some_and(|parent| wanted.contains(parent));
        report.deleted =
            present.into_keys().filter(|path| !wanted.contains(path.as_path()) && is_outermost(path)).collect();
    }
    if !dry_run {
        remove_all(client, &report.deleted).await?;
    }
    Ok(report)
}

pub async fn remove_all(client: &Client, paths: &[PathBuf]) -> anyhow::Result<()> {
    stream::iter(paths)
        .map(|path| remove(client, path))
        .buffer_unordered(transfer::REQUESTS_AT_ONCE)
        .try_collect()
        .await
}

async fn remove(client: &Client, path: &Path) -> anyhow::Result<()> {
    match client.remove(remote::dfs_path(path)?, Removal::default().recursive(true)).await {
        Err(error) if error.is_not_found() => Ok(()),
        removed => Ok(removed?),
    }
}
