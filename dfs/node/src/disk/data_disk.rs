//! One data disk: its folders, the label that says whose it is, and the checks that tell whether it works.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use chunkmill_common::codec::Format;
use chunkmill_common::durable::{self, Disk, DiskCapacity};
use chunkmill_common::identity::ClusterId;
use chunkmill_common::task::lock;
use chunkmill_dfs_protocol::ReplicaState;
use chunkmill_dfs_protocol::disk_space::reserve_bytes;
use chunkmill_dfs_protocol::short_circuit::LocalReplica;
use chunkmill_dfs_protocol::status::{DiskState, DiskStatus};
use chunkmill_dfs_state::ChunkId;
use serde::{Deserialize, Serialize};

use super::replica_file::ReadReplica;
use super::watchdog::{self, DiskOperation, Watchdog};

/// The file that marks a folder as a data disk.
pub const LABEL_FILE: &str = "chunkmill-disk";
const LABEL: Format = Format::new("data disk's label", *b"CMdd", 1);
const PROBE_FILE: &str = "chunkmill-probe";

/// What a disk's label says.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub cluster: ClusterId,
    /// Identifies the node's own folder, which may join again under another name.
    pub id: u64,
    pub node: String,
}

/// The disks that may be given this node's label.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Labelling {
    None,
    Blank,
    /// All but those of another cluster.
    Any,
}

/// The device and the inode of `chunks/`, which tell that a path still leads to the same folder.
pub(crate) type DiskId = (u64, u64);

#[derive(Clone)]
pub(crate) enum DiskCondition {
    InUse { id: DiskId, write_fault: Option<String> },
    Failed(String),
}

pub(crate) struct DataDisk {
    pub io: Arc<dyn Disk>,
    pub root: PathBuf,
    /// Sealed replicas, each named by its chunk's id.
    pub chunks: PathBuf,
    /// Replicas found damaged.
    pub quarantine: PathBuf,
    /// Files that are being written or deleted. They are removed when the node starts.
    pub incoming: PathBuf,
    pub used_bytes: AtomicU64,
    /// An operation on the disk has failed since it was last probed.
    pub needs_probe: AtomicBool,
    /// No sync of its folders has succeeded since it was taken into use, so a power cut may take any name in them.
    has_unsynced_names: AtomicBool,
    pub watchdog: Arc<Watchdog>,
    condition: Mutex<DiskCondition>,
    /// As last measured, so that a heartbeat waits for no disk.
    space: Mutex<DiskCapacity>,
    names: Mutex<()>,
}

/// A lock that must be held to rename or list a disk's replica files.
pub(crate) struct NamesGuard<'a> {
    _lock: MutexGuard<'a, ()>,
    _operation: DiskOperation<'a>,
}

impl DataDisk {
    pub fn new(io: Arc<dyn Disk>, root: PathBuf, watchdog: Arc<Watchdog>) -> Self {
        let [chunks, quarantine, incoming] = ["chunks", "quarantine", "incoming"].map(|name| root.join(name));
        let condition = Mutex::new(DiskCondition::Failed(String::new()));
        let (used_bytes, needs_probe, has_unsynced_names, names) = Default::default();
        let space = Mutex::new(DiskCapacity { total_bytes: 0, free_bytes: 0 });
        Self {
            io,
            root,
            chunks,
            quarantine,
            incoming,
            used_bytes,
            needs_probe,
            has_unsynced_names,
            watchdog,
            condition,
            space,
            names,
        }
    }

    pub fn good_path(&self, chunk: ChunkId) -> PathBuf {
        self.chunks.join(chunk.to_string())
    }

    pub fn quarantine_path(&self, chunk: ChunkId) -> PathBuf {
        self.quarantine.join(chunk.to_string())
    }

    pub fn lock_names(&self) -> io::Result<NamesGuard<'_>> {
        if self.watchdog.is_hung() {
            return Err(watchdog::hanging());
        }
        Ok(NamesGuard { _operation: self.watchdog.begin_anyway(), _lock: lock(&self.names) })
    }

    /// The state to report for the replicas in `chunks/`. Until their names are durable they are reported as
    /// quarantined: they do not count as replicas, but are still read as a last resort.
    pub fn sealed_state(&self) -> ReplicaState {
        if self.has_unsynced_names() { ReplicaState::Quarantined } else { ReplicaState::Good }
    }

    pub fn has_unsynced_names(&self) -> bool {
        self.has_unsynced_names.load(Ordering::Relaxed)
    }

    /// Makes durable the names that the disk's last use may have left unsynced.
    pub fn sync_names(&self) -> io::Result<()> {
        let synced = self.io.sync_folder(&self.chunks).and_then(|()| self.io.sync_folder(&self.root));
        self.has_unsynced_names.store(synced.is_err(), Ordering::Relaxed);
        synced
    }

    /// The state of a chunk's file here, and its length.
    pub fn find(&self, chunk: ChunkId) -> Option<(ReplicaState, u64)> {
        [(self.sealed_state(), self.good_path(chunk)), (ReplicaState::Quarantined, self.quarantine_path(chunk))]
            .into_iter()
            .find_map(|(state, path)| Some((state, path.metadata().ok()?.len())))
    }

    pub fn reads_whole(&self, path: &Path, chunk: ChunkId) -> bool {
        let read = |mut operation: DiskOperation| LocalReplica::open(path, chunk)?.verify(|| operation.advance());
        self.watchdog.begin().and_then(read).is_ok()
    }

    /// `None` unless it is in use.
    pub fn id(&self) -> Option<DiskId> {
        if let DiskCondition::InUse { id, .. } = *lock(&self.condition) { Some(id) } else { None }
    }

    pub fn is_writable(&self) -> bool {
        matches!(*lock(&self.condition), DiskCondition::InUse { write_fault: None, .. })
    }

    pub fn set_condition(&self, condition: DiskCondition) {
        let before = std::mem::replace(&mut *lock(&self.condition), condition.clone());
        let disk = self.root.display();
        match (before.problem(), condition.problem()) {
            (before, Some(problem)) if before != Some(problem) => tracing::error!(%disk, "{problem}"),
            (Some(_), None) => tracing::info!(%disk, "the disk is in use"),
            _ => {}
        }
    }

    pub fn request_probe(&self) {
        self.needs_probe.store(true, Ordering::Relaxed);
    }

    /// Asks the file system for its size and free space.
    pub fn measure(&self) {
        let space = self.io.space(&self.chunks).unwrap_or(DiskCapacity { total_bytes: 0, free_bytes: 0 });
        *lock(&self.space) = space;
    }

    pub fn space(&self) -> DiskCapacity {
        *lock(&self.space)
    }

    /// What replicas may still take on its file system.
    pub fn free_bytes(&self) -> u64 {
        let DiskCapacity { total_bytes, free_bytes } = self.space();
        if self.is_writable() { free_bytes.saturating_sub(reserve_bytes(total_bytes)) } else { 0 }
    }

    pub fn status(&self) -> DiskStatus {
        let condition = lock(&self.condition).clone();
        let state = match condition {
            DiskCondition::InUse { write_fault: None, .. } => DiskState::Good,
            DiskCondition::InUse { .. } => DiskState::ReadOnly,
            DiskCondition::Failed(_) => DiskState::Failed,
        };
        let mut status =
            DiskStatus::new(self.root.to_string_lossy().into_owned(), state, condition.problem().map(str::to_owned));
        status.used_bytes = self.used_bytes.load(Ordering::Relaxed);
        status.free_bytes = self.free_bytes();
        status.total_bytes = self.id().map_or(0, |_| self.space().total_bytes);
        status
    }

    /// Makes sure that the disk bears the owner's label and has its folders.
    pub fn claim(&self, owner: &Owner, labelling: Labelling) -> io::Result<DiskId> {
        match (self.label(), labelling) {
            (Ok(Some(found)), _) if found.id == owner.id || found.cluster != owner.cluster => found.check(owner)?,
            (Ok(None), Labelling::Blank) | (Ok(_), Labelling::Any) => self.write_label(owner)?,
            (Err(error), Labelling::Any) if error.kind() == io::ErrorKind::InvalidData => self.write_label(owner)?,
            (found, _) => found?.ok_or_else(unlabelled)?.check(owner)?,
        }
        [&self.chunks, &self.quarantine, &self.incoming]
            .into_iter()
            .try_for_each(|path| durable::create_folder(path))?;
        self.folder_id()
    }

    /// Cleans up what the disk's last use left behind. An error is not fatal, since a read-only disk is still of use.
    pub fn tidy(&self, operation: &mut DiskOperation) {
        let synced = self.sync_names();
        let is_ours = |path: &Path| path.file_stem().and_then(|stem| stem.to_str()?.parse::<ChunkId>().ok()).is_some();
        let cleared = fs::read_dir(&self.incoming).and_then(|files| {
            let paths = files.flatten().map(|file| file.path()).filter(|path| is_ours(path));
            paths.inspect(|_| operation.advance()).try_for_each(fs::remove_file)
        });
        if let Err(error) = synced.and(cleared) {
            tracing::warn!(%error, "cannot tidy {}", self.root.display());
            self.request_probe();
        }
    }

    /// Fails if this is no longer the disk that was claimed.
    pub fn check(&self, owner: &Owner) -> io::Result<()> {
        self.label()?.ok_or_else(unlabelled)?.check(owner)?;
        if self.id() == Some(self.folder_id()?) && self.incoming.is_dir() && self.quarantine.is_dir() {
            Ok(())
        } else {
            Err(io::Error::other("its folders have been replaced"))
        }
    }

    /// Evicts the label from the page cache, so that the next check reads the device and notices if it has failed.
    pub fn uncache_label(&self) {
        if let Ok(label) = File::open(self.root.join(LABEL_FILE)) {
            let _ = rustix::fs::fadvise(&label, 0, None, rustix::fs::Advice::DontNeed);
        }
    }

    /// Writes and syncs a small file. A disk that is merely full passes.
    pub fn probe(&self) -> io::Result<()> {
        let path = self.root.join(PROBE_FILE);
        let written = self.io.create(&path).and_then(|mut file| file.write_all(b"probe").and_then(|()| file.sync()));
        let _ = self.io.remove(&path);
        match written {
            Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => Ok(()),
            other => other,
        }
    }

    fn folder_id(&self) -> io::Result<DiskId> {
        self.chunks.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
    }

    fn label(&self) -> io::Result<Option<Owner>> {
        durable::load_record(&self.root.join(LABEL_FILE), LABEL).map_err(|error| match error.kind() {
            kind @ io::ErrorKind::InvalidData => io::Error::new(kind, format!("its label {LABEL_FILE} is damaged")),
            _ => error,
        })
    }

    fn write_label(&self, owner: &Owner) -> io::Result<()> {
        durable::create_folder(&self.root)?;
        durable::save_record(self.io.as_ref(), &self.root.join(LABEL_FILE), LABEL, owner)
    }
}

impl DiskCondition {
    fn problem(&self) -> Option<&str> {
        match self {
            Self::InUse { write_fault, .. } => write_fault.as_deref(),
            Self::Failed(problem) => Some(problem),
        }
    }
}

impl Owner {
    fn check(&self, wanted: &Self) -> io::Result<()> {
        if self.cluster != wanted.cluster {
            Err(io::Error::other(format!(
                "it holds data of another cluster, {}, and must be emptied first",
                self.cluster
            )))
        } else if self.id != wanted.id {
            Err(io::Error::other(format!("it was labelled by another node, or an earlier one, named {}", self.node)))
        } else {
            Ok(())
        }
    }
}

fn unlabelled() -> io::Error {
    io::Error::other("it has lost its label, so it is not mounted or has been replaced")
}
