//! Local files cannot be pinned, so a job records the version of each input file, and fails rather than
//! mix two versions.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard};

pub const CHANGED: &str = "it has changed since the job was submitted; run the job again";

/// The version of each input file, by path. Clones share the map.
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

    /// Whether the bytes of this version are still there. A file that has grown is assumed to have been appended to.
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

    /// The first of `paths` that was overwritten in place, perhaps while a task had it open.
    pub fn rewritten<'a>(&self, mut paths: impl Iterator<Item = &'a str>) -> Option<&'a str> {
        let noted = self.noted();
        paths.find(|&path| match (noted.get(path), fs::metadata(path).map(|now| InputVersion::of(&now))) {
            (Some(then), Ok(now)) => then.inode == now.inode && !then.is_prefix_of(now),
            _ => false,
        })
    }
}
