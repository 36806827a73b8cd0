//! How much space a node's disks have, and which of them takes the next replica.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::Ordering;

use chunkmill_dfs_protocol::disk_space::reserve_bytes;
use chunkmill_dfs_protocol::status::{DiskState, DiskStatus, DiskUsage};
use chunkmill_dfs_protocol::transfer::MAX_CHUNK_BYTES;

use super::ReplicaStore;

/// What the node's worker takes.
#[derive(Clone, Copy, Default)]
pub(crate) struct JobUsage {
    pub job_bytes: u64,
    pub kept_bytes: u64,
    /// The part of those two that is in the node's own folder. The rest is on data disks.
    pub own_folder_bytes: u64,
}

impl ReplicaStore {
    pub(crate) fn used_bytes(&self) -> u64 {
        self.disks.iter().map(|disk| disk.used_bytes.load(Ordering::Relaxed)).sum()
    }

    /// What replicas may still take. Disks on one file system share its free space.
    pub(crate) fn free_bytes(&self) -> u64 {
        let writable = self.disks.iter().filter(|disk| disk.is_writable());
        let by_device: BTreeMap<u64, u64> =
            writable.filter_map(|disk| Some((disk.id()?.0, disk.free_bytes()))).collect();
        self.remaining_capacity().min(by_device.values().sum())
    }

    /// Adds the figures of the data disks to those that the worker gave.
    pub(crate) fn disk_usage(&self, jobs: JobUsage) -> DiskUsage {
        let mut usage = DiskUsage::default();
        (usage.job_bytes, usage.kept_bytes) = (jobs.job_bytes, jobs.kept_bytes);
        let by_device = BTreeMap::from_iter(self.disks.iter().filter_map(|disk| Some((disk.id()?.0, disk.space()))));
        let taken: u64 = by_device.values().map(|space| space.total_bytes.saturating_sub(space.free_bytes)).sum();
        let elsewhere = if by_device.contains_key(&self.folder.device) { 0 } else { jobs.own_folder_bytes };
        let by_jobs = jobs.job_bytes + jobs.kept_bytes - elsewhere;
        usage.other_bytes = taken.saturating_sub(self.used_bytes() + by_jobs);
        usage.reserve_bytes =
            by_device.values().map(|space| reserve_bytes(space.total_bytes).min(space.free_bytes)).sum();
        usage
    }

    pub(crate) fn disk_statuses(&self) -> Vec<DiskStatus> {
        let capped = |mut status: DiskStatus| {
            status.free_bytes = status.free_bytes.min(self.remaining_capacity());
            status
        };
        let folder = (self.folder.watchdog.is_hung() && !self.is_folder_a_disk()).then(|| {
            let problem = "it hangs, and it has the node's own folder, so the node runs no tasks".to_owned();
            DiskStatus::new(self.folder.root.to_string_lossy().into_owned(), DiskState::Failed, Some(problem))
        });
        self.disks.iter().map(|disk| capped(disk.status())).chain(folder).collect()
    }

    /// Picks at random, weighted by free space, so that all disks work and those of any size fill up together.
    pub(crate) fn choose_disk(&self) -> io::Result<usize> {
        let writable = self.disks.iter().enumerate().filter(|(_, disk)| disk.is_writable());
        let mut free_spaces: Vec<(usize, u64)> = writable.map(|(index, disk)| (index, disk.free_bytes())).collect();
        let is_ready = |&(index, free): &(usize, u64)| free > 0 && !self.disks[index].watchdog.is_stalled();
        if free_spaces.iter().any(is_ready) {
            free_spaces.retain(is_ready);
        }
        let ample = || free_spaces.iter().filter(|(_, free)| *free >= u64::from(MAX_CHUNK_BYTES));
        let mut point = fastrand::u64(..ample().map(|(_, free)| free).sum::<u64>().max(1));
        let drawn = ample().find(|(_, free)| point.checked_sub(*free).map(|rest| point = rest).is_none());
        let chosen = drawn.or_else(|| free_spaces.iter().max_by_key(|(_, free)| *free));
        chosen.map(|(index, _)| *index).ok_or_else(|| io::Error::other("none of its disks can be written"))
    }

    /// What is left of the node's configured capacity, whatever free space its disks have.
    pub(crate) fn remaining_capacity(&self) -> u64 {
        self.capacity.saturating_sub(self.used_bytes() + self.draft_bytes.load(Ordering::Relaxed))
    }
}
