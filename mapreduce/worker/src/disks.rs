//! The disks on which a worker stores the data of the shuffle: its own folder, and its node's data disks.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::disk_reserve::DiskReserve;

/// Holds a folder for each job, with its shipped files and what its attempts fetch and write.
pub const WORK: &str = "work";
/// Holds a folder for each job, with the map outputs that end with it.
pub const OUTPUTS: &str = "outputs";
/// Holds a folder for each cache key, with the map outputs of incremental jobs.
pub const KEPT: &str = "kept";

/// A node's data disks, each named by its folder. No method touches a disk.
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
    /// Blocks. Names each folder once, even if the node knows it by two paths.
    pub fn working(&self) -> Vec<PathBuf> {
        let mut seen = BTreeSet::new();
        let all = [self.own.clone()].into_iter().chain(self.data.iter().flat_map(|disks| disks.working()));
        all.filter(|disk| seen.insert(disk.canonicalize().unwrap_or_else(|_| disk.clone()))).collect()
    }

    pub fn works(&self, disk: &Path) -> bool {
        disk == self.own || self.data.iter().flat_map(|disks| disks.working()).any(|working| working == disk)
    }

    /// Blocks. The disk for a new file of this size: a data disk if one has the space, or else the worker's own folder.
    pub fn choose(&self, bytes: u64) -> PathBuf {
        let has_space = |disk: &PathBuf| *disk == self.own || DiskReserve::of_node(disk.clone()).has_space_for(bytes);
        self.data.as_ref().and_then(|disks| disks.choose()).filter(has_space).unwrap_or_else(|| self.own.clone())
    }

    pub fn kept_on(&self, disk: &Path) -> PathBuf {
        if disk == self.own { self.own_kept.clone() } else { disk.join(KEPT) }
    }
}
