//! What happens when a disk fails, hangs, comes back or is replaced. A failed disk's replicas are reported as gone, and
//! the leader then has them re-replicated.

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::Duration;

use chunkmill_common::task::lock;
use chunkmill_dfs_protocol::{ErrorText, ReplicaState, UseDiskError};
use chunkmill_dfs_state::ChunkId;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustix::io::Errno;

use super::{ReplicaEntry, ReplicaStore};
use crate::disk::data_disk::{DiskCondition, DiskId, Labelling};
use crate::disk::inventory::DiskInventory;
use crate::disk::watchdog::{self, DiskOperation};

impl ReplicaStore {
    /// Marks a disk as failed if it no longer works, or reattaches one that works again.
    pub(crate) fn inspect(&self, index: usize, thoroughly: bool) {
        let (disk, _turn) = (&self.disks[index], lock(&self.inspections[index]));
        let Some(id) = disk.id() else { return drop(self.reattach(index, self.folder.labelling(disk))) };
        let mut operation = disk.watchdog.begin_anyway();
        let thoroughly = disk.needs_probe.swap(false, Ordering::Relaxed) || thoroughly;
        if thoroughly {
            disk.uncache_label();
        }
        match disk.check(&self.folder.owner) {
            Err(error) if is_transient(&error) => {}
            Err(error) => return self.mark_failed(index, &error),
            Ok(()) if thoroughly || !disk.is_writable() || disk.has_unsynced_names() => {
                let written = self.catch_up_on_sync(index, &mut operation).and_then(|()| disk.probe());
                let fault = written.err().filter(|error| !is_transient(error));
                let write_fault = fault.map(|error| format!("it cannot be written: {error}"));
                let _listing = lock(&self.listing);
                // The probe may have taken so long that the disk was marked as failed.
                if disk.id().is_some() {
                    disk.set_condition(DiskCondition::InUse { id, write_fault });
                }
            }
            Ok(()) => {}
        }
        disk.measure();
    }

    /// Tries again a sync that failed when the disk was taken into use. Once that succeeds, its replicas count.
    fn catch_up_on_sync(&self, index: usize, operation: &mut DiskOperation) -> io::Result<()> {
        if self.disks[index].has_unsynced_names() {
            self.disks[index].sync_names()?;
            let listed = lock(&self.listing).on_disk(index);
            for chunk in listed {
                operation.advance();
                self.report_again(chunk);
            }
        }
        Ok(())
    }

    /// Lets a tick pass for each watchdog, and marks as failed the disks on which an operation has outlasted `limit`.
    pub(crate) fn notice_hangs(&self, limit: Duration) {
        for index in (0..self.disks.len()).filter(|index| self.disks[*index].watchdog.tick(limit)) {
            self.mark_failed(index, &watchdog::hung(limit));
        }
        if !self.is_folder_a_disk() {
            if self.folder.watchdog.tick(limit) {
                tracing::error!(disk = %self.folder.root.display(), "{}", watchdog::hung(limit));
            }
            self.folder.watchdog.recover();
        }
    }

    pub(crate) fn is_folder_a_disk(&self) -> bool {
        self.disks.iter().any(|disk| disk.root == self.folder.root)
    }

    /// Waits for work on a chunk's replica, unless its disk hangs. For a chunk that is not listed, that is any disk.
    pub(crate) async fn unless_hung<T>(&self, chunk: Option<ChunkId>, work: impl Future<Output = T>) -> Option<T> {
        let listed = chunk.and_then(|chunk| self.listed_on(chunk));
        let disks = listed.map_or(&self.disks[..], |index| &self.disks[index..=index]);
        let watchdogs = disks.iter().map(|disk| &disk.watchdog).chain([&self.folder.watchdog]);
        let working = watchdogs.filter(|watchdog| !watchdog.is_hung());
        let mut hangs: FuturesUnordered<_> = working.map(|watchdog| watchdog.hung()).collect();
        tokio::select! {
            biased;
            outcome = work => Some(outcome),
            Some(()) = hangs.next() => None,
        }
    }

    /// Labels the disk at `path` as this node's and uses it. An administrator has confirmed that it is the right disk.
    pub(crate) fn use_disk(&self, path: &Path) -> Result<(), UseDiskError> {
        let Some(index) = self.disks.iter().position(|disk| disk.root == path) else {
            let listed = self.disks.iter().map(|disk| disk.root.to_string_lossy().into_owned()).collect();
            return Err(UseDiskError::NotListed { listed });
        };
        if self.disks[index].watchdog.is_hung() && self.disks[index].watchdog.under_way() > 0 {
            return Err(UseDiskError::StillHangs);
        }
        self.inspect(index, true);
        let _turn = lock(&self.inspections[index]);
        if self.disks[index].id().is_none() {
            self.reattach(index, Labelling::Any).map_err(|error| UseDiskError::Attach(error.into()))?;
        }
        self.disks[index]
            .status()
            .problem
            .map_or(Ok(()), |problem| Err(UseDiskError::Unhealthy(ErrorText::of(problem))))
    }

    fn reattach(&self, index: usize, labelling: Labelling) -> io::Result<()> {
        let disk = &self.disks[index];
        if disk.watchdog.is_hung() && disk.watchdog.under_way() > 0 {
            return Err(watchdog::hanging());
        }
        let mut operation = disk.watchdog.begin_anyway();
        let claimed = disk.claim(&self.folder.owner, labelling).and_then(|id| self.refuse_same_folder(id).map(|()| id));
        if disk.watchdog.is_hung() && claimed.is_ok() {
            // A disk that hung must finish a write in time. If the write fails, the next inspection reports that.
            let _ = disk.probe().inspect_err(|_| disk.request_probe());
        }
        if !disk.watchdog.recover() {
            return Err(watchdog::hanging());
        }
        let inventory = claimed.and_then(|id| DiskInventory::take(disk, id, &mut operation));
        drop(operation);
        self.attach(index, inventory)
    }

    /// Two paths to one folder would show each replica twice, and the removal of one would take both.
    fn refuse_same_folder(&self, id: DiskId) -> io::Result<()> {
        let same = self.disks.iter().find(|other| other.id() == Some(id));
        same.map_or(Ok(()), |same| Err(io::Error::other(format!("it is the same folder as {}", same.root.display()))))
    }

    /// Puts a disk into use and reports what it holds, or records why that cannot be.
    pub(crate) fn attach(&self, index: usize, inventory: io::Result<DiskInventory>) -> io::Result<()> {
        let (disk, mut listing) = (&self.disks[index], lock(&self.listing));
        let DiskInventory { id, replicas } = inventory
            .and_then(|inventory| self.refuse_same_folder(inventory.id).map(|()| inventory))
            .inspect_err(|error| disk.set_condition(DiskCondition::Failed(error.to_string())))?;
        if disk.watchdog.is_hung() {
            disk.set_condition(DiskCondition::Failed(watchdog::hanging().to_string()));
            return Err(watchdog::hanging());
        }
        disk.set_condition(DiskCondition::InUse { id, write_fault: None });
        listing.deleting.retain(|(_, disk)| *disk != index);
        for (&chunk, &(state, record)) in &replicas {
            if listing.held.contains_key(&chunk) {
                listing.duplicates.push((chunk, index));
            } else {
                self.list(
                    &mut listing,
                    chunk,
                    state,
                    Some(ReplicaEntry { disk: index, file_bytes: record.file_bytes }),
                );
            }
        }
        drop(listing);
        let Ok(mut operation) = self.folder.watchdog.begin() else { return Ok(()) };
        for (chunk, (_, record)) in replicas {
            if self.catalogue.checked(chunk).is_none() {
                self.catalogue.set(chunk, Some(record));
            }
            operation.advance();
        }
        self.folder.remember(disk);
        Ok(())
    }

    fn mark_failed(&self, index: usize, cause: &io::Error) {
        let mut listing = lock(&self.listing);
        self.disks[index].set_condition(DiskCondition::Failed(cause.to_string()));
        listing.duplicates.retain(|(_, disk)| *disk != index);
        for chunk in listing.on_disk(index) {
            self.list(&mut listing, chunk, ReplicaState::Gone, None);
        }
    }
}

/// Whether the machine is short of something, which says nothing about the disk.
fn is_transient(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM))
}
