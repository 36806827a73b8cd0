//! Disk space that a master reserves in a file, and releases to its log a little at a time once the disk is full.
//!
//! The log can then still record the changes that free space, such as removals.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chunkmill_common::durable::DiskSpace;
use chunkmill_common::durable::{Disk, RealDisk};
use chunkmill_common::task::lock;
use rustix::fs::{FallocateFlags, fallocate};
use tokio::sync::{Notify, watch};

use crate::blocking;

const FILE_NAME: &str = "reserve";
/// The size of the reserve, unless an eighth of the disk is less.
const MAX_BYTES: u64 = 32 << 20;
/// The reserve is released in this many parts, since another process may take the space that is freed.
const PARTS: u64 = 16;
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// A handle to the reserve. Clones share it.
#[derive(Clone)]
pub(super) struct LogReserve {
    folder: PathBuf,
    resizing: Arc<Mutex<()>>,
    space: watch::Sender<DiskSpace>,
}

pub(super) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

impl LogReserve {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), resizing: Arc::default(), space: watch::Sender::default() }
    }

    pub fn space(&self) -> watch::Receiver<DiskSpace> {
        self.space.subscribe()
    }

    /// Whether the disk has less than `bytes` free, not counting the reserve.
    pub fn lacks(&self, bytes: u64) -> bool {
        RealDisk.space(&self.folder).is_ok_and(|space| space.total_bytes > 0 && space.free_bytes < bytes)
    }

    /// On a full disk, releases one part for the small files that a master writes as it starts.
    pub fn release_to_start(&self) {
        let is_short =
            |space: chunkmill_common::durable::DiskCapacity| space.free_bytes < whole_bytes(space.total_bytes) / PARTS;
        if RealDisk.space(&self.folder).is_ok_and(is_short) && self.release().unwrap_or(false) {
            self.publish(DiskSpace::Reserve);
        }
    }

    /// Call this after a write has failed for lack of space. It releases a part, or else waits before the retry.
    pub async fn release_or_wait(&self) {
        let this = self.clone();
        if blocking(move || this.release()).await.unwrap_or(false) {
            self.publish(DiskSpace::Reserve);
        } else {
            self.publish(DiskSpace::None);
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    /// Call this when a write has succeeded after [`Self::release_or_wait`].
    pub fn has_written(&self) {
        self.publish(DiskSpace::Reserve);
    }

    /// Repeats `write` for as long as it fails for lack of space.
    pub async fn retrying<T>(&self, mut write: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        let mut outcome = write();
        while outcome.as_ref().is_err_and(is_full) {
            self.release_or_wait().await;
            outcome = write().inspect(|_| self.has_written());
        }
        outcome
    }

    /// Fills the reserve whenever there is space for that. `recovered` is notified each time that a shortage ends.
    pub async fn keep_filled(&self, recovered: &Notify) -> std::convert::Infallible {
        loop {
            let this = self.clone();
            // While the log is waiting for space, it gets any new space before the reserve does.
            if *self.space.borrow() != DiskSpace::None {
                // Where no reserve can be made, the log's own writes show when the disk is full.
                let is_whole = blocking(move || this.fill()).await.unwrap_or(true);
                let (from, to) = (DiskSpace::Enough, DiskSpace::Reserve);
                let (from, to) = if is_whole { (to, from) } else { (from, to) };
                if self.change(|space| space == from, to) && is_whole {
                    recovered.notify_one();
                }
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    /// Frees one part of the reserve. Returns false if none was left.
    fn release(&self) -> io::Result<bool> {
        let _alone = lock(&self.resizing);
        let file = File::options().write(true).open(self.folder.join(FILE_NAME))?;
        let (held, part) = (file.metadata()?.len(), whole_bytes(RealDisk.space(&self.folder)?.total_bytes) / PARTS);
        file.set_len(held.saturating_sub(part.max(1)))?;
        // Some file systems hand out freed blocks only once their journal has been written.
        let _ = file.sync_all();
        Ok(held > 0)
    }

    /// Refills the reserve, and returns whether it is full. It leaves a few parts' worth of the disk free, so as not to
    /// take back what it has just released.
    fn fill(&self) -> io::Result<bool> {
        let _alone = lock(&self.resizing);
        let (space, path) = (RealDisk.space(&self.folder)?, self.folder.join(FILE_NAME));
        let (whole, held) = (whole_bytes(space.total_bytes), path.metadata().map_or(0, |file| file.len()));
        let wanted = whole.min(held + space.free_bytes.saturating_sub(4 * whole / PARTS));
        if wanted > held {
            let grow = || {
                let file = File::options().create(true).write(true).truncate(false).open(&path)?;
                Ok(fallocate(&file, FallocateFlags::empty(), held, wanted - held)?)
            };
            match grow() {
                Err(error) if is_full(&error) => return Ok(false),
                other => other?,
            }
        }
        Ok(wanted == whole)
    }

    fn publish(&self, space: DiskSpace) {
        self.change(|before| before != space, space);
    }

    fn change(&self, applies: impl FnOnce(DiskSpace) -> bool, to: DiskSpace) -> bool {
        let is_changed = self.space.send_if_modified(|space| applies(*space) && std::mem::replace(space, to) != to);
        let folder = self.folder.display();
        match to {
            _ if !is_changed => {}
            DiskSpace::Enough => tracing::info!("the disk of {folder} has space again"),
            DiskSpace::Reserve => {
                tracing::warn!(
                    "the disk of {folder} is full, and this master goes on from its reserve; free space there"
                );
            }
            DiskSpace::None => tracing::error!(
                "the disk of {folder} is full and the reserve is spent, so this master logs no changes; \
                 free space there, and it goes on by itself"
            ),
        }
        is_changed
    }
}

fn whole_bytes(total_bytes: u64) -> u64 {
    MAX_BYTES.min(total_bytes / 8)
}
