//! The sled database under the job history, kept away from a full disk.
//!
//! After a failed write sled gives up for good, and closing it may never end. So nothing is written while space is
//! short, and a database that fails all the same is left to a thread of its own and opened again later.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use chunkmill_common::durable::{Disk, RealDisk};

const LEAST_FREE_BYTES: u64 = 8 << 20;
const REOPEN_AFTER: Duration = Duration::from_secs(2);

pub struct HistoryTrees {
    pub attempts: sled::Tree,
    pub timelines: sled::Tree,
}

enum DatabaseState {
    Open(Arc<HistoryTrees>),
    Closed { retry_at: Instant },
}

pub struct HistoryStore {
    folder: PathBuf,
    state: Mutex<DatabaseState>,
}

impl HistoryStore {
    pub fn open(folder: &Path) -> Self {
        let store =
            Self { folder: folder.to_owned(), state: Mutex::new(DatabaseState::Closed { retry_at: Instant::now() }) };
        store.trees();
        store
    }

    /// Returns nothing if the database is closed, or `work` fails.
    pub fn read<R>(&self, work: impl FnOnce(&HistoryTrees) -> sled::Result<R>) -> Option<R> {
        let trees = self.trees()?;
        work(&trees).inspect_err(|error| self.give_up(&trees, error)).ok()
    }

    /// Does nothing while space is short.
    pub fn write<R>(&self, work: impl FnOnce(&HistoryTrees) -> sled::Result<R>) {
        if self.has_space() {
            self.read(work);
        }
    }

    fn has_space(&self) -> bool {
        let space = RealDisk.space(self.folder.parent().unwrap_or(&self.folder));
        !space.is_ok_and(|space| space.total_bytes > 0 && space.free_bytes < LEAST_FREE_BYTES)
    }

    fn trees(&self) -> Option<Arc<HistoryTrees>> {
        let mut state = self.state();
        if matches!(*state, DatabaseState::Closed { retry_at } if Instant::now() >= retry_at) && self.has_space() {
            *state = open_or_start_afresh(&self.folder).map_or_else(|error| closed(&error), DatabaseState::Open);
        }
        if let DatabaseState::Open(trees) = &*state { Some(trees.clone()) } else { None }
    }

    fn give_up(&self, failed: &Arc<HistoryTrees>, error: &sled::Error) {
        let mut state = self.state();
        if matches!(&*state, DatabaseState::Open(trees) if Arc::ptr_eq(trees, failed)) {
            *state = closed(error);
            let last = failed.clone();
            std::thread::spawn(move || {
                while Arc::strong_count(&last) > 1 {
                    std::thread::sleep(Duration::from_millis(10));
                }
            });
        }
    }

    fn state(&self) -> MutexGuard<'_, DatabaseState> {
        self.state.lock().expect("not poisoned")
    }
}

fn closed(error: &sled::Error) -> DatabaseState {
    tracing::warn!(%error, "cannot use the job history; jobs go on without it until that passes");
    DatabaseState::Closed { retry_at: Instant::now() + REOPEN_AFTER }
}

fn open_or_start_afresh(folder: &Path) -> sled::Result<Arc<HistoryTrees>> {
    let open = || -> sled::Result<_> {
        let database = sled::Config::new().path(folder).cache_capacity(8 << 20).open()?;
        let (attempts, timelines) = (database.open_tree("attempts-1")?, database.open_tree("chronicles-1")?);
        Ok(Arc::new(HistoryTrees { attempts, timelines }))
    };
    match leave_lock_behind(folder).and_then(|()| open()) {
        Err(sled::Error::Io(error)) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
            Err(error.into())
        }
        Err(error) => {
            tracing::warn!(%error, "the job history does not open; starting an empty one");
            fs::remove_dir_all(folder)?;
            open()
        }
        opened => opened,
    }
}

/// A database that never finished closing still holds the lock on its file, so this replaces the file by a copy.
fn leave_lock_behind(folder: &Path) -> sled::Result<()> {
    let (file, copy) = (folder.join("db"), folder.join("db.copy"));
    if fs::File::open(&file).is_ok_and(|file| matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock))) {
        fs::copy(&file, &copy).and_then(|_| fs::rename(&copy, &file)).inspect_err(|_| drop(fs::remove_file(&copy)))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_database_that_has_failed_and_never_closes_is_opened_again_with_its_contents() {
        let folder = tempfile::tempdir().unwrap();
        let store = HistoryStore::open(&folder.path().join("history"));
        store.write(|trees| trees.attempts.insert("before", "kept").and_then(|_| trees.attempts.flush()));
        let _never_closed = store.trees();
        store.write(|_| sled::Result::<()>::Err(std::io::Error::from(ErrorKind::StorageFull).into()));
        assert!(matches!(*store.state(), DatabaseState::Closed { .. }));

        *store.state() = DatabaseState::Closed { retry_at: Instant::now() };
        store.write(|trees| trees.attempts.insert("after", "kept"));
        assert_eq!(store.read(|trees| Ok(trees.attempts.len())), Some(2));
    }
}
