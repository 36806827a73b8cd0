//! The replica store: which replicas the node has on which disk, and opening and reading them. It knows nothing of the
//! network.
//!
//! Whatever touches a disk blocks, and does so under that disk's watchdog. No lock that other disks need is held
//! meanwhile, so a disk that hangs holds up nothing but its own operations.

mod add_and_delete;
mod corrupt_replicas;
mod disk_failures;
mod disk_space;
pub(crate) mod replica_being_written;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use chunkmill_common::task::lock;
use chunkmill_dfs_protocol::short_circuit::LocalReplica;
use chunkmill_dfs_protocol::transfer::{ChunkPiece, ReadFault};
use chunkmill_dfs_protocol::{ReplicaReporter, ReplicaState};
use chunkmill_dfs_state::{ChunkId, Timestamp};
use tokio::sync::Notify;

pub(crate) use self::disk_space::JobUsage;
use self::replica_being_written::ReplicaBeingWritten;
use crate::NodeError;
use crate::disk::catalogue::{Catalogue, CatalogueRecord};
use crate::disk::data_disk::DataDisk;
use crate::disk::inventory::DiskInventory;
use crate::disk::node_folder::NodeFolder;
use crate::disk::replica_file::{Caching, ReadReplica};

pub(crate) struct ReplicaStore {
    pub(crate) catalogue: Catalogue,
    pub(crate) reporter: Mutex<ReplicaReporter>,
    /// Notified when the leader has something to be told.
    pub(crate) news: Notify,
    pub(crate) disks: Vec<Arc<DataDisk>>,
    /// One for each disk, held while it is inspected or reattached.
    pub(crate) inspections: Vec<Mutex<()>>,
    /// Held while the reporter is told of a change, and never during I/O.
    pub(crate) listing: Mutex<ReplicaListing>,
    pub(crate) capacity: u64,
    /// What replicas that are still being written take so far.
    pub(crate) draft_bytes: AtomicU64,
    pub(crate) drafts: AtomicU64,
    /// Last, so that its lock outlasts the catalogue.
    pub(crate) folder: NodeFolder,
}

#[derive(Default)]
pub(crate) struct ReplicaListing {
    /// The replicas on the disks that are in use.
    pub held: HashMap<ChunkId, ReplicaEntry>,
    /// Further replicas of listed chunks, each with its disk.
    pub duplicates: Vec<(ChunkId, usize)>,
    /// Replicas that count as gone while their files are still on these disks.
    pub deleting: HashSet<(ChunkId, usize)>,
}

impl ReplicaListing {
    pub fn on_disk(&self, index: usize) -> Vec<ChunkId> {
        self.held.iter().filter(|(_, held)| held.disk == index).map(|(chunk, _)| *chunk).collect()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ReplicaEntry {
    pub disk: usize,
    pub file_bytes: u64,
}

/// A replica that is being read, and its disk.
pub(crate) struct OpenReplica {
    pub(crate) replica: LocalReplica,
    disk: usize,
}

impl std::ops::Deref for OpenReplica {
    type Target = LocalReplica;

    fn deref(&self) -> &LocalReplica {
        &self.replica
    }
}

impl ReplicaStore {
    /// Scans the disks. The files are the truth, and the catalogue is corrected from them.
    pub(crate) fn open(folder: NodeFolder, roots: Vec<PathBuf>, capacity: Option<u64>) -> Result<Self, NodeError> {
        folder.warn_of_unlisted(&roots);
        let disks = Vec::from_iter(roots.into_iter().map(|root| Arc::new(folder.data_disk(root))));
        let inventories = DiskInventory::take_all(&folder, &disks);
        let found = inventories.iter().flatten().flat_map(|inventory| &inventory.replicas);
        let records: BTreeMap<ChunkId, CatalogueRecord> = found.map(|(chunk, (_, record))| (*chunk, *record)).collect();
        let store = Self {
            catalogue: Catalogue::open(&folder.catalogue, &records)
                .map_err(|error| NodeError::io(&folder.catalogue)(error.into()))?,
            reporter: Mutex::new(ReplicaReporter::new(folder.last_leader()?, [])),
            news: Notify::new(),
            inspections: disks.iter().map(|_| Mutex::default()).collect(),
            disks,
            listing: Mutex::default(),
            capacity: capacity.unwrap_or(u64::MAX),
            draft_bytes: AtomicU64::new(0),
            drafts: AtomicU64::new(0),
            folder,
        };
        for (index, inventory) in inventories.into_iter().enumerate() {
            // The node goes on without a disk that has failed, and its heartbeats say why.
            let _ = store.attach(index, inventory);
        }
        Ok(store)
    }

    /// The replicas that have not been checked since `cutoff`.
    pub(crate) fn unchecked_since(&self, cutoff: Timestamp) -> Vec<ChunkId> {
        let Ok(mut operation) = self.folder.watchdog.begin() else { return Vec::new() };
        let mut chunks: Vec<_> = lock(&self.listing).held.keys().copied().collect();
        chunks.retain(|&chunk| {
            operation.advance();
            self.catalogue.checked(chunk).is_none_or(|checked| checked < cutoff)
        });
        chunks
    }

    pub(crate) fn begin(self: &Arc<Self>, chunk: ChunkId, caching: Caching) -> io::Result<ReplicaBeingWritten> {
        self.refuse_if_closed()?;
        ReplicaBeingWritten::new(self, self.choose_disk()?, chunk, caching)
    }

    pub(crate) fn refuse_if_closed(&self) -> io::Result<()> {
        if lock(&self.reporter).is_closed() { Err(io::Error::other("it is being drained")) } else { Ok(()) }
    }

    pub(crate) fn listed_on(&self, chunk: ChunkId) -> Option<usize> {
        lock(&self.listing).held.get(&chunk).map(|held| held.disk)
    }

    /// The disk that has a chunk. A file that has been put there by hand is found too.
    pub(crate) fn find_disk(&self, chunk: ChunkId) -> Option<usize> {
        let has_it = |index: &usize| {
            let disk = &self.disks[*index];
            let is_deleted = lock(&self.listing).deleting.contains(&(chunk, *index));
            (disk.id().is_some() && !disk.watchdog.is_stalled() && !is_deleted)
                && disk.watchdog.begin().is_ok_and(|_operation| disk.find(chunk).is_some())
        };
        self.listed_on(chunk).or_else(|| (0..self.disks.len()).find(has_it))
    }

    /// Opens a replica that is not in quarantine.
    pub(crate) fn open_good(&self, chunk: ChunkId) -> Result<OpenReplica, ReadFault> {
        let disk = self.find_disk(chunk).ok_or(ReadFault::Missing)?;
        let _operation = self.disks[disk].watchdog.begin().map_err(ReadFault::disk)?;
        let file = match File::open(self.disks[disk].good_path(chunk)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(ReadFault::Missing),
            other => other.map_err(|error| self.quarantine_if_corrupt(chunk, disk, None, &error))?,
        };
        let file_id = file.metadata().map(id_of).ok();
        let replica = LocalReplica::read_layout(file, chunk)
            .map_err(|error| self.quarantine_if_corrupt(chunk, disk, file_id, &error))?;
        Ok(OpenReplica { replica, disk })
    }

    /// Opens a replica even if it is in quarantine, since its other blocks may be the last good ones.
    pub(crate) fn open_any(&self, chunk: ChunkId) -> Result<OpenReplica, ReadFault> {
        match self.open_good(chunk) {
            Err(ReadFault::Missing) => {}
            other => return other,
        }
        let disk = self.find_disk(chunk).ok_or(ReadFault::Missing)?;
        let _operation = self.disks[disk].watchdog.begin().map_err(ReadFault::disk)?;
        let quarantined = self.disks[disk].quarantine_path(chunk);
        if quarantined.exists() {
            let replica = LocalReplica::open(&quarantined, chunk).map_err(|_| ReadFault::Damaged)?;
            return Ok(OpenReplica { replica, disk });
        }
        self.report_again(chunk);
        Err(ReadFault::Missing)
    }

    /// [`LocalReplica::read`], putting the replica in quarantine if it fails.
    pub(crate) fn read(
        &self,
        chunk: ChunkId,
        open: &OpenReplica,
        start: u32,
        end: u32,
    ) -> Result<ChunkPiece, ReadFault> {
        let _operation = self.disks[open.disk].watchdog.begin().map_err(ReadFault::disk)?;
        open.read(start, end).map_err(|error| self.quarantine_open_if_corrupt(chunk, open, &error))
    }

    /// Whether what is found of a chunk on this disk is still what the node has of it.
    pub(crate) fn is_current(&self, listing: &ReplicaListing, chunk: ChunkId, index: usize) -> bool {
        self.disks[index].id().is_some()
            && !listing.deleting.contains(&(chunk, index))
            && listing.held.get(&chunk).is_none_or(|held| held.disk == index)
    }

    /// Records that a replica has just been written, verified or lost. A missed update only causes an early scrub.
    pub(crate) fn update_catalogue(&self, chunk: ChunkId) {
        let held = lock(&self.listing).held.get(&chunk).copied();
        let record =
            held.map(|held| CatalogueRecord { file_bytes: held.file_bytes, checked: SystemTime::now().into() });
        if let Ok(_operation) = self.folder.watchdog.begin() {
            self.catalogue.set(chunk, record);
        }
    }

    /// Lists a replica, or with `None` unlists it, and tells the reporter. Returns what was listed before.
    pub(crate) fn list(
        &self,
        listing: &mut ReplicaListing,
        chunk: ChunkId,
        state: ReplicaState,
        held: Option<ReplicaEntry>,
    ) -> Option<ReplicaEntry> {
        let before = match held {
            Some(held) => listing.held.insert(chunk, held),
            None => listing.held.remove(&chunk),
        };
        if let Some(held) = held {
            self.disks[held.disk].used_bytes.fetch_add(held.file_bytes, Ordering::Relaxed);
        }
        if let Some(before) = before {
            self.disks[before.disk].used_bytes.fetch_sub(before.file_bytes, Ordering::Relaxed);
        }
        lock(&self.reporter).note(chunk, state);
        self.news.notify_one();
        before
    }
}

/// The device and inode, which tell a file from another that has replaced it.
pub(crate) fn id_of(file: std::fs::Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}
