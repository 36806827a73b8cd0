//! Scratch folders, which are removed when they are dropped.

use std::fs;
use std::io::{self, ErrorKind};
use std::ops::Deref;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// Holds a folder for each job, with its shipped files and what its attempts fetch and write.
pub const WORK: &str = "work";
/// Starts the name of the folder in which a `--local` job works, beside its output.
pub const LOCAL_WORK_PREFIX: &str = ".chunkmill-";

#[derive(Debug)]
pub(crate) struct ScratchFolder(PathBuf);

impl ScratchFolder {
    /// Takes charge of a folder, which need not exist yet.
    pub(crate) fn new(path: PathBuf) -> Self {
        Self(path)
    }
}

impl Deref for ScratchFolder {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl Drop for ScratchFolder {
    fn drop(&mut self) {
        remove_in_background(std::mem::take(&mut self.0));
    }
}

/// Makes a folder and its parents, closed to other accounts: unlike a node's own folder, a data disk's may be open.
pub(crate) fn create_private(folder: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

pub fn remove_in_background(path: PathBuf) {
    in_background(move || remove_or_warn(&path));
}

/// Removing gigabytes takes a while, and must not hold up heartbeats.
pub(crate) fn in_background(remove: impl FnOnce() + Send + 'static) {
    match tokio::runtime::Handle::try_current() {
        Ok(runtime) => drop(runtime.spawn_blocking(remove)),
        Err(_) => remove(),
    }
}

pub(crate) fn remove_or_warn(path: &Path) {
    if let Err(error) = remove_tree(path) {
        tracing::warn!(%error, path = %path.display(), "cannot remove a scratch folder");
    }
}

/// Also removes folders that a task or an archive made read-only. One that is missing is no error.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            make_writable(path)?;
            fs::remove_dir_all(path)
        }
        outcome => outcome,
    }
}

fn make_writable(folder: &Path) -> io::Result<()> {
    fs::set_permissions(folder, fs::Permissions::from_mode(0o700))?;
    fs::read_dir(folder)?.try_for_each(|entry| {
        let entry = entry?;
        if entry.file_type()?.is_dir() { make_writable(&entry.path()) } else { Ok(()) }
    })
}
