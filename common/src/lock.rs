//! Keeps two processes out of one folder. The kernel drops the lock however its holder ends.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

const FILE_NAME: &str = "lock";
/// Locking is retried, since [`FolderLock::is_held`] takes the lock for an instant, and a child process holds its
/// parent's until it calls `exec`.
const TRIES: u32 = 20;
const PAUSE: Duration = Duration::from_millis(10);

/// Why a folder could not be locked.
#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error("{} is in use by another process; stop that one or choose another folder", folder.display())]
    InUse { folder: PathBuf },
    #[error("cannot lock {}: {cause}", folder.display())]
    Io { folder: PathBuf, cause: io::Error },
}

/// Exclusive use of a folder until this is dropped.
#[derive(Debug)]
pub struct FolderLock {
    _file: File,
}

impl FolderLock {
    /// Locks the folder, making it if it is missing.
    pub fn acquire(folder: impl AsRef<Path>) -> Result<Self, LockError> {
        let folder = folder.as_ref();
        let failed = |cause| LockError::Io { folder: folder.to_owned(), cause };
        crate::durable::create_folder(folder).map_err(failed)?;
        let file = File::options().create(true).append(true).open(folder.join(FILE_NAME)).map_err(failed)?;
        for _ in 0..TRIES {
            match file.try_lock() {
                Ok(()) => return Ok(Self { _file: file }),
                Err(TryLockError::WouldBlock) => std::thread::sleep(PAUSE),
                Err(TryLockError::Error(cause)) => return Err(failed(cause)),
            }
        }
        Err(LockError::InUse { folder: folder.to_owned() })
    }

    /// Whether any process holds the folder's lock now.
    pub fn is_held(folder: impl AsRef<Path>) -> bool {
        File::open(folder.as_ref().join(FILE_NAME))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_has_one_holder_at_a_time() {
        let folder = tempfile::tempdir().unwrap();
        assert!(!FolderLock::is_held(&folder));
        let first = FolderLock::acquire(&folder).unwrap();
        assert!(FolderLock::is_held(&folder));
        assert!(matches!(FolderLock::acquire(&folder), Err(LockError::InUse { .. })));
        drop(first);
        FolderLock::acquire(&folder).unwrap();
    }
}
