//! Where downloads go: what is there already, and the hidden folder in which files wait until they are whole.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use chunkmill_common::durable::SyncPlan;
use chunkmill_dfs::EntryKind;
use tempfile::TempDir;

use super::local_tree;

/// These lead to a descriptor of this process, which may well be a regular file.
const DESCRIPTORS: [&str; 5] = ["-", "/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];

const STAGING_PREFIX: &str = ".dfs-get-";
/// This file is made in a staging folder once the folder is locked. It holds the machine's name, since on a shared disk
/// other machines may not see the lock.
const OWNER_FILE: &str = "machine";

/// Whether it is a descriptor, a pipe or a device: something to write into, and never to replace.
pub fn is_stream(path: &Path) -> bool {
    DESCRIPTORS.iter().any(|descriptor| path == Path::new(descriptor) || path.parent() == Some(descriptor.as_ref()))
        || fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir())
}

pub fn cannot_write(target: &Path) -> String {
    format!("cannot write {}", target.display())
}

/// A link to a folder is followed. Any other is refused, since a rename would cut it and leave its file as it was.
pub fn kind_at(path: &Path) -> anyhow::Result<Option<EntryKind>> {
    ensure!(
        !path.is_symlink() || path.is_dir(),
        "{} is a symbolic link; name the file that it leads to, or remove it",
        path.display()
    );
    match fs::metadata(path) {
        Ok(found) => Ok(Some(local_tree::kind_of(&found))),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| cannot_write(path)),
    }
}

pub fn check_parent(target: &Path) -> anyhow::Result<()> {
    let parent = parent_of(target);
    ensure!(parent.is_dir(), "{}: there is no folder {}; make it first", cannot_write(target), parent.display());
    Ok(())
}

fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The hidden folder in which fetched files wait. It is removed when dropped, with whatever has not been published.
pub struct StagingFolder {
    root: TempDir,
    /// A sync reports the failures of writes since its descriptor was opened.
    opened: File,
    folders: Vec<PathBuf>,
}

impl StagingFolder {
    /// Makes it in the nearest folder above the target that exists, which is on the file system that the target will be
    /// on.
    pub fn beside(target: &Path) -> anyhow::Result<Self> {
        let folder = target.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new("."));
        let machine = fs::read("/proc/sys/kernel/hostname").ok();
        machine.iter().for_each(|machine| remove_abandoned(folder, machine));
        let root = tempfile::Builder::new().prefix(STAGING_PREFIX).tempdir_in(folder);
        let root = root.map_err(|error| anyhow!("cannot write in {}: {}", folder.display(), error.kind()))?;
        let opened = File::open(root.path())?;
        if let Some(machine) = machine.filter(|_| opened.try_lock().is_ok()) {
            fs::write(root.path().join(OWNER_FILE), machine).with_context(|| cannot_write(folder))?;
        }
        Ok(Self { opened, root, folders: Vec::new() })
    }

    pub fn make_folder(&mut self, name: &Path) -> io::Result<()> {
        let path = self.root.path().join(name);
        fs::create_dir(&path).map_err(explain_clash)?;
        self.folders.push(path);
        Ok(())
    }

    pub fn path_of(&self, name: &Path) -> PathBuf {
        self.root.path().join(name)
    }

    /// Syncs what has been written here, unless the plan has synced each file.
    pub async fn finish_syncs(&self, syncs: SyncPlan) -> anyhow::Result<()> {
        let opened = self.opened.try_clone()?;
        let synced = tokio::task::spawn_blocking(move || syncs.after_all(&opened)).await?;
        synced.with_context(|| cannot_write(parent_of(self.root.path())))
    }

    /// Moves each name to its target, durably. A file takes the mode of one that it replaces.
    pub fn publish<'a>(&self, moves: impl IntoIterator<Item = (&'a Path, &'a Path)>) -> anyhow::Result<()> {
        self.folders.iter().try_for_each(|folder| sync_folder(folder))?;
        let mut changed = BTreeSet::new();
        for (name, target) in moves {
            let staged = self.root.path().join(name);
            let put_in_place = || {
                fs::create_dir_all(parent_of(target))?;
                if let Ok(replaced) = fs::metadata(target) {
                    fs::set_permissions(&staged, replaced.permissions())?;
                }
                fs::rename(&staged, target)
            };
            put_in_place().with_context(|| cannot_write(target))?;
            changed.insert(parent_of(target));
        }
        changed.insert(parent_of(self.root.path()));
        changed.into_iter().try_for_each(sync_folder)
    }
}

pub fn is_staging(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(STAGING_PREFIX.as_bytes()))
        && path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

/// Makes folders that are missing, with their parents, durably.
pub fn make_folders<'a>(folders: impl IntoIterator<Item = &'a Path>) -> anyhow::Result<()> {
    let mut changed = BTreeSet::new();
    for folder in folders {
        changed.extend(folder.ancestors().take_while(|above| !above.is_dir()).map(parent_of));
        let made = fs::create_dir_all(parent_of(folder)).and_then(|()| fs::create_dir(folder).map_err(explain_clash));
        made.with_context(|| cannot_write(folder))?;
    }
    changed.into_iter().try_for_each(sync_folder)
}

/// Frees the space of the commands that were killed in this folder. What cannot be removed stays.
fn remove_abandoned(folder: &Path, machine: &[u8]) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    for staging in entries.map(|entry| entry.path()).filter(|path| is_staging(path)) {
        let owner = staging.join(OWNER_FILE);
        let is_ours = owner.is_file() && fs::read(owner).is_ok_and(|owner| owner == machine);
        if is_ours && File::open(&staging).is_ok_and(|opened| opened.try_lock().is_ok()) {
            let _stays = fs::remove_dir_all(staging);
        }
    }
}

/// `path` lies in a staging folder.
pub fn make_file(path: &Path) -> io::Result<File> {
    File::create_new(path).map_err(explain_clash)
}

/// A name that was free a moment ago, or is in a staging folder, can be taken only by another spelling of itself.
fn explain_clash(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::AlreadyExists => io::Error::other(
            "this disk takes another name of its folder for the same, as when they differ only in case; rename one",
        ),
        _ => error,
    }
}

fn sync_folder(folder: &Path) -> anyhow::Result<()> {
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        // Some file systems cannot sync a folder, and some folders may be written but not read.
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::PermissionDenied) => Ok(()),
        synced => synced.with_context(|| cannot_write(folder)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_abandoned_staging_folder_is_removed_and_one_in_use_stays() {
        let folder = tempfile::tempdir().unwrap();
        let new_stage = || StagingFolder::beside(&folder.path().join("target")).unwrap();
        let (in_use, StagingFolder { root, opened, .. }) = (new_stage(), new_stage());
        let left_behind = root.keep();
        opened.unlock().unwrap();
        new_stage();
        assert!(in_use.root.path().exists() && !left_behind.exists());
    }
}
