//! The disks on which a worker stores the data of the shuffle: its own folder, and its node's data disks.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crate::disk_reserve::DiskReserve;
use crate::scratch::create_private;

/// How often a wait for a data disk checks that the node has not given the disk up.
pub const CHECK_EVERY: Duration = Duration::from_secs(1);

/// Holds a folder for each job, with the map outputs that end with it.
pub const OUTPUTS: &str = "outputs";
/// Holds a folder for each cache key, with the map outputs of incremental jobs.
pub const KEPT: &str = "kept";

/// A node's data disks, each named by a folder that is the worker's alone, since it deletes what it finds there. No
/// method touches a disk.
pub trait DataDisks: Send + Sync {
    /// Those that have not failed and do not hang.
    fn working(&self) -> Vec<PathBuf>;
    /// The one that is to take the next file, if any can be written.
    fn choose(&self) -> Option<PathBuf>;
}

#[derive(Clone)]
pub struct Disks {
    /// The worker's own folder.
    pub own: PathBuf,
    /// Stands for `kept/` in that folder.
    pub own_kept: PathBuf,
    pub data: Option<Arc<dyn DataDisks>>,
}

impl Disks {
    pub fn working(&self) -> Vec<PathBuf> {
        let data = self.data.iter().flat_map(|disks| disks.working()).filter(|disk| *disk != self.own);
        [self.own.clone()].into_iter().chain(data).collect()
    }

    /// Blocks until `work` on a disk has ended, or the node has found that the disk hangs. Its thread is then left behind.
    pub fn unless_hung<T: Send + 'static>(
        &self,
        disk: &Path,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        if disk == self.own {
            return work();
        }
        let (sender, outcome) = mpsc::channel();
        std::thread::Builder::new().spawn(move || drop(sender.send(work())))?;
        loop {
            match outcome.recv_timeout(CHECK_EVERY) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Timeout) if self.works(disk) => {}
                Err(_) => return Err(io::Error::other(format!("the disk of {} has failed", disk.display()))),
            }
        }
    }

    pub fn works(&self, disk: &Path) -> bool {
        disk == self.own || self.data.iter().flat_map(|disks| disks.working()).any(|working| working == disk)
    }

    /// Blocks. The disk for a new file of this size: a data disk if one has the space, or else the worker's own folder.
    pub fn choose(&self, bytes: u64) -> PathBuf {
        let has_space = |disk: &PathBuf| {
            let folder = disk.clone();
            let measure = move || create_private(&folder).map(|()| DiskReserve::of_node(folder).has_space_for(bytes));
            *disk == self.own || self.unless_hung(disk, measure).unwrap_or(false)
        };
        self.data.as_ref().and_then(|disks| disks.choose()).filter(has_space).unwrap_or_else(|| self.own.clone())
    }

    pub fn kept_on(&self, disk: &Path) -> PathBuf {
        if disk == self.own { self.own_kept.clone() } else { disk.join(KEPT) }
    }
}
