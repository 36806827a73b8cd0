//! The replicas on a node's disks, and every change to them. All of it blocks, and none of it knows of the network.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use tokio::sync::Notify;

use super::NodeError;
use super::catalogue::{Catalogue, Record};
use super::data_disk::{DataDisk, Labelling};
use super::disks::Stock;
use super::draft::{Draft, Scratch};
use super::folder::Folder;
use super::replica::{LocalReplica, is_damage};
use crate::protocol::{ReplicaState, Reporter};
use crate::task::lock;
use crate::transfer::{Finding, Piece, ReadFault};
use crate::{ChunkId, Timestamp};

pub(crate) struct Store {
    pub(super) catalogue: Catalogue,
    pub(super) reporter: Mutex<Reporter>,
    /// Notified when the leader has something to be told.
    pub(super) news: Notify,
    pub(super) disks: Vec<DataDisk>,
    /// One for each disk, held while it is looked at, given up or taken back.
    pub(super) inspections: Vec<Mutex<()>>,
    /// Locked across every change of a name, with the note to the reporter.
    pub(super) listing: Mutex<Listing>,
    capacity: u64,
    /// What replicas that are still being written take so far.
    pub(super) draft_bytes: AtomicU64,
    pub(super) drafts: AtomicU64,
    /// Last, so that its lock outlasts the catalogue.
    pub(super) folder: Folder,
}

#[derive(Default)]
pub(super) struct Listing {
    /// Only of disks in use.
    pub held: HashMap<ChunkId, Held>,
    /// Further replicas of listed chunks, each with its disk.
    pub doubles: Vec<(ChunkId, usize)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Held {
    pub disk: usize,
    pub file_bytes: u64,
}

impl Store {
    /// Takes stock of the disks. The files are the truth, and the catalogue is corrected from them.
    pub(super) fn open(folder: Folder, roots: Vec<PathBuf>, capacity: Option<u64>) -> Result<Self, NodeError> {
        folder.warn_of_unlisted(&roots);
        let disks: Vec<DataDisk> = roots.into_iter().map(|root| DataDisk::new(folder.disk.clone(), root)).collect();
        let take_stock = |disk: &DataDisk| {
            // The node's own folder is there, or it could not have started.
            let labelling = if disk.root == folder.root { Labelling::Any } else { folder.labelling(disk) };
            Stock::take(disk, disk.claim(&folder.owner, labelling)?)
        };
        let stocks: Vec<io::Result<Stock>> = std::thread::scope(|scope| {
            let scans = Vec::from_iter(disks.iter().map(|disk| scope.spawn(move || take_stock(disk))));
            scans.into_iter().map(|scan| scan.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
        });
        let found = stocks.iter().flatten().flat_map(|stock| &stock.replicas);
        let records: BTreeMap<ChunkId, Record> = found.map(|(chunk, (_, record))| (*chunk, *record)).collect();
        let store = Self {
            catalogue: Catalogue::open(&folder.catalogue, &records)
                .map_err(|error| NodeError::io(&folder.catalogue)(error.into()))?,
            reporter: Mutex::new(Reporter::new(folder.witnessed()?, [])),
            news: Notify::new(),
            inspections: disks.iter().map(|_| Mutex::default()).collect(),
            disks,
            listing: Mutex::default(),
            capacity: capacity.unwrap_or(u64::MAX),
            draft_bytes: AtomicU64::new(0),
            drafts: AtomicU64::new(0),
            folder,
        };
        for (index, stock) in stocks.into_iter().enumerate() {
            // The node goes on without a disk that has failed, and its heartbeats say why.
            let _ = store.take_in(index, stock);
        }
        Ok(store)
    }

    /// What is left of the node's capacity, whatever room its disks have.
    pub(super) fn allowance(&self) -> u64 {
        self.capacity.saturating_sub(self.used_bytes() + self.draft_bytes.load(Ordering::Relaxed))
    }

    /// The replicas that have not been checked since `cutoff`.
    pub(super) fn unchecked_since(&self, cutoff: Timestamp) -> Vec<ChunkId> {
        let mut chunks: Vec<_> = lock(&self.listing).held.keys().copied().collect();
        chunks.retain(|&chunk| self.catalogue.checked(chunk).is_none_or(|checked| checked < cutoff));
        chunks
    }

    pub(super) fn begin(self: &Arc<Self>, chunk: ChunkId) -> io::Result<Draft> {
        self.refuse_if_closed()?;
        Draft::new(self, self.choose_disk()?, chunk)
    }

    fn refuse_if_closed(&self) -> io::Result<()> {
        if lock(&self.reporter).is_closed() { Err(io::Error::other("it is being drained")) } else { Ok(()) }
    }

    /// The disk that has a chunk. A file that has been put there by hand is found too.
    fn home(&self, listing: &Listing, chunk: ChunkId) -> Option<usize> {
        let has_it = |disk: &DataDisk| disk.good_path(chunk).exists() || disk.quarantine_path(chunk).exists();
        let listed = listing.held.get(&chunk).map(|held| held.disk);
        listed.or_else(|| self.disks.iter().position(|disk| disk.id().is_some() && has_it(disk)))
    }

    fn disk_of(&self, chunk: ChunkId) -> Option<&DataDisk> {
        self.home(&lock(&self.listing), chunk).map(|index| &self.disks[index])
    }

    /// Opens a replica that is not in quarantine.
    pub(super) fn open_good(&self, chunk: ChunkId) -> Result<LocalReplica, ReadFault> {
        let file = match File::open(self.disk_of(chunk).ok_or(ReadFault::Missing)?.good_path(chunk)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(ReadFault::Missing),
            other => other.map_err(|error| self.judge(chunk, None, &error))?,
        };
        let file_id = file.metadata().map(id_of).ok();
        LocalReplica::read_layout(file, chunk).map_err(|error| self.judge(chunk, file_id, &error))
    }

    /// Opens a replica even if it is in quarantine, since its other blocks may be the last good ones.
    pub(crate) fn open_any(&self, chunk: ChunkId) -> Result<LocalReplica, ReadFault> {
        match self.open_good(chunk) {
            Err(ReadFault::Missing) => {}
            other => return other,
        }
        let quarantined = self.disk_of(chunk).ok_or(ReadFault::Missing)?.quarantine_path(chunk);
        if quarantined.exists() {
            return LocalReplica::open(&quarantined, chunk).map_err(|_| ReadFault::Damaged);
        }
        self.restate(chunk);
        Err(ReadFault::Missing)
    }

    /// [`LocalReplica::read`], putting the replica in quarantine if it fails.
    pub(crate) fn read(
        &self,
        chunk: ChunkId,
        replica: &LocalReplica,
        start: u32,
        end: u32,
    ) -> Result<Piece, ReadFault> {
        replica.read(start, end).map_err(|error| self.judge(chunk, replica.file.metadata().map(id_of).ok(), &error))
    }

    /// Re-reads a replica, and tells the leader if it is not whole.
    pub(super) fn verify(&self, chunk: ChunkId) -> bool {
        let verified = self.open_good(chunk).and_then(|replica| {
            replica.verify().map_err(|error| self.judge(chunk, replica.file.metadata().map(id_of).ok(), &error))
        });
        match &verified {
            Ok(()) => {
                if let Some(&Held { file_bytes, .. }) = lock(&self.listing).held.get(&chunk) {
                    self.catalogue.set(chunk, Some(Record { file_bytes, checked: SystemTime::now().into() }));
                }
            }
            Err(ReadFault::Missing) => {
                let is_whole = self.acquit(chunk);
                self.restate(chunk);
                return is_whole;
            }
            Err(ReadFault::Unavailable(error)) => tracing::warn!(%chunk, %error, "cannot check a replica"),
            Err(ReadFault::Damaged | ReadFault::Refused(_)) => {}
        }
        verified.is_ok()
    }

    /// [`Self::verify`], for a caller whose knowledge of the replica may be out of date.
    pub(super) fn examine(&self, chunk: ChunkId) -> Finding {
        let was_held = lock(&self.listing).held.contains_key(&chunk);
        match (self.verify(chunk), was_held) {
            (true, _) => Finding::Whole,
            (false, true) => Finding::Bad,
            (false, false) => Finding::NotHeld,
        }
    }

    /// Takes a replica out of quarantine if it now reads whole, as it does after a passing fault of the disk.
    fn acquit(&self, chunk: ChunkId) -> bool {
        let Some(disk) = self.disk_of(chunk) else { return false };
        let (from, to) = (disk.quarantine_path(chunk), disk.good_path(chunk));
        let is_whole = LocalReplica::open(&from, chunk).and_then(|replica| replica.verify()).is_ok();
        let _changing = lock(&self.listing);
        is_whole && !to.exists() && disk.io.rename(&from, &to).is_ok()
    }

    /// Takes a replica out of the store. Freeing its blocks is slow, and happens when the result is dropped.
    pub(super) fn delete(self: &Arc<Self>, chunk: ChunkId) -> Vec<Scratch> {
        let mut listing = lock(&self.listing);
        let mut removed = Vec::new();
        if let Some(index) = self.home(&listing, chunk) {
            let disk = &self.disks[index];
            for path in [disk.good_path(chunk), disk.quarantine_path(chunk)].into_iter().filter(|path| path.exists()) {
                let aside = Scratch::new(self, index, chunk);
                // A full disk may have no room even for a new name.
                match disk.io.rename(&path, &aside.path).or_else(|_| disk.io.remove(&path)) {
                    Ok(()) => removed.push(aside),
                    Err(error) => {
                        tracing::error!(%chunk, %error, "cannot delete a replica");
                        disk.doubt();
                    }
                }
            }
        }
        self.note(&mut listing, chunk, ReplicaState::Gone, None);
        removed
    }

    /// Removes the files of a chunk that another disk has whole. What stays is found at the next start.
    pub(super) fn remove_from(&self, index: usize, chunk: ChunkId) {
        let disk = &self.disks[index];
        for path in [disk.good_path(chunk), disk.quarantine_path(chunk)].into_iter().filter(|path| path.exists()) {
            let _ = disk.io.remove(&path);
        }
    }

    /// Tells the leader again what the folders hold of a chunk.
    fn restate(&self, chunk: ChunkId) {
        let mut listing = lock(&self.listing);
        let home = self.home(&listing, chunk);
        self.restate_from(&mut listing, chunk, home);
    }

    pub(super) fn restate_from(&self, listing: &mut Listing, chunk: ChunkId, home: Option<usize>) {
        let found = home.and_then(|index| {
            let disk = &self.disks[index];
            let places =
                [(ReplicaState::Good, disk.good_path(chunk)), (ReplicaState::Quarantined, disk.quarantine_path(chunk))];
            let held = |path: PathBuf| Some(Held { disk: index, file_bytes: path.metadata().ok()?.len() });
            places.into_iter().find_map(|(state, path)| Some((state, held(path)?)))
        });
        let (state, held) = found.unzip();
        self.note(listing, chunk, state.unwrap_or(ReplicaState::Gone), held);
    }

    /// Puts the replica in quarantine if the error shows it damaged and it has not been replaced meanwhile.
    fn judge(&self, chunk: ChunkId, file_id: Option<(u64, u64)>, error: &io::Error) -> ReadFault {
        if !is_damage(error) {
            return ReadFault::Unavailable(error.to_string());
        }
        let mut listing = lock(&self.listing);
        let Some(index) = self.home(&listing, chunk) else { return ReadFault::Damaged };
        let disk = &self.disks[index];
        let path = disk.good_path(chunk);
        disk.doubt();
        if file_id.is_none() || file_id == path.metadata().map(id_of).ok() {
            tracing::warn!(%chunk, %error, "a replica is damaged, and goes into quarantine");
            if let Err(error) = disk.io.rename(&path, &disk.quarantine_path(chunk)) {
                tracing::error!(%chunk, %error, "cannot move a damaged replica");
            }
            let held = listing.held.get(&chunk).copied();
            self.note(&mut listing, chunk, ReplicaState::Quarantined, held);
        }
        ReadFault::Damaged
    }

    /// Gives a synced file its lasting name, in place of any replica that the node had.
    pub(super) fn install(&self, chunk: ChunkId, index: usize, draft: &Path, crcs: &[u32]) -> io::Result<()> {
        let disk = &self.disks[index];
        let (path, id) = (disk.good_path(chunk), disk.id());
        let (file_bytes, is_new) = {
            let listing = lock(&self.listing);
            // A writer whose chain broke sends the same chunk again.
            let sealed_on = |index: usize| LocalReplica::open(&self.disks[index].good_path(chunk), chunk).ok();
            let (here, listed) = (sealed_on(index), listing.held.get(&chunk).and_then(|held| sealed_on(held.disk)));
            if here.iter().chain(&listed).any(|sealed| sealed.crcs != crcs) {
                return Err(io::Error::other("the chunk is sealed already, with other contents"));
            }
            let file_bytes = draft.metadata()?.len();
            disk.io.rename(draft, &path)?;
            (file_bytes, here.is_none())
        };
        let synced = disk.io.sync_folder(&disk.chunks);
        let mut listing = lock(&self.listing);
        if synced.is_err() && is_new {
            let _ = disk.io.remove(&path);
        }
        synced?;
        // While the folder was being synced, the replica may have been deleted or found damaged, or its disk given up.
        path.metadata()?;
        if id.is_none() || disk.id() != id {
            return Err(io::Error::other("its disk has failed"));
        }
        if disk.quarantine_path(chunk).exists() {
            let _ = disk.io.remove(&disk.quarantine_path(chunk));
        }
        if let Some(earlier) = listing.held.get(&chunk).filter(|held| held.disk != index) {
            self.remove_from(earlier.disk, chunk);
        }
        self.note(&mut listing, chunk, ReplicaState::Good, Some(Held { disk: index, file_bytes }));
        // Asked after the note: either the leader hears of the replica before it hears that the node is closed, or
        // the writer does not count on it.
        self.refuse_if_closed()
    }

    fn note(&self, listing: &mut Listing, chunk: ChunkId, state: ReplicaState, held: Option<Held>) {
        if self.list(listing, chunk, state, held) != held {
            let record = |held: Held| Record { file_bytes: held.file_bytes, checked: SystemTime::now().into() };
            self.catalogue.set(chunk, held.map(record));
        }
    }

    /// [`Self::note`] without the catalogue. Returns what was listed before.
    pub(super) fn list(
        &self,
        listing: &mut Listing,
        chunk: ChunkId,
        state: ReplicaState,
        held: Option<Held>,
    ) -> Option<Held> {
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

fn id_of(file: std::fs::Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}
