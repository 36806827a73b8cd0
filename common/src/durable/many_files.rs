//! How many new files are made durable: one by one, or with their whole file system.

use std::fs::File;
use std::io;

/// For more files than this, one sync of their whole file system costs less than one for each.
const MAX_SYNCED_SINGLY: usize = 256;

/// How a set of new files is synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncPlan {
    EachFile,
    FileSystem,
}

impl SyncPlan {
    /// The cheaper way for these files. Only the first few hundred are counted.
    pub fn of(files: impl IntoIterator) -> Self {
        if files.into_iter().nth(MAX_SYNCED_SINGLY).is_some() { Self::FileSystem } else { Self::EachFile }
    }

    /// To be called for each file once it is written.
    pub fn after_file(self, file: &File) -> io::Result<()> {
        if self == Self::EachFile { file.sync_all() } else { Ok(()) }
    }

    /// To be called after the last file, with a folder of the same file system.
    pub fn after_all(self, folder: &File) -> io::Result<()> {
        if self == Self::FileSystem { Ok(rustix::fs::syncfs(folder)?) } else { Ok(()) }
    }
}
