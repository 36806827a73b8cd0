//! Syncs a DFS folder to a local one. No link below that folder is followed, so nothing outside it is changed.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use chunkmill_common::durable::SyncPlan;
use chunkmill_daemon::folders::marks_cluster_data;
use chunkmill_dfs::{Client, DfsPath, Entry, EntryKind, FileDescription};
use chunkmill_dfs_client::Fingerprint;
use walkdir::WalkDir;

use super::compare::{RemoteEntry, split_unchanged};
use super::report::{SyncOptions, SyncReport};
use crate::cli::{Interrupts, Progress};
use crate::dfs::download::{self, Download};
use crate::dfs::file_version::FileVersion;
use crate::dfs::local_target::{self, StagingFolder, cannot_write};
use crate::dfs::merge_plan::{self, CopyItem};
use crate::dfs::upload::LocalItem;
use crate::dfs::{batch, local_tree, remote, transfer};

/// A file of the DFS folder, with its number among them, which names it in the staging folder.
struct SourceFile<'a> {
    number: usize,
    version: &'a FileDescription,
    target: &'a Path,
    /// The size of the file that is at the target already.
    local_size: Option<u64>,
}

pub async fn sync(
    client: &Client,
    folder: &DfsPath,
    local: &Path,
    SyncOptions { delete, dry_run, .. }: SyncOptions,
) -> anyhow::Result<SyncReport> {
    let top = client.stat(folder).await?;
    ensure!(top.is_folder(), "{folder} is a file, and a folder is needed; use \"dfs get\"");
    ensure!(
        !local_target::is_stream(local),
        "{} is a stream, and a folder is needed; use \"dfs get\"",
        local.display()
    );
    if delete {
        check_all_is_visible(client, folder).await?;
    }
    let items = remote::tree(client, top, local.components().collect()).await?;
    let entries = Vec::from_iter(items.iter().map(|item| item.source.clone()).filter(|entry| !entry.is_folder()));
    let versions = FileVersion::of_all(client, &entries).await?;
    let (items, (sizes, extra)) = tokio::task::spawn_blocking(move || {
        let (sizes, extra) = survey(&items, delete)?;
        extra.iter().try_for_each(|path| check_holds_no_cluster(path))?;
        anyhow::Ok((items, (sizes, extra)))
    })
    .await??;

    let (folders, files): (Vec<_>, Vec<_>) =
        items.iter().zip(sizes).partition(|(item, _)| item.kind == EntryKind::Folder);
    let files = files.into_iter().zip(&versions).enumerate().map(|(number, ((item, local_size), version))| {
        SourceFile { number, version: &version.file, target: &item.target, local_size }
    });
    let batches = batch::group(files, |file| (file.version.length, 0));
    let mut interrupts = Interrupts::catch()?;
    let mut staging = None;
    if !dry_run {
        local_target::make_folders(folders.iter().filter(|(_, size)| size.is_none()).map(|(item, _)| &*item.target))?;
        staging = Some(StagingFolder::beside(local)?);
    }
    let progress = Progress::bytes(Some(versions.iter().map(|version| version.file.length).sum()));
    let report = RefCell::new(SyncReport::default());
    let copy_all = transfer::for_each(batches, async |files| {
        let (same, different) = split_same(client, files).await?;
        progress.inc(same.iter().map(|file| file.version.length).sum());
        if let Some(staging) = &staging {
            fetch(client, &different, staging, &progress).await?;
        }
        let mut report = report.borrow_mut();
        report.unchanged += same.len() as u64;
        different.iter().for_each(|file| report.add_sent(file.target.to_owned(), file.version.length));
        Ok(())
    });
    interrupts.guard("run this again to fetch the rest", copy_all).await?;
    drop(staging);

    let mut report = report.into_inner();
    report.deleted = extra;
    if dry_run {
        return Ok(report);
    }
    // The path that was typed may lead through something that is about to be removed.
    let resolved = local.canonicalize().with_context(|| cannot_write(local))?;
    for path in &report.deleted {
        let path = resolved.join(path.strip_prefix(local)?);
        let removal = async { tokio::task::spawn_blocking(move || remove(&path)).await? };
        interrupts.guard("run this again to remove the rest", removal).await?;
    }
    Ok(report)
}

/// A user may list a folder that only leads to their grants, but the listing leaves out the rest, which would seem to
/// be gone. Unlike a listing, an attribute takes the right to read the whole folder.
async fn check_all_is_visible(client: &Client, folder: &DfsPath) -> anyhow::Result<()> {
    match client.attribute(folder, "").await {
        Err(error) if error.is_denied() => anyhow::bail!(
            "you may read only part of {folder}, so --delete cannot tell what it lacks; sync a folder that you may read"
        ),
        answer => Ok(answer.map(drop)?),
    }
}

/// A home folder, for one, may hold a cluster, and with it the only copy of all that is not being downloaded.
fn check_holds_no_cluster(extra: &Path) -> anyhow::Result<()> {
    let mut below = WalkDir::new(extra).follow_root_links(false).into_iter().flatten();
    let Some(mark) = below.find(|entry| marks_cluster_data(entry.path())) else { return Ok(()) };
    let folder = mark.path().parent().unwrap_or(extra).display();
    anyhow::bail!("--delete would remove the data that a cluster keeps in {folder}; sync to another folder")
}

/// Refuses what is in the way, before anything changes. Returns the size of what is at each item's target, and with
/// `delete` the outermost local paths that are no item's target.
fn survey(items: &[CopyItem<Entry>], delete: bool) -> anyhow::Result<(Vec<Option<u64>>, Vec<PathBuf>)> {
    let (mut sizes, mut listed) = (Vec::new(), HashSet::new());
    for CopyItem { target, kind, depth, .. } in items {
        let found = existing(target, *depth == 0)?;
        let other_kind = found.as_ref().map(local_tree::kind_of).filter(|found| found != kind);
        merge_plan::check_target(target, *kind, other_kind, true)?;
        if found.is_some() {
            // Otherwise one local file could stand for two of the DFS, or be removed under its other name.
            ensure!(
                *depth == 0 || listed.remove(target),
                "this disk has {} under another spelling, such as in another case; rename it",
                target.display()
            );
            if *kind == EntryKind::Folder {
                let entries = fs::read_dir(target).and_then(Iterator::collect::<io::Result<Vec<_>>>);
                let entries = entries.map_err(|error| local_tree::unreadable(target, &error))?;
                listed.extend(entries.iter().map(fs::DirEntry::path));
            }
        }
        sizes.push(found.map(|found| found.len()));
    }
    Ok((sizes, listed.into_iter().filter(|path| delete && !local_target::is_staging(path)).collect()))
}

/// The file or folder at a target. Only the folder that the user has named may be a link.
fn existing(target: &Path, is_top: bool) -> anyhow::Result<Option<Metadata>> {
    let found = match if is_top && target.is_dir() { fs::metadata(target) } else { fs::symlink_metadata(target) } {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        found => found.with_context(|| cannot_write(target))?,
    };
    let what = if found.is_symlink() { "a symbolic link" } else { "a pipe, a socket or a device" };
    ensure!(
        found.is_file() || found.is_dir(),
        "{} is {what}, which is never replaced; remove it first",
        target.display()
    );
    Ok(Some(found))
}

/// Separates the files whose targets have their content already from the others.
async fn split_same<'a>(
    client: &Client,
    files: Vec<SourceFile<'a>>,
) -> anyhow::Result<(Vec<SourceFile<'a>>, Vec<SourceFile<'a>>)> {
    let (mut local, mut present) = (Vec::new(), HashMap::new());
    for SourceFile { version, target, local_size, .. } in &files {
        if let Some(size) = *local_size {
            let stored = PathBuf::from(version.path.as_str());
            present.insert(stored.clone(), RemoteEntry::File(Fingerprint::stored(version)));
            local.push(LocalItem { source: target.into(), target: stored, kind: EntryKind::File, size, depth: 0 });
        }
    }
    let (same, _) = split_unchanged(client, local.iter().collect(), &present).await?;
    let same: HashSet<&Path> = same.into_iter().map(|item| item.source.as_path()).collect();
    Ok(files.into_iter().partition(|file| same.contains(file.target)))
}

/// Each file takes its name only once it is whole and on the disk.
async fn fetch(
    client: &Client,
    files: &[SourceFile<'_>],
    staging: &StagingFolder,
    progress: &Progress,
) -> anyhow::Result<()> {
    if files.is_empty() {
        return Ok(());
    }
    let names = Vec::from_iter(files.iter().map(|file| PathBuf::from(file.number.to_string())));
    let downloads =
        files.iter().zip(&names).map(|(file, staged)| Download { version: file.version, staged, target: file.target });
    let syncs = SyncPlan::of(files);
    download::fetch(client, &Vec::from_iter(downloads), staging, syncs, progress).await?;
    staging.finish_syncs(syncs).await?;
    // Each target is looked at just before its move, so that two names that the disk takes for one are noticed.
    let mut taken = None;
    let moves = files.iter().zip(&names).map_while(|(file, staged)| {
        taken = Some(file.target).filter(|target| file.local_size.is_none() && target.symlink_metadata().is_ok());
        taken.is_none().then_some((staged.as_path(), file.target))
    });
    staging.publish(moves)?;
    taken.map_or(Ok(()), |target| {
        let cause = "it has just been made, or this disk takes another name for the same";
        anyhow::bail!("{}: {cause}; run this again, or rename it in the DFS", cannot_write(target))
    })
}

fn remove(path: &Path) -> anyhow::Result<()> {
    let removed = path
        .symlink_metadata()
        .and_then(|found| if found.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) });
    match removed {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display())),
    }
}
