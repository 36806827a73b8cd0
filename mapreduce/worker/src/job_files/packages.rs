//! The packages that a worker keeps between jobs, each unpacked in `OWNER/DIGEST/content`.
//!
//! Beside that lies the file `bytes`, which is written once the content is safely on the disk, and whose time is that
//! of the package's last use. A package without it is removed when the worker first looks at the folder.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use chunkmill_mapreduce_protocol::cache_keys;
use chunkmill_mapreduce_protocol::spec::PackageDigest;
use walkdir::WalkDir;

use crate::scratch::{remove_in_background, remove_tree};

const CONTENT: &str = "content";
const BYTES: &str = "bytes";
/// Holds the packages that are being removed.
const TRASH: &str = "trash";

pub struct PackageStore {
    folder: PathBuf,
    /// Absent until the folder has been looked at.
    state: Mutex<Option<StoreState>>,
}

struct StoreState {
    packages: HashMap<PathBuf, Package>,
    /// As the latest job gave it.
    budget_bytes: u64,
    removed: u64,
}

struct Package {
    bytes: u64,
    last_used: SystemTime,
    users: usize,
    is_unpacked: Arc<tokio::sync::Mutex<bool>>,
}

/// Keeps a package from being removed, until it is dropped.
pub struct PackageLease {
    store: Arc<PackageStore>,
    folder: PathBuf,
    /// Whoever unpacks the package holds this lock meanwhile.
    pub is_unpacked: Arc<tokio::sync::Mutex<bool>>,
}

impl PackageStore {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, state: Mutex::default() }
    }

    /// The folder that this owner's tasks may read.
    pub fn folder_of(&self, owner: &str) -> PathBuf {
        self.folder.join(format!("{:032x}", cache_keys::hash(owner)))
    }

    pub fn content_of(&self, owner: &str, digest: PackageDigest) -> PathBuf {
        self.folder_of(owner).join(String::from(digest)).join(CONTENT)
    }

    /// Blocks.
    pub fn lease(self: &Arc<Self>, owner: &str, digest: PackageDigest, budget_bytes: u64) -> PackageLease {
        let (folder, mut state) = (self.folder_of(owner).join(String::from(digest)), self.state());
        let state = state.get_or_insert_with(|| self.load());
        state.budget_bytes = budget_bytes;
        let new = || Package { bytes: 0, last_used: SystemTime::now(), users: 0, is_unpacked: Arc::default() };
        let package = state.packages.entry(folder.clone()).or_insert_with(new);
        package.users += 1;
        let _stays_old = File::open(folder.join(BYTES)).and_then(|file| file.set_modified(SystemTime::now()));
        PackageLease { store: self.clone(), folder, is_unpacked: package.is_unpacked.clone() }
    }

    fn state(&self) -> MutexGuard<'_, Option<StoreState>> {
        self.state.lock().expect("not poisoned")
    }

    fn load(&self) -> StoreState {
        let _tried = remove_tree(&self.folder.join(TRASH));
        let read = |folder: &Path| {
            let bytes = fs::read_to_string(folder.join(BYTES)).ok()?.strip_suffix('\n')?.parse().ok()?;
            let last_used = folder.join(BYTES).metadata().ok()?.modified().ok()?;
            Some(Package { bytes, last_used, users: 0, is_unpacked: Arc::new(true.into()) })
        };
        let mut packages = HashMap::new();
        for entry in Vec::from_iter(WalkDir::new(&self.folder).min_depth(2).max_depth(2).into_iter().flatten()) {
            match read(entry.path()) {
                Some(package) => drop(packages.insert(entry.into_path(), package)),
                None => drop(remove_tree(entry.path())),
            }
        }
        StoreState { packages, budget_bytes: u64::MAX, removed: 0 }
    }

    /// Changes a package that has a lease. Then it removes the least recently used of those that have none, until all
    /// fit the budget.
    fn update(&self, folder: &Path, change: impl FnOnce(&mut Package)) {
        let mut state = self.state();
        let StoreState { packages, budget_bytes, removed } = state.as_mut().expect("a lease was given");
        change(packages.get_mut(folder).expect("it has a lease"));
        while packages.values().map(|package| package.bytes).sum::<u64>() > *budget_bytes {
            let unused = packages.iter().filter(|(_, package)| package.users == 0);
            let Some((_, oldest)) = unused.map(|(folder, package)| (package.last_used, folder.clone())).min() else {
                return;
            };
            packages.remove(&oldest);
            *removed += 1;
            let (trash, _not_synced_yet) = (self.folder.join(TRASH), fs::remove_file(oldest.join(BYTES)));
            let moved = trash.join(removed.to_string());
            match fs::create_dir_all(trash).and_then(|()| fs::rename(&oldest, &moved)) {
                Ok(()) => remove_in_background(moved),
                // A full disk has no room for the trash.
                Err(_) => drop(remove_tree(&oldest)),
            }
        }
    }
}

impl PackageLease {
    /// Blocks. `unpack` is given the folder to make.
    pub fn install(&self, unpack: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        remove_tree(&self.folder)?;
        let content = self.folder.join(CONTENT);
        fs::create_dir_all(&self.folder)?;
        unpack(&content).inspect_err(|_| drop(remove_tree(&self.folder)))?;
        let files = WalkDir::new(content).into_iter().flatten().flat_map(|entry| entry.metadata());
        let bytes: u64 = files.map(|file| file.blocks() * 512).sum();
        self.store.update(&self.folder, |package| package.bytes = bytes);
        // Tasks need not wait for this. The open folder is this unpacking's, even if the package is replaced meanwhile.
        let folder = File::open(&self.folder)?;
        let mark = move || {
            use rustix::fs::{Mode, OFlags};
            rustix::fs::syncfs(&folder)?;
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC;
            let file = rustix::fs::openat(&folder, BYTES, flags, Mode::RUSR | Mode::WUSR)?;
            rustix::io::write(file, format!("{bytes}\n").as_bytes())
        };
        std::thread::Builder::new().name("package-sync".to_owned()).spawn(mark).map(drop)
    }
}

impl Drop for PackageLease {
    fn drop(&mut self) {
        self.store.update(&self.folder, |package| {
            (package.users, package.last_used) = (package.users - 1, SystemTime::now());
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PACKAGE_BYTES: u64 = 100 << 10;

    fn digest(name: &str) -> PackageDigest {
        PackageDigest::of(name.as_bytes()).unwrap()
    }

    fn fetch(store: &Arc<PackageStore>, name: &str) -> PackageLease {
        let lease = store.lease("ann", digest(name), PACKAGE_BYTES * 5 / 2);
        if !std::mem::replace(&mut *lease.is_unpacked.blocking_lock(), true) {
            lease.install(|content| fs::write(content, vec![1; PACKAGE_BYTES as usize])).unwrap();
        }
        lease
    }

    #[test]
    fn the_least_recently_used_package_goes_first_and_never_one_in_use() {
        let folder = tempfile::tempdir().unwrap();
        let store = Arc::new(PackageStore::new(folder.path().to_owned()));
        let kept = || ["a", "b", "c", "d"].map(|name| store.content_of("ann", digest(name)).exists());
        ["a", "b", "a", "c"].into_iter().for_each(|name| drop(fetch(&store, name)));
        assert_eq!(kept(), [true, false, true, false]);
        let [a, b, d] = ["a", "b", "d"].map(|name| fetch(&store, name));
        assert_eq!(kept(), [true, true, false, true]);
        drop((b, a, d));
        assert_eq!(kept(), [true, false, false, true]);
    }

    #[test]
    fn a_package_that_had_not_reached_the_disk_is_unpacked_again_after_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let store = Arc::new(PackageStore::new(folder.path().to_owned()));
        for (name, mark) in [("whole", "4096\n"), ("torn", "")] {
            let content = store.content_of("ann", digest(name));
            fs::create_dir_all(&content).unwrap();
            fs::write(content.with_file_name(BYTES), mark).unwrap();
        }
        let has = |(owner, name)| *store.lease(owner, digest(name), u64::MAX).is_unpacked.blocking_lock();
        assert_eq!([("ann", "whole"), ("ann", "torn"), ("bob", "whole")].map(has), [true, false, false]);
        assert!(!store.content_of("ann", digest("torn")).exists());
    }
}
