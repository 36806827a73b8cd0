//! A store's disks as a set: which takes the next replica, and what happens when one goes or comes.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use chunkmill_common::rpc::Endpoint;
use rustix::io::Errno;
use tokio::task::JoinSet;

use super::catalogue::Record;
use super::data_disk::{Condition, DataDisk, FolderId, Labelling};
use super::folder;
use super::replica::LocalReplica;
use super::store::{Held, Listing, Store};
use crate::protocol::{Disks, ReplicaState};
use crate::task::{Task, lock};
use crate::transfer::MAX_CHUNK_BYTES;
use crate::{ChunkId, DiskStatus};

const INSPECT_EVERY: Duration = Duration::from_secs(1);
/// A disk that gives no cause for doubt is written to on one inspection in so many.
const PROBE_EVERY: u64 = 60;

/// What a disk was found to hold.
pub(super) struct Stock {
    id: FolderId,
    pub replicas: BTreeMap<ChunkId, (ReplicaState, Record)>,
}

impl Stock {
    pub fn take(disk: &DataDisk, id: FolderId) -> io::Result<Self> {
        disk.tidy();
        let mut replicas = BTreeMap::new();
        for (state, folder) in [(ReplicaState::Quarantined, &disk.quarantine), (ReplicaState::Good, &disk.chunks)] {
            replicas.extend(folder::scan(folder)?.into_iter().map(|(chunk, record)| (chunk, (state, record))));
        }
        Ok(Self { id, replicas })
    }
}

impl Store {
    pub(super) fn used_bytes(&self) -> u64 {
        self.disks.iter().map(|disk| disk.used_bytes.load(Ordering::Relaxed)).sum()
    }

    /// What replicas may still take. Disks on one file system share its room.
    pub(super) fn free_bytes(&self) -> u64 {
        let writable = self.disks.iter().filter(|disk| disk.is_writable());
        let by_device: BTreeMap<u64, u64> =
            writable.filter_map(|disk| Some((disk.id()?.0, disk.free_bytes()))).collect();
        self.allowance().min(by_device.values().sum())
    }

    pub(super) fn disk_statuses(&self) -> Vec<DiskStatus> {
        let capped = |status: DiskStatus| DiskStatus { free_bytes: status.free_bytes.min(self.allowance()), ..status };
        self.disks.iter().map(DataDisk::status).map(capped).collect()
    }

    /// Picks at random, weighted by free space, so that all disks work and those of any size fill up together.
    pub(super) fn choose_disk(&self) -> io::Result<usize> {
        let writable = self.disks.iter().enumerate().filter(|(_, disk)| disk.is_writable());
        let rooms: Vec<(usize, u64)> = writable.map(|(index, disk)| (index, disk.free_bytes())).collect();
        let ample = || rooms.iter().filter(|(_, free)| *free >= u64::from(MAX_CHUNK_BYTES));
        let mut lot = fastrand::u64(..ample().map(|(_, free)| free).sum::<u64>().max(1));
        let drawn = ample().find(|(_, free)| lot.checked_sub(*free).map(|rest| lot = rest).is_none());
        let chosen = drawn.or_else(|| rooms.iter().max_by_key(|(_, free)| *free));
        chosen.map(|(index, _)| *index).ok_or_else(|| io::Error::other("none of its disks can be written"))
    }

    /// Gives up a disk that has failed, or takes back one that works again.
    pub(super) fn inspect(&self, index: usize, thoroughly: bool) {
        let (disk, _turn) = (&self.disks[index], lock(&self.inspections[index]));
        let Some(id) = disk.id() else { return drop(self.take_back(index, self.folder.labelling(disk))) };
        let thoroughly = disk.is_doubted.swap(false, Ordering::Relaxed) || thoroughly;
        if thoroughly {
            disk.uncache_label();
        }
        match disk.check(&self.folder.owner) {
            Err(error) if is_passing(&error) => {}
            Err(error) => self.give_up(index, &error),
            Ok(()) if thoroughly || !disk.is_writable() => {
                let fault = disk.probe().err().filter(|error| !is_passing(error));
                let write_fault = fault.map(|error| format!("it cannot be written: {error}"));
                disk.set_condition(Condition::InUse { id, write_fault });
            }
            Ok(()) => {}
        }
    }

    /// Labels the disk at `path` as this node's and uses it, on an administrator's word that it is the right one.
    pub(super) fn use_disk(&self, path: &Path) -> Result<(), String> {
        let Some(index) = self.disks.iter().position(|disk| disk.root == path) else {
            let paths = Vec::from_iter(self.disks.iter().map(|disk| disk.root.to_string_lossy())).join(", ");
            return Err(format!("its disks are {paths}; to add another, list it in daemon.toml and restart the node"));
        };
        self.inspect(index, true);
        let _turn = lock(&self.inspections[index]);
        if self.disks[index].id().is_none() {
            self.take_back(index, Labelling::Any).map_err(|error| error.to_string())?;
        }
        self.disks[index].status().problem.map_or(Ok(()), Err)
    }

    fn take_back(&self, index: usize, labelling: Labelling) -> io::Result<()> {
        let disk = &self.disks[index];
        let claimed = disk.claim(&self.folder.owner, labelling).and_then(|id| self.refuse_twin(id).map(|()| id));
        self.take_in(index, claimed.and_then(|id| Stock::take(disk, id)))
    }

    /// Two paths to one folder would show each replica twice, and the removal of one would take both.
    fn refuse_twin(&self, id: FolderId) -> io::Result<()> {
        let twin = self.disks.iter().find(|other| other.id() == Some(id));
        twin.map_or(Ok(()), |twin| Err(io::Error::other(format!("it is the same folder as {}", twin.root.display()))))
    }

    /// Puts a disk into use and reports what it holds, or records why that cannot be.
    pub(super) fn take_in(&self, index: usize, stock: io::Result<Stock>) -> io::Result<()> {
        let (disk, mut listing) = (&self.disks[index], lock(&self.listing));
        let Stock { id, replicas } = stock
            .and_then(|stock| self.refuse_twin(stock.id).map(|()| stock))
            .inspect_err(|error| disk.set_condition(Condition::Failed(error.to_string())))?;
        disk.set_condition(Condition::InUse { id, write_fault: None });
        for (chunk, (state, record)) in replicas {
            if listing.held.contains_key(&chunk) {
                listing.doubles.push((chunk, index));
                continue;
            }
            if self.catalogue.checked(chunk).is_none() {
                self.catalogue.set(chunk, Some(record));
            }
            self.list(&mut listing, chunk, state, Some(Held { disk: index, file_bytes: record.file_bytes }));
        }
        drop(listing);
        self.folder.remember(disk);
        Ok(())
    }

    fn give_up(&self, index: usize, cause: &io::Error) {
        let mut listing = lock(&self.listing);
        self.disks[index].set_condition(Condition::Failed(cause.to_string()));
        listing.doubles.retain(|(_, disk)| *disk != index);
        let lost = listing.held.iter().filter(|(_, held)| held.disk == index).map(|(chunk, _)| *chunk);
        for chunk in Vec::from_iter(lost) {
            self.list(&mut listing, chunk, ReplicaState::Gone, None);
        }
    }

    /// A disk that comes back may bring a replica that has been made again on another. Of the two, one that reads
    /// whole stays. Returns whether there was such a pair.
    pub(super) fn settle_a_double(&self) -> bool {
        let Some((chunk, index)) = lock(&self.listing).doubles.pop() else { return false };
        let listed_on = |listing: &Listing| listing.held.get(&chunk).map(|held| held.disk);
        let reads_whole = |disk: usize| {
            LocalReplica::open(&self.disks[disk].good_path(chunk), chunk).and_then(|replica| replica.verify()).is_ok()
        };
        let listed = listed_on(&lock(&self.listing));
        let (keeper, spare) = match listed {
            Some(other) if other == index => return true,
            Some(other) if reads_whole(other) => (other, Some(index)),
            Some(other) if reads_whole(index) => (index, Some(other)),
            // Each may have blocks that the other lacks.
            Some(_) => return true,
            None => (index, None),
        };
        let mut listing = lock(&self.listing);
        if listed_on(&listing) != listed {
            listing.doubles.push((chunk, index));
        } else if self.disks[keeper].id().is_some() {
            if let Some(spare) = spare {
                self.remove_from(spare, chunk);
            }
            self.restate_from(&mut listing, chunk, Some(keeper));
        }
        true
    }
}

/// Whether the machine is short of something, which says nothing about the disk.
fn is_passing(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM))
}

/// Each disk is watched apart from the others, so that a slow one delays no news of them.
pub(super) async fn watch(store: Arc<Store>) {
    let mut watches = JoinSet::new();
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
            let store = store.clone();
            if !Task::blocking(move || store.settle_a_double()).await {
                tokio::time::sleep(INSPECT_EVERY).await;
            }
        }
    });
    watches.join_all().await;
}

pub(super) fn serve(endpoint: &Endpoint, store: Arc<Store>) {
    endpoint.serve::<Disks, _>(move |_, path| {
        let store = store.clone();
        Task::blocking(move || store.use_disk(Path::new(&path)))
    });
}
