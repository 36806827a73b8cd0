//! The replicas on a node's disk, and every change to them. All of it blocks, and none of it knows of the network.

use std::collections::HashMap;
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
use super::folder::{self, Folder};
use super::replica::{LocalReplica, ReplicaWriter, is_damage};
use crate::protocol::{ReplicaState, Reporter};
use crate::task::lock;
use crate::transfer::{Piece, ReadFault};
use crate::{ChunkId, Timestamp};

/// Replicas leave this much of the disk free, or a twentieth of it if that is less, so that the node can go on.
const RESERVE_BYTES: u64 = 1 << 30;

pub(crate) struct Store {
    pub(super) catalogue: Catalogue,
    pub(super) reporter: Mutex<Reporter>,
    /// Notified when the leader has something to be told.
    pub(super) news: Notify,
    /// The size of each replica's file. It is locked across every change of a name, with the note to the reporter.
    sizes: Mutex<HashMap<ChunkId, u64>>,
    used_bytes: AtomicU64,
    capacity: u64,
    /// What replicas that are still being written take so far.
    draft_bytes: AtomicU64,
    drafts: AtomicU64,
    /// Last, so that its lock outlasts the catalogue.
    pub(super) folder: Folder,
}

impl Store {
    /// Takes stock of the folder. The files are the truth, and the catalogue is corrected from them.
    pub(super) fn open(folder: Folder, capacity: Option<u64>) -> Result<Self, NodeError> {
        let good = folder::scan(&folder.chunks).map_err(NodeError::io(&folder.chunks))?;
        let mut all = folder::scan(&folder.quarantine).map_err(NodeError::io(&folder.quarantine))?;
        all.extend(&good);
        let catalogue =
            Catalogue::open(&folder.catalogue, &all).map_err(|error| NodeError::io(&folder.catalogue)(error.into()))?;
        let state = |chunk| if good.contains_key(chunk) { ReplicaState::Good } else { ReplicaState::Quarantined };
        let reporter = Reporter::new(folder.witnessed()?, all.keys().map(|chunk| (*chunk, state(chunk))));
        Ok(Self {
            catalogue,
            reporter: Mutex::new(reporter),
            news: Notify::new(),
            used_bytes: all.values().map(|record| record.file_bytes).sum::<u64>().into(),
            sizes: Mutex::new(all.into_iter().map(|(chunk, record)| (chunk, record.file_bytes)).collect()),
            capacity: capacity.unwrap_or(u64::MAX),
            draft_bytes: AtomicU64::new(0),
            drafts: AtomicU64::new(0),
            folder,
        })
    }

    pub(super) fn used_bytes(&self) -> u64 {
        self.used_bytes.load(Ordering::Relaxed)
    }

    /// What replicas may still take.
    pub(super) fn free_bytes(&self) -> io::Result<u64> {
        let space = self.folder.disk.space(&self.folder.chunks)?;
        let on_disk = space.free_bytes.saturating_sub(RESERVE_BYTES.min(space.total_bytes / 20));
        Ok(on_disk.min(self.capacity.saturating_sub(self.used_bytes() + self.draft_bytes.load(Ordering::Relaxed))))
    }

    /// The replicas that have not been checked since `cutoff`.
    pub(super) fn unchecked_since(&self, cutoff: Timestamp) -> Vec<ChunkId> {
        let mut chunks: Vec<_> = lock(&self.sizes).keys().copied().collect();
        chunks.retain(|&chunk| self.catalogue.checked(chunk).is_none_or(|checked| checked < cutoff));
        chunks
    }

    pub(super) fn begin(self: &Arc<Self>, chunk: ChunkId) -> io::Result<Draft> {
        let path = Scratch { store: self.clone(), path: self.scratch_path(chunk), draft_bytes: 0 };
        Ok(Draft { writer: ReplicaWriter::new(self.folder.disk.create(&path.path)?, chunk), chunk, scratch: path })
    }

    /// Opens a replica that is not in quarantine.
    pub(super) fn open_good(&self, chunk: ChunkId) -> Result<LocalReplica, ReadFault> {
        let file = match File::open(self.good_path(chunk)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(ReadFault::Missing),
            other => other.map_err(|error| self.judge(chunk, None, &error))?,
        };
        let inode = file.metadata().map(|metadata| metadata.ino()).ok();
        LocalReplica::read_layout(file, chunk).map_err(|error| self.judge(chunk, inode, &error))
    }

    /// Opens a replica even if it is in quarantine, since its other blocks may be the last good ones.
    pub(crate) fn open_any(&self, chunk: ChunkId) -> Result<LocalReplica, ReadFault> {
        match self.open_good(chunk) {
            Err(ReadFault::Missing) if self.quarantine_path(chunk).exists() => {
                LocalReplica::open(&self.quarantine_path(chunk), chunk).map_err(|_| ReadFault::Damaged)
            }
            Err(ReadFault::Missing) => {
                let was_listed = lock(&self.sizes).contains_key(&chunk);
                if was_listed {
                    self.restate(chunk);
                }
                Err(ReadFault::Missing)
            }
            other => other,
        }
    }

    /// [`LocalReplica::read`], putting the replica in quarantine if it fails.
    pub(crate) fn read(
        &self,
        chunk: ChunkId,
        replica: &LocalReplica,
        start: u32,
        end: u32,
    ) -> Result<Piece, ReadFault> {
        replica.read(start, end).map_err(|error| self.judge(chunk, inode_of(replica), &error))
    }

    /// Re-reads a replica, and tells the leader if it is not whole.
    pub(super) fn verify(&self, chunk: ChunkId) -> bool {
        let verified = self
            .open_good(chunk)
            .and_then(|replica| replica.verify().map_err(|error| self.judge(chunk, inode_of(&replica), &error)));
        match &verified {
            Ok(()) => {
                if let Some(&file_bytes) = lock(&self.sizes).get(&chunk) {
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

    /// Takes a replica out of quarantine if it now reads whole, as it does after a passing fault of the disk.
    fn acquit(&self, chunk: ChunkId) -> bool {
        let (from, to) = (self.quarantine_path(chunk), self.good_path(chunk));
        let is_whole = LocalReplica::open(&from, chunk).and_then(|replica| replica.verify()).is_ok();
        let _changing = lock(&self.sizes);
        is_whole && !to.exists() && self.folder.disk.rename(&from, &to).is_ok()
    }

    /// Takes a replica out of the store. Freeing its blocks is slow, and happens when the result is dropped.
    pub(super) fn delete(self: &Arc<Self>, chunk: ChunkId) -> Vec<Scratch> {
        let mut sizes = lock(&self.sizes);
        let mut removed = Vec::new();
        for path in [self.good_path(chunk), self.quarantine_path(chunk)].into_iter().filter(|path| path.exists()) {
            let aside = self.scratch_path(chunk);
            // A full disk may have no room even for a new name.
            match self.folder.disk.rename(&path, &aside).or_else(|_| self.folder.disk.remove(&path)) {
                Ok(()) => removed.push(Scratch { store: self.clone(), path: aside, draft_bytes: 0 }),
                Err(error) => tracing::error!(%chunk, %error, "cannot delete a replica"),
            }
        }
        self.note(&mut sizes, chunk, ReplicaState::Gone, None);
        removed
    }

    /// Tells the leader again what the folders hold of a chunk.
    fn restate(&self, chunk: ChunkId) {
        let mut sizes = lock(&self.sizes);
        let places =
            [(ReplicaState::Good, self.good_path(chunk)), (ReplicaState::Quarantined, self.quarantine_path(chunk))];
        let found = places.into_iter().find_map(|(state, path)| Some((state, Some(path.metadata().ok()?.len()))));
        let (state, file_bytes) = found.unwrap_or((ReplicaState::Gone, None));
        self.note(&mut sizes, chunk, state, file_bytes);
    }

    /// Puts the replica in quarantine if the error shows it damaged and it has not been replaced meanwhile.
    fn judge(&self, chunk: ChunkId, inode: Option<u64>, error: &io::Error) -> ReadFault {
        if !is_damage(error) {
            return ReadFault::Unavailable(error.to_string());
        }
        let (mut sizes, path) = (lock(&self.sizes), self.good_path(chunk));
        if inode.is_none() || inode == path.metadata().ok().map(|metadata| metadata.ino()) {
            tracing::warn!(%chunk, %error, "a replica is damaged, and goes into quarantine");
            if let Err(error) = self.folder.disk.rename(&path, &self.quarantine_path(chunk)) {
                tracing::error!(%chunk, %error, "cannot move a damaged replica");
            }
            let file_bytes = sizes.get(&chunk).copied();
            self.note(&mut sizes, chunk, ReplicaState::Quarantined, file_bytes);
        }
        ReadFault::Damaged
    }

    /// Gives a synced file its lasting name.
    fn install(&self, chunk: ChunkId, draft: &Path, crcs: &[u32]) -> io::Result<()> {
        let (disk, path) = (&self.folder.disk, self.good_path(chunk));
        let (file_bytes, is_new) = {
            let _changing = lock(&self.sizes);
            // A writer whose chain broke sends the same chunk again.
            let sealed = LocalReplica::open(&path, chunk).ok();
            if sealed.as_ref().is_some_and(|sealed| sealed.crcs != crcs) {
                return Err(io::Error::other("the chunk is sealed already, with other contents"));
            }
            let file_bytes = draft.metadata()?.len();
            disk.rename(draft, &path)?;
            (file_bytes, sealed.is_none())
        };
        let synced = disk.sync_folder(&self.folder.chunks);
        let mut sizes = lock(&self.sizes);
        if synced.is_err() && is_new {
            let _ = disk.remove(&path);
        }
        synced?;
        // It may have been deleted or found damaged while the folder was being synced.
        path.metadata()?;
        if self.quarantine_path(chunk).exists() {
            let _ = disk.remove(&self.quarantine_path(chunk));
        }
        self.note(&mut sizes, chunk, ReplicaState::Good, Some(file_bytes));
        Ok(())
    }

    fn note(&self, sizes: &mut HashMap<ChunkId, u64>, chunk: ChunkId, state: ReplicaState, file_bytes: Option<u64>) {
        let before = match file_bytes {
            Some(file_bytes) => sizes.insert(chunk, file_bytes),
            None => sizes.remove(&chunk),
        };
        if before != file_bytes {
            self.used_bytes.store(self.used_bytes() + file_bytes.unwrap_or(0) - before.unwrap_or(0), Ordering::Relaxed);
            self.catalogue
                .set(chunk, file_bytes.map(|file_bytes| Record { file_bytes, checked: SystemTime::now().into() }));
        }
        lock(&self.reporter).note(chunk, state);
        self.news.notify_one();
    }

    fn good_path(&self, chunk: ChunkId) -> PathBuf {
        self.folder.chunks.join(chunk.to_string())
    }

    fn quarantine_path(&self, chunk: ChunkId) -> PathBuf {
        self.folder.quarantine.join(chunk.to_string())
    }

    fn scratch_path(&self, chunk: ChunkId) -> PathBuf {
        self.folder.incoming.join(format!("{chunk}.{}", self.drafts.fetch_add(1, Ordering::Relaxed)))
    }
}

fn inode_of(replica: &LocalReplica) -> Option<u64> {
    replica.file.metadata().map(|metadata| metadata.ino()).ok()
}

/// A file under `incoming/`, which is removed if it is still there when this is dropped.
pub(super) struct Scratch {
    store: Arc<Store>,
    path: PathBuf,
    draft_bytes: u64,
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.store.draft_bytes.fetch_sub(self.draft_bytes, Ordering::Relaxed);
        if self.path.exists() {
            // What stays is removed at the next start.
            let _ = self.store.folder.disk.remove(&self.path);
        }
    }
}

/// A replica being written. Any error is the end of it.
pub(super) struct Draft {
    writer: ReplicaWriter,
    chunk: ChunkId,
    scratch: Scratch,
}

impl Draft {
    pub fn append(mut self, piece: &Piece) -> io::Result<Self> {
        if self.scratch.store.free_bytes()? < u64::from(piece.length()) {
            return Err(io::Error::new(io::ErrorKind::StorageFull, "its disk is full"));
        }
        self.scratch.draft_bytes += u64::from(piece.length());
        self.scratch.store.draft_bytes.fetch_add(piece.length().into(), Ordering::Relaxed);
        Ok(Self { writer: self.writer.append(piece)?, ..self })
    }

    /// Returns once the replica and its name will survive a power cut.
    pub fn seal(self) -> io::Result<()> {
        let crcs = self.writer.finish()?;
        self.scratch.store.install(self.chunk, &self.scratch.path, &crcs)
    }
}
