//! The replicas on a node's disks: what there is, and reading and checking them. None of it knows of the network.
//!
//! Whatever touches a disk blocks, and does so under that disk's watchdog. No lock that other disks need is held
//! meanwhile, so a disk that hangs holds up nothing but its own operations.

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
use chunkmill_dfs_protocol::transfer::{ChunkPiece, ReadFault, VerifyResult};
use chunkmill_dfs_protocol::{ReplicaReporter, ReplicaState};
use chunkmill_dfs_state::{ChunkId, Timestamp};
use tokio::sync::Notify;

use crate::NodeError;
use crate::catalogue::{Catalogue, CatalogueRecord};
use crate::data_disk::DataDisk;
use crate::draft::ReplicaBeingWritten;
use crate::folder::NodeFolder;
use crate::replica::{ReadReplica, is_damage};
use crate::stock::DiskInventory;

pub(crate) struct ReplicaStore {
    pub(super) catalogue: Catalogue,
    pub(super) reporter: Mutex<ReplicaReporter>,
    /// Notified when the leader has something to be told.
    pub(super) news: Notify,
    pub(super) disks: Vec<Arc<DataDisk>>,
    /// One for each disk, held while it is looked at or taken back.
    pub(super) inspections: Vec<Mutex<()>>,
    /// Locked across each note to the reporter, and never across I/O.
    pub(super) listing: Mutex<ReplicaListing>,
    pub(super) capacity: u64,
    /// What replicas that are still being written take so far.
    pub(super) draft_bytes: AtomicU64,
    pub(super) drafts: AtomicU64,
    /// Last, so that its lock outlasts the catalogue.
    pub(super) folder: NodeFolder,
}

#[derive(Default)]
pub(super) struct ReplicaListing {
    /// Only of disks in use.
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
pub(super) struct ReplicaEntry {
    pub disk: usize,
    pub file_bytes: u64,
}

/// A replica that is being read, and its disk.
pub(crate) struct OpenReplica {
    pub(super) replica: LocalReplica,
    disk: usize,
}

impl std::ops::Deref for OpenReplica {
    type Target = LocalReplica;

    fn deref(&self) -> &LocalReplica {
        &self.replica
    }
}

impl ReplicaStore {
    /// Takes stock of the disks. The files are the truth, and the catalogue is corrected from them.
    pub(super) fn open(folder: NodeFolder, roots: Vec<PathBuf>, capacity: Option<u64>) -> Result<Self, NodeError> {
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

    /// What is left of the node's capacity, whatever room its disks have.
    pub(super) fn remaining_capacity(&self) -> u64 {
        self.capacity.saturating_sub(self.used_bytes() + self.draft_bytes.load(Ordering::Relaxed))
    }

    /// The replicas that have not been checked since `cutoff`.
    pub(super) fn unchecked_since(&self, cutoff: Timestamp) -> Vec<ChunkId> {
        let Ok(mut operation) = self.folder.watchdog.begin() else { return Vec::new() };
        let mut chunks: Vec<_> = lock(&self.listing).held.keys().copied().collect();
        chunks.retain(|&chunk| {
            operation.advance();
            self.catalogue.checked(chunk).is_none_or(|checked| checked < cutoff)
        });
        chunks
    }

    pub(super) fn begin(self: &Arc<Self>, chunk: ChunkId) -> io::Result<ReplicaBeingWritten> {
        self.refuse_if_closed()?;
        ReplicaBeingWritten::new(self, self.choose_disk()?, chunk)
    }

    pub(super) fn refuse_if_closed(&self) -> io::Result<()> {
        if lock(&self.reporter).is_closed() { Err(io::Error::other("it is being drained")) } else { Ok(()) }
    }

    pub(super) fn listed_on(&self, chunk: ChunkId) -> Option<usize> {
        lock(&self.listing).held.get(&chunk).map(|held| held.disk)
    }

    /// The disk that has a chunk. A file that has been put there by hand is found too.
    pub(super) fn find_disk(&self, chunk: ChunkId) -> Option<usize> {
        let has_it = |index: &usize| {
            let disk = &self.disks[*index];
            let is_deleted = lock(&self.listing).deleting.contains(&(chunk, *index));
            (disk.id().is_some() && !disk.watchdog.is_stalled() && !is_deleted)
                && disk.watchdog.begin().is_ok_and(|_operation| disk.find(chunk).is_some())
        };
        self.listed_on(chunk).or_else(|| (0..self.disks.len()).find(has_it))
    }

    /// Opens a replica that is not in quarantine.
    pub(super) fn open_good(&self, chunk: ChunkId) -> Result<OpenReplica, ReadFault> {
        let disk = self.find_disk(chunk).ok_or(ReadFault::Missing)?;
        let _operation = self.disks[disk].watchdog.begin().map_err(unavailable)?;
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
        let _operation = self.disks[disk].watchdog.begin().map_err(unavailable)?;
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
        let _operation = self.disks[open.disk].watchdog.begin().map_err(unavailable)?;
        open.read(start, end).map_err(|error| self.quarantine_open_if_corrupt(chunk, open, &error))
    }

    /// Re-reads a replica, and tells the leader if it is not whole.
    pub(super) fn verify(&self, chunk: ChunkId) -> bool {
        let verified = self.open_good(chunk).and_then(|open| {
            let mut operation = self.disks[open.disk].watchdog.begin().map_err(unavailable)?;
            open.verify(|| operation.advance()).map_err(|error| self.quarantine_open_if_corrupt(chunk, &open, &error))
        });
        match &verified {
            Ok(()) => self.update_catalogue(chunk),
            Err(ReadFault::Missing) => {
                let is_whole = self.release_from_quarantine(chunk);
                self.report_again(chunk);
                return is_whole;
            }
            Err(ReadFault::Unavailable(error)) => tracing::warn!(%chunk, %error, "cannot check a replica"),
            Err(ReadFault::Damaged | ReadFault::Refused(_)) => {}
        }
        verified.is_ok()
    }

    /// [`Self::verify`], for a caller whose knowledge of the replica may be out of date.
    pub(super) fn verify_for_client(&self, chunk: ChunkId) -> VerifyResult {
        let was_held = lock(&self.listing).held.contains_key(&chunk);
        match (self.verify(chunk), was_held) {
            (true, _) => VerifyResult::Whole,
            (false, true) => VerifyResult::Bad,
            (false, false) => VerifyResult::NotHeld,
        }
    }

    /// Takes a replica out of quarantine if it now reads whole, as it does after a passing fault of the disk.
    fn release_from_quarantine(&self, chunk: ChunkId) -> bool {
        let Some(disk) = self.find_disk(chunk).map(|index| &self.disks[index]) else { return false };
        let (from, to) = (disk.quarantine_path(chunk), disk.good_path(chunk));
        disk.reads_whole(&from, chunk)
            && disk.lock_names().is_ok_and(|_names| !to.exists() && disk.io.rename(&from, &to).is_ok())
    }

    fn quarantine_open_if_corrupt(&self, chunk: ChunkId, open: &OpenReplica, error: &io::Error) -> ReadFault {
        self.quarantine_if_corrupt(chunk, open.disk, open.file.metadata().map(id_of).ok(), error)
    }

    /// Puts the replica in quarantine if the error shows it damaged and it has not been replaced meanwhile.
    fn quarantine_if_corrupt(
        &self,
        chunk: ChunkId,
        index: usize,
        file_id: Option<(u64, u64)>,
        error: &io::Error,
    ) -> ReadFault {
        if !is_damage(error) {
            return unavailable(error);
        }
        let disk = &self.disks[index];
        disk.request_probe();
        let Ok(_names) = disk.lock_names() else { return ReadFault::Damaged };
        let path = disk.good_path(chunk);
        if file_id.is_none() || file_id == path.metadata().map(id_of).ok() {
            tracing::warn!(%chunk, %error, "a replica is damaged, and goes into quarantine");
            if let Err(error) = disk.io.rename(&path, &disk.quarantine_path(chunk)) {
                tracing::error!(%chunk, %error, "cannot move a damaged replica");
            }
            let mut listing = lock(&self.listing);
            if self.is_current(&listing, chunk, index) {
                let held = listing.held.get(&chunk).copied();
                self.list(&mut listing, chunk, ReplicaState::Quarantined, held);
            }
        }
        ReadFault::Damaged
    }

    /// Whether what is found of a chunk on this disk is still what the node has of it.
    pub(super) fn is_current(&self, listing: &ReplicaListing, chunk: ChunkId, index: usize) -> bool {
        self.disks[index].id().is_some()
            && !listing.deleting.contains(&(chunk, index))
            && listing.held.get(&chunk).is_none_or(|held| held.disk == index)
    }

    /// Records that a replica has just been written, found whole or lost. What is left out only makes for an early scrub.
    pub(super) fn update_catalogue(&self, chunk: ChunkId) {
        let held = lock(&self.listing).held.get(&chunk).copied();
        let record =
            held.map(|held| CatalogueRecord { file_bytes: held.file_bytes, checked: SystemTime::now().into() });
        if let Ok(_operation) = self.folder.watchdog.begin() {
            self.catalogue.set(chunk, record);
        }
    }

    /// Lists a replica, or with `None` unlists it, and tells the reporter. Returns what was listed before.
    pub(super) fn list(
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

pub(super) fn unavailable(error: impl ToString) -> ReadFault {
    ReadFault::Unavailable(error.to_string())
}

/// Tells a file from one that has taken its name.
pub(super) fn id_of(file: std::fs::Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}
