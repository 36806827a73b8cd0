//! The sled database under the job history. sled gives up for good after an error, such as a full disk, so it is then
//! closed and opened again later. What happens meanwhile is not kept.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

const REOPEN_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Trees {
    pub attempts: sled::Tree,
    pub chronicles: sled::Tree,
}

enum State {
    Open(Trees),
    Closed { since: Instant },
}

pub struct HistoryStore {
    folder: PathBuf,
    state: Mutex<State>,
}

impl HistoryStore {
    pub fn open(folder: &Path) -> Self {
        let state = open_or_start_afresh(folder).map_or_else(|error| close(&error), State::Open);
        Self { folder: folder.to_owned(), state: Mutex::new(state) }
    }

    /// Returns nothing if the database is closed, or `work` fails.
    pub fn with<R>(&self, work: impl FnOnce(&Trees) -> sled::Result<R>) -> Option<R> {
        work(&self.trees()?).inspect_err(|error| *self.state() = close(error)).ok()
    }

    fn trees(&self) -> Option<Trees> {
        let mut state = self.state();
        if matches!(*state, State::Closed { since } if since.elapsed() >= REOPEN_AFTER) {
            let reopened =
                open_or_start_afresh(&self.folder).inspect(|_| tracing::info!("the job history is kept again"));
            *state = reopened.map_or(State::Closed { since: Instant::now() }, State::Open);
        }
        if let State::Open(trees) = &*state { Some(trees.clone()) } else { None }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("not poisoned")
    }
}

fn close(error: &sled::Error) -> State {
    tracing::warn!(%error, "cannot use the job history; jobs go on without it until that passes");
    State::Closed { since: Instant::now() }
}

fn open_or_start_afresh(folder: &Path) -> sled::Result<Trees> {
    let open = || -> sled::Result<_> {
        let database = sled::Config::new().path(folder).cache_capacity(8 << 20).open()?;
        Ok(Trees { attempts: database.open_tree("attempts-1")?, chronicles: database.open_tree("chronicles-1")? })
    };
    match open() {
        Err(error) if !may_pass(&error) => {
            tracing::warn!(%error, "the job history does not open; starting an empty one");
            std::fs::remove_dir_all(folder)?;
            open()
        }
        other => other,
    }
}

/// The disk is full, or the database that failed has yet to let go of its lock, which sled reports as `Other`.
fn may_pass(error: &sled::Error) -> bool {
    let sled::Error::Io(error) = error else { return false };
    let is_locked = error.kind() == ErrorKind::Other && error.to_string().contains("could not acquire lock");
    is_locked || matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}
