//! Scratch folders that go when they are dropped.

use std::fs;
use std::io::{self, ErrorKind};
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Starts the name of the folder in which a `--local` job works, beside its output.
pub const PLACE_PREFIX: &str = ".chunkmill-";

#[derive(Debug)]
pub struct Scratch(PathBuf);

impl Scratch {
    /// Takes charge of a folder, which need not exist yet.
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }
}

impl Deref for Scratch {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove_in_background(std::mem::take(&mut self.0));
    }
}

/// Removing gigabytes takes a while, and must not hold up heartbeats.
pub fn remove_in_background(path: PathBuf) {
    let remove = move || {
        if let Err(error) = remove_tree(&path) {
            tracing::warn!(%error, path = %path.display(), "cannot remove a scratch folder");
        }
    };
    match tokio::runtime::Handle::try_current() {
        Ok(runtime) => drop(runtime.spawn_blocking(remove)),
        Err(_) => remove(),
    }
}

/// Also removes folders that a task or an archive made read-only. One that is missing is no error.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            open_up(path)?;
            fs::remove_dir_all(path)
        }
        outcome => outcome,
    }
}

fn open_up(folder: &Path) -> io::Result<()> {
    fs::set_permissions(folder, fs::Permissions::from_mode(0o700))?;
    fs::read_dir(folder)?.try_for_each(|entry| {
        let entry = entry?;
        if entry.file_type()?.is_dir() { open_up(&entry.path()) } else { Ok(()) }
    })
}
