//! Puts a restored log in the place of a master's own, which is kept beside it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::notice::{Notice, Notify};
use anyhow::Context;
use chunkmill_common::durable::{Disk, RealDisk};
use chunkmill_common::identity::MasterAddress;
use chunkmill_mapreduce_state::Cluster;
use chunkmill_raft::StateBackup;

const LOG: &str = "raft";
/// The folder in which the new log is built. The log appears there only when it is whole.
const DRAFT: &str = "restoring";

/// A log that has been built in a master's folder, which the caller has locked, and is not in use yet.
pub struct RestoredLog {
    folder: PathBuf,
}

impl RestoredLog {
    pub fn build(folder: &Path, state: &StateBackup<Cluster>, masters: &[MasterAddress]) -> anyhow::Result<Self> {
        Self::finish_interrupted(folder)?;
        let log = Self { folder: folder.to_owned() };
        state.restore(folder.join(DRAFT), masters)?;
        Ok(log)
    }

    /// Installs a log whose predecessor has been set aside already, and removes any other draft.
    pub fn finish_interrupted(folder: &Path) -> anyhow::Result<()> {
        let log = Self { folder: folder.to_owned() };
        if log.is_due() { log.install() } else { Ok(()) }
    }

    pub fn set_old_aside(&self, notify: Notify<'_>) -> anyhow::Result<()> {
        if chunkmill_raft::is_formed(&self.folder) {
            let name = format!("{LOG}-until-{}", humantime::format_rfc3339_millis(SystemTime::now()));
            self.rename(&self.folder.join(LOG), &self.folder.join(&name))?;
            notify(Notice::FormerLogKept { folder: self.folder.join(name) });
        }
        Ok(())
    }

    pub fn install(&self) -> anyhow::Result<()> {
        self.rename(&self.folder.join(DRAFT).join(LOG), &self.folder.join(LOG))
    }

    fn is_due(&self) -> bool {
        chunkmill_raft::is_formed(self.folder.join(DRAFT)) && !chunkmill_raft::is_formed(&self.folder)
    }

    fn rename(&self, from: &Path, to: &Path) -> anyhow::Result<()> {
        let renamed = fs::rename(from, to).and_then(|()| RealDisk.sync_folder(&self.folder));
        renamed.with_context(|| {
            format!("cannot replace the log in {}; mend that and run this again", self.folder.display())
        })
    }
}

impl Drop for RestoredLog {
    fn drop(&mut self) {
        if !self.is_due() {
            // If the draft cannot be removed, the next restore fails and names it.
            let _ = fs::remove_dir_all(self.folder.join(DRAFT));
        }
    }
}
