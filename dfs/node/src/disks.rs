//! A store's disks as a set: which takes the next replica, and what happens when one goes or comes.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use chunkmill_common::rpc::Endpoint;
use chunkmill_common::task::{Task, lock};
use chunkmill_dfs_protocol::disk_space::reserve_bytes;
use chunkmill_dfs_protocol::status::{DiskState, DiskStatus, DiskUsage};
use chunkmill_dfs_protocol::transfer::MAX_CHUNK_BYTES;
use chunkmill_dfs_protocol::{ReplicaState, UseDiskProtocol};
use chunkmill_dfs_state::ChunkId;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustix::io::Errno;
use tokio::task::JoinSet;

use crate::NodeContext;
use crate::data_disk::{DiskCondition, DiskId, Labelling};
use crate::stock::DiskInventory;
use crate::store::{ReplicaEntry, ReplicaStore};
use crate::watchdog::{self, DiskOperation};

const INSPECT_EVERY: Duration = Duration::from_secs(1);
/// A disk that gives no cause for doubt is written to on one inspection in so many.
const PROBE_EVERY: u64 = 60;

impl ReplicaStore {
    pub(super) fn used_bytes(&self) -> u64 {
        self.disks.iter().map(|disk| disk.used_bytes.load(Ordering::Relaxed)).sum()
    }

    /// What replicas may still take. Disks on one file system share its room.
    pub(super) fn free_bytes(&self) -> u64 {
        let writable = self.disks.iter().filter(|disk| disk.is_writable());
        let by_device: BTreeMap<u64, u64> =
            writable.filter_map(|disk| Some((disk.id()?.0, disk.free_bytes()))).collect();
        self.remaining_capacity().min(by_device.values().sum())
    }

    /// Completes the worker's figures.
    pub(super) fn disk_usage(&self, mut usage: DiskUsage) -> DiskUsage {
        let by_device = BTreeMap::from_iter(self.disks.iter().filter_map(|disk| Some((disk.id()?.0, disk.space()))));
        let taken: u64 = by_device.values().map(|space| space.total_bytes.saturating_sub(space.free_bytes)).sum();
        let by_jobs = if by_device.contains_key(&self.folder.device) { usage.job_bytes + usage.kept_bytes } else { 0 };
        usage.other_bytes = taken.saturating_sub(self.used_bytes() + by_jobs);
        usage.reserve_bytes =
            by_device.values().map(|space| reserve_bytes(space.total_bytes).min(space.free_bytes)).sum();
        usage
    }

    pub(super) fn disk_statuses(&self) -> Vec<DiskStatus> {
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
    pub(super) fn choose_disk(&self) -> io::Result<usize> {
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

    /// Gives up a disk that has failed, or takes back one that works again.
    pub(super) fn inspect(&self, index: usize, thoroughly: bool) {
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
                // The probe may have taken so long that the disk was given up.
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

    /// Lets a tick pass for each watchdog, and gives up the disks on which an operation has outlasted `limit`.
    pub(super) fn notice_hangs(&self, limit: Duration) {
        for index in (0..self.disks.len()).filter(|index| self.disks[*index].watchdog.tick(limit)) {
            self.mark_failed(index, &hung(limit));
        }
        if !self.is_folder_a_disk() {
            if self.folder.watchdog.tick(limit) {
                tracing::error!(disk = %self.folder.root.display(), "{}", hung(limit));
            }
            self.folder.watchdog.recover();
        }
    }

    fn is_folder_a_disk(&self) -> bool {
        self.disks.iter().any(|disk| disk.root == self.folder.root)
    }

    /// Waits for work on a chunk's replica, unless its disk hangs. For a chunk that is not listed, that is any disk.
    pub(super) async fn unless_hung<T>(&self, chunk: Option<ChunkId>, work: impl Future<Output = T>) -> Option<T> {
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

    /// Labels the disk at `path` as this node's and uses it, on an administrator's word that it is the right one.
    pub(super) fn use_disk(&self, path: &Path) -> Result<(), String> {
        let Some(index) = self.disks.iter().position(|disk| disk.root == path) else {
            let paths = Vec::from_iter(self.disks.iter().map(|disk| disk.root.to_string_lossy())).join(", ");
            return Err(format!("its disks are {paths}; to add another, list it in daemon.toml and restart the node"));
        };
        if self.disks[index].watchdog.is_hung() && self.disks[index].watchdog.under_way() > 0 {
            return Err("the disk that was there still hangs; restart the node to let go of it".to_owned());
        }
        self.inspect(index, true);
        let _turn = lock(&self.inspections[index]);
        if self.disks[index].id().is_none() {
            self.reattach(index, Labelling::Any).map_err(|error| error.to_string())?;
        }
        self.disks[index].status().problem.map_or(Ok(()), Err)
    }

    fn reattach(&self, index: usize, labelling: Labelling) -> io::Result<()> {
        let disk = &self.disks[index];
        if disk.watchdog.is_hung() && disk.watchdog.under_way() > 0 {
            return Err(watchdog::hanging());
        }
        let mut operation = disk.watchdog.begin_anyway();
        let claimed = disk.claim(&self.folder.owner, labelling).and_then(|id| self.refuse_same_folder(id).map(|()| id));
        if disk.watchdog.is_hung() && claimed.is_ok() {
            // It has to show that it ends a write in time. If that is with an error, the next inspection says so.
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
    pub(super) fn attach(&self, index: usize, inventory: io::Result<DiskInventory>) -> io::Result<()> {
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

pub(super) fn hung(limit: Duration) -> io::Error {
    io::Error::other(format!("it hangs: a read or a write has not ended in {} s", limit.as_secs()))
}

/// Whether the machine is short of something, which says nothing about the disk.
fn is_transient(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM))
}

/// Each disk is watched apart from the others, so that a slow one delays no news of them.
pub(super) async fn watch(node: Arc<NodeContext>) {
    let (mut watches, store) = (JoinSet::new(), node.store.clone());
    watches.spawn(async move {
        loop {
            tokio::time::sleep(watchdog::TICK).await;
            node.store.notice_hangs(watchdog::hang_limit(&node.settings.borrow().unwrap_or_default()));
        }
    });
    for index in 0..store.disks.len() {
        let store = store.clone();
        watches.spawn(async move {
            for round in 1.. {
                tokio::time::sleep(INSPECT_EVERY).await;
                let store = store.clone();
                Task::blocking(move || store.inspect(index, round % PROBE_EVERY == 0)).await;
            }
        });
    }
    watches.spawn(async move {
        loop {
            let settling = store.clone();
            if store.unless_hung(None, Task::blocking(move || settling.resolve_duplicate())).await != Some(true) {
                tokio::time::sleep(INSPECT_EVERY).await;
            }
        }
    });
    watches.join_all().await;
}

pub(super) fn serve(endpoint: &Endpoint, store: Arc<ReplicaStore>) {
    endpoint.serve::<UseDiskProtocol, _>(move |_, path| {
        let store = store.clone();
        Task::blocking(move || store.use_disk(Path::new(&path)))
    });
}
