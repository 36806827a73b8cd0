//! Takes every master of a stopped local cluster back to a backup.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, ensure};
use chunkmill_common::durable::{Disk, RealDisk};
use chunkmill_common::identity::ClusterFolder;
use chunkmill_common::lock::FolderLock;
use chunkmill_common::replicated;

use super::LocalCluster;
use crate::cli::quote;
use crate::daemon;

const LOG: &str = "raft";

impl LocalCluster {
    /// Returns where the masters' former logs were set aside.
    pub fn restore(&self, backup: &Path) -> anyhow::Result<Vec<PathBuf>> {
        let masters = self.masters_and_nodes().0;
        ensure!(
            !masters.iter().any(|master| self.is_running(master)),
            "cannot restore a cluster that is running; stop it with \"chunkmill local down --dir {}\"",
            quote(&self.folder.to_string_lossy())
        );
        replicated::check_backup(backup, ClusterFolder::load(&self.folder)?.credentials.cluster_id())?;
        // Every new log is built before any is put in place, so that a bad backup or a full disk changes nothing.
        let mut drafts = Vec::new();
        for master in &masters {
            let folder = self.folder_of(master);
            let lock = FolderLock::acquire(&folder)?;
            let draft = tempfile::tempdir_in(&folder).with_context(|| format!("cannot write {}", folder.display()))?;
            daemon::master::restore(draft.path(), &self.master_addresses(), backup)?;
            drafts.push((folder, draft, lock));
        }
        let aside = format!("{LOG}-until-{}", humantime::format_rfc3339_millis(SystemTime::now()));
        let mut former = Vec::new();
        for (folder, ..) in drafts.iter().filter(|(folder, ..)| folder.join(LOG).exists()) {
            rename(&folder.join(LOG), folder, &aside)?;
            former.push(folder.join(&aside));
        }
        for (folder, draft, _) in &drafts {
            rename(&draft.path().join(LOG), folder, LOG)?;
        }
        Ok(former)
    }
}

fn rename(from: &Path, folder: &Path, name: &str) -> anyhow::Result<()> {
    fs::rename(from, folder.join(name))
        .and_then(|()| RealDisk.sync_folder(folder))
        .with_context(|| format!("cannot replace the log in {}; mend that and restore again", folder.display()))
}
