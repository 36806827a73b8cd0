//! Putting a restored log in the place of a master's own, which is kept beside it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Context;
use chunkmill_common::durable::{Disk, RealDisk};
use chunkmill_common::replicated::LogError;

const LOG: &str = "raft";

/// A log that has been built in a master's folder, and is not in use yet.
pub struct NewLog {
    folder: PathBuf,
    draft: tempfile::TempDir,
}

impl NewLog {
    /// `restore` is given a folder that stands in for the master's.
    pub fn build(folder: &Path, restore: impl FnOnce(&Path) -> Result<(), LogError>) -> anyhow::Result<Self> {
        let draft = tempfile::tempdir_in(folder).with_context(|| format!("cannot write {}", folder.display()))?;
        restore(draft.path())?;
        Ok(Self { folder: folder.to_owned(), draft })
    }

    /// Returns where the former log has gone, if there was one.
    pub fn set_old_aside(&self) -> anyhow::Result<Option<PathBuf>> {
        let old = self.folder.join(LOG);
        let aside = self.folder.join(format!("{LOG}-until-{}", humantime::format_rfc3339_millis(SystemTime::now())));
        old.exists().then(|| self.rename(&old, &aside).map(|()| aside)).transpose()
    }

    pub fn install(&self) -> anyhow::Result<()> {
        self.rename(&self.draft.path().join(LOG), &self.folder.join(LOG))
    }

    fn rename(&self, from: &Path, to: &Path) -> anyhow::Result<()> {
        let renamed = fs::rename(from, to).and_then(|()| RealDisk.sync_folder(&self.folder));
        renamed.with_context(|| {
            format!("cannot replace the log in {}; mend that and restore again", self.folder.display())
        })
    }
}
