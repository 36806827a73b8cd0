//! Local files cannot be pinned, so a job notes which version of each it was given, and fails rather than mix two.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard};

pub const CHANGED: &str = "it has changed since the job was submitted; run the job again";

/// Clones share what has been noted.
#[derive(Clone, Default)]
pub struct InputVersions(Arc<Mutex<HashMap<String, InputVersion>>>);

#[derive(Clone, Copy, PartialEq, Eq)]
struct InputVersion {
    inode: u64,
    bytes: u64,
    modified: (i64, i64),
}

impl InputVersion {
    fn of(metadata: &Metadata) -> Self {
        Self { inode: metadata.ino(), bytes: metadata.len(), modified: (metadata.mtime(), metadata.mtime_nsec()) }
    }

    /// A file that has grown is taken for a log that was appended to, whose earlier bytes are unchanged.
    fn is_prefix_of(self, now: Self) -> bool {
        self == now || (self.inode == now.inode && self.bytes < now.bytes)
    }
}

impl InputVersions {
    fn noted(&self) -> MutexGuard<'_, HashMap<String, InputVersion>> {
        self.0.lock().expect("not poisoned")
    }

    pub fn note(&self, path: &str, metadata: &Metadata) {
        self.noted().entry(path.to_owned()).or_insert_with(|| InputVersion::of(metadata));
    }

    pub fn is_current(&self, path: &str, metadata: &Metadata) -> bool {
        self.noted().get(path).is_none_or(|then| then.is_prefix_of(InputVersion::of(metadata)))
    }

    /// A file that was written to in place, and so perhaps under a task that had it open.
    pub fn rewritten<'a>(&self, mut paths: impl Iterator<Item = &'a str>) -> Option<&'a str> {
        let noted = self.noted();
        paths.find(|&path| match (noted.get(path), fs::metadata(path).map(|now| InputVersion::of(&now))) {
            (Some(then), Ok(now)) => then.inode == now.inode && !then.is_prefix_of(now),
            _ => false,
        })
    }
}
