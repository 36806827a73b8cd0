//! Takes every master of a stopped local cluster back to a backup.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use chunkmill_common::identity::ClusterFolder;
use chunkmill_common::lock::FolderLock;
use chunkmill_common::replicated;
use chunkmill_mapreduce::master::Cluster;

use super::LocalCluster;
use crate::cli::quote;
use crate::daemon::NewLog;

impl LocalCluster {
    /// Returns where the masters' former logs were set aside.
    pub fn restore(&self, backup: &Path) -> anyhow::Result<Vec<PathBuf>> {
        let masters = self.in_service().0;
        ensure!(
            !masters.iter().any(|master| self.is_running(master)),
            "cannot restore a cluster that is running; stop it with \"chunkmill local down --dir {}\"",
            quote(&self.folder.to_string_lossy())
        );
        replicated::check_backup(backup, ClusterFolder::load(&self.folder)?.credentials.cluster_id())?;
        // Every new log is built before any is put in place, so that a bad backup or a full disk changes nothing.
        let (mut logs, mut locks) = (Vec::new(), Vec::new());
        for folder in masters.iter().map(|master| self.folder_of(master)) {
            locks.push(FolderLock::acquire(&folder)?);
            let restore = |draft: &Path| replicated::restore::<Cluster>(draft, &self.master_addresses(), backup);
            logs.push(NewLog::build(&folder, restore)?);
        }
        let former = logs.iter().filter_map(|log| log.set_old_aside().transpose()).collect::<Result<_, _>>()?;
        logs.iter().try_for_each(NewLog::install)?;
        Ok(former)
    }
}
