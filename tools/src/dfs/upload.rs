//! Sends local files into the DFS: a large one as a stream, and small ones in packs.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use chunkmill_dfs::{Client, DfsPath, EntryKind, HoldId, Place, WriteOptions};
use chunkmill_dfs_client::{Pack, WriterExt};

use super::batch::{self, FileBatch};
use super::local_tree::{self, PIPE_SIZE, STANDARD_INPUT};
use super::merge_plan::CopyItem;
use super::remote::dfs_path;
use crate::cli::{Interrupts, Progress};

/// How long a failed command tries to tell the master to drop its holds and writes. They expire in any case.
pub const CLEANUP_LIMIT: Duration = Duration::from_secs(2);

pub type LocalItem = CopyItem<PathBuf>;

pub fn progress<'a>(items: impl IntoIterator<Item = &'a LocalItem>) -> Progress {
    Progress::bytes(items.into_iter().map(|item| (item.size != PIPE_SIZE).then_some(item.size)).sum())
}

/// Batches the files in order of path, which is how they will be read. Each empty folder then gets a batch of its own.
pub fn batches(items: &[LocalItem]) -> Vec<FileBatch<&LocalItem>> {
    let (mut files, mut folders): (Vec<_>, Vec<_>) = items.iter().partition(|item| item.kind == EntryKind::File);
    files.sort_by_key(|file| file.target.as_os_str());
    let mut parents: Vec<_> = items.iter().filter_map(|item| item.target.parent()).collect();
    parents.dedup_by_key(|parent| parent.as_os_str());
    let parents = HashSet::<_>::from_iter(parents);
    folders.retain(|folder| !parents.contains(folder.target.as_path()));
    let mut batches = batch::group(files, |file| (file.size, file.target.as_os_str().len()));
    batches.extend(folders.into_iter().map(|folder| FileBatch { files: vec![folder], bytes: 0 }));
    batches
}

/// Makes items at their targets' paths, in a hold or in the main tree.
pub struct Uploader<'a> {
    pub client: &'a Client,
    pub hold: Option<HoldId>,
    pub options: WriteOptions,
    pub progress: &'a Progress,
}

impl Uploader<'_> {
    /// The items are all or some of a batch.
    pub async fn send(&self, items: &[&LocalItem]) -> anyhow::Result<()> {
        match items {
            [] => Ok(()),
            [item] => self.send_one(item).await,
            files => self.send_pack(files).await,
        }
    }

    /// For a command that sends nothing else. If it is interrupted, its error says `if_interrupted`.
    pub async fn send_alone(&self, item: &LocalItem, if_interrupted: &'static str) -> anyhow::Result<()> {
        let result = Interrupts::catch()?.guard(if_interrupted, self.send_one(item)).await;
        if result.is_err() {
            // A dropped writer gives its write up in the background, and one round trip lets that go out.
            let _ = tokio::time::timeout(CLEANUP_LIMIT, self.client.stat(DfsPath::root())).await;
        }
        result
    }

    async fn send_one(&self, item: &LocalItem) -> anyhow::Result<()> {
        let path = dfs_path(&item.target)?;
        let place = self.hold.map_or_else(|| Place::from(&path), |hold| Place::in_hold(hold, path.clone()));
        if item.kind == EntryKind::Folder {
            return Ok(self.client.make_folders(place).await?);
        }
        let unreadable = |error| local_tree::unreadable(&item.source, &error);
        let source = open(item).await?.map_err(unreadable)?;
        self.progress.set_message(path.to_string());
        let mut writer = self.client.create(place, self.options).await?;
        if item.size != PIPE_SIZE {
            writer.check_quota(item.size).await?;
        }
        writer.write_from(source, |bytes| self.progress.inc(bytes)).await?.map_err(unreadable)?;
        writer.finish().await?;
        Ok(())
    }

    async fn send_pack(&self, files: &[&LocalItem]) -> anyhow::Result<()> {
        let bytes: u64 = files.iter().map(|file| file.size).sum();
        let paths: Vec<_> = files.iter().map(|file| (file.source.clone(), file.target.clone())).collect();
        let read = move || {
            let mut pack = Pack::with_capacity(bytes as usize);
            for (source, target) in paths {
                let target = dfs_path(&target)?;
                // Through `take`, the file is not asked for its length and position first.
                let added = File::open(&source).and_then(|file| pack.add(target, file.take(u64::MAX)));
                added.map_err(|error| local_tree::unreadable(&source, &error))?;
            }
            anyhow::Ok(pack)
        };
        let pack = tokio::task::spawn_blocking(read).await??;
        self.progress.set_message(files[0].target.display().to_string());
        pack.write(self.client, self.hold, self.options).await?;
        self.progress.inc(bytes);
        Ok(())
    }
}

async fn open(item: &LocalItem) -> anyhow::Result<std::io::Result<Box<dyn Read + Send>>> {
    if item.source.as_os_str() == STANDARD_INPUT {
        return Ok(Ok(Box::new(std::io::stdin())));
    }
    // Opening a named pipe waits for its writer.
    let path = item.source.clone();
    Ok(tokio::task::spawn_blocking(|| Ok(Box::new(File::open(path)?) as _)).await?)
}
