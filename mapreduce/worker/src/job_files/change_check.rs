//! Notices when a task has changed its job's shipped files, which all the job's tasks on a worker share.
//!
//! Modes cannot prevent that, since they bind neither root nor the files' owner.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use chunkmill_mapreduce_protocol::failure::{Failure, FailureCause};
use chunkmill_mapreduce_protocol::spec::{Packing, ShippedFile};
use walkdir::WalkDir;

use super::path_of;

/// Python keeps compiled modules here, beside their sources. They change no result.
const PYTHON_CACHE: &str = "__pycache__";

/// The shipped files and folders at one moment.
#[derive(PartialEq, Eq)]
pub struct ShippedVersions(BTreeMap<PathBuf, Option<ShippedVersion>>);

/// The mode is left out, since scripts often make a shipped file executable.
#[derive(PartialEq, Eq)]
struct ShippedVersion {
    inode: u64,
    bytes: u64,
    modified: (i64, i64),
}

impl ShippedVersions {
    /// Blocks. What cannot be looked at counts as missing.
    pub fn take(folder: &Path, shipped_files: &[ShippedFile]) -> Self {
        let tops = shipped_files
            .iter()
            .filter(|shipped_file| !matches!(shipped_file.packing, Packing::Program | Packing::Package(_)));
        let entries = tops.flat_map(|shipped_file| {
            WalkDir::new(path_of(folder, shipped_file))
                .into_iter()
                .filter_entry(|entry| entry.file_name() != PYTHON_CACHE)
        });
        let version = |entry: walkdir::DirEntry| {
            let file = entry.metadata().ok().filter(|metadata| !metadata.is_dir()).map(|metadata| ShippedVersion {
                inode: metadata.ino(),
                bytes: metadata.len(),
                modified: (metadata.mtime(), metadata.mtime_nsec()),
            });
            (entry.into_path(), file)
        };
        Self(entries.flatten().map(version).collect())
    }

    /// Blocks. Fails the job if anything has been changed, removed or added since.
    pub fn check(&self, folder: &Path, shipped_files: &[ShippedFile]) -> Result<(), Failure> {
        let now = Self::take(folder, shipped_files);
        if now == *self {
            return Ok(());
        }
        let changed = self.0.keys().chain(now.0.keys()).find(|path| self.0.get(*path) != now.0.get(*path));
        let name = PathBuf::from_iter(changed.into_iter().flat_map(|path| path.iter().skip(folder.iter().count() + 1)));
        let message = format!(
            "a task changed {} among the shipped files, which the job's tasks share; have it work on a copy",
            name.display()
        );
        Err(Failure::new(FailureCause::Job, message))
    }
}
