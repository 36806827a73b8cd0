//! Checks a whole upload or copy against the quotas before any of it is made.
//!
//! The master checks each step again. But a command that it stopped halfway would have sent its bytes for nothing, or
//! have left a part of its files.

use chunkmill_dfs::{Client, DfsPath, EntryKind};
use chunkmill_dfs_client::{BatchExt, QuotaExt};
use chunkmill_dfs_state::QuotaUse;

use super::local_tree::PIPE_SIZE;
use super::merge_plan::CopyItem;
use super::remote::dfs_path;

/// Each item is taken to replace the file at its target, or to join the folder there.
pub async fn check<T>(client: &Client, items: &[CopyItem<T>]) -> anyhow::Result<()> {
    let mut quotas = client.quotas().await?;
    let covers = |folder: &DfsPath, item: &CopyItem<T>| {
        item.target.strip_prefix(folder.as_str()).is_ok_and(|rest| !rest.as_os_str().is_empty())
    };
    // The tops are few, so an administrator's many quotas are not compared with every item.
    let tops = Vec::from_iter(items.iter().filter(|item| item.depth == 0));
    quotas.retain(|status| {
        let folder = std::path::Path::new(status.path.as_str());
        tops.iter().any(|top| top.target.starts_with(folder) || folder.starts_with(&top.target))
    });
    for status in quotas.iter().rev() {
        let covered = Vec::from_iter(items.iter().filter(|item| covers(&status.path, item)));
        let size = |item: &&CopyItem<T>| match item.kind {
            EntryKind::Folder => QuotaUse::FOLDER,
            EntryKind::File => QuotaUse::file(if item.size == PIPE_SIZE { 0 } else { item.size }),
        };
        let added = covered.iter().map(size).fold(QuotaUse::default(), |sum, size| sum + size);
        if status.check(added, QuotaUse::default()).is_ok() {
            continue;
        }
        let targets = covered.iter().map(|item| dfs_path(&item.target)).collect::<anyhow::Result<Vec<_>>>()?;
        let replaced = client.try_stat_each(&targets).await?.into_iter().flatten();
        status.check(added, replaced.fold(QuotaUse::default(), |sum, entry| sum + QuotaUse::file(entry.size)))?;
    }
    Ok(())
}
