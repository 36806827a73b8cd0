//! Gives every master of a stopped local cluster a new log: from a backup, or from what is left of the metadata.

use std::path::Path;

use anyhow::ensure;
use chunkmill_common::identity::{Authority, ClusterFolder, ClusterId};
use chunkmill_common::lock::FolderLock;
use chunkmill_common::shell::quote;
use chunkmill_mapreduce_state::Cluster;
use chunkmill_raft::StateBackup;

use super::LocalCluster;
use crate::notice::Notify;
use crate::recovery::metadata_search::{MetadataSearch, MetadataSources};
use crate::recovery::restored_log::RestoredLog;

impl LocalCluster {
    /// Takes the stopped cluster back to a backup.
    pub fn restore(&self, backup: &Path, notify: Notify<'_>) -> anyhow::Result<()> {
        let _locks = self.lock_masters("restore")?;
        chunkmill_raft::check_backup(backup, self.id()?)?;
        self.replace_logs(&StateBackup::read(backup)?, notify)
    }

    /// Gives every master of the stopped cluster the latest metadata that any master or node has.
    pub async fn recover(&self, sources: MetadataSources, notify: Notify<'_>) -> anyhow::Result<()> {
        let mut search = MetadataSearch::new(sources, notify);
        let (_locks, id) = (self.lock_masters("recover")?, self.id()?);
        let (masters, nodes) = self.in_service();
        for master in &masters {
            search.read_master(&master.name, &self.folder_of(master), Some(id)).await?;
        }
        for node in &nodes {
            search.read_node(&node.name, &self.folder_of(node));
        }
        let authority = |found: Option<Authority>| Ok(found.map_or_else(|| Authority::load(&self.folder), Ok)?);
        self.replace_logs(&search.finish(id, &self.folder, authority).await?, notify)
    }

    fn id(&self) -> anyhow::Result<ClusterId> {
        Ok(ClusterFolder::load(&self.folder)?.credentials.cluster_id())
    }

    fn lock_masters(&self, verb: &str) -> anyhow::Result<Vec<FolderLock>> {
        let masters = self.in_service().0;
        ensure!(
            !masters.iter().any(|master| self.is_running(master)),
            "cannot {verb} a cluster that is running; stop it with \"chunkmill local down --dir {}\"",
            quote(&self.folder.to_string_lossy())
        );
        masters.iter().map(|master| Ok(FolderLock::acquire(self.folder_of(master))?)).collect()
    }

    /// Every new log is built before any is put in place, so that a full disk changes nothing.
    fn replace_logs(&self, state: &StateBackup<Cluster>, notify: Notify<'_>) -> anyhow::Result<()> {
        let build = |master| RestoredLog::build(&self.folder_of(master), state, &self.master_addresses());
        let masters = self.in_service().0;
        let logs = masters.iter().map(build).collect::<anyhow::Result<Vec<_>>>()?;
        logs.iter().try_for_each(|log| log.set_old_aside(notify))?;
        logs.iter().try_for_each(RestoredLog::install)
    }
}
