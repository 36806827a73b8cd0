//! openraft's view of the state machine: applying entries, and keeping the one snapshot file.

use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use chunkmill_common::durable::Disk;
use chunkmill_common::task::lock;
use openraft::storage::RaftStateMachine;
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, StorageIOError};
use tokio::sync::{Notify, watch};

use crate::applier::{Applier, ApplyError, StateWriter};
use crate::disk_reserve::is_full;
use crate::last_digest::LastDigest;
use crate::raft::{
    ApplyOutcome, LogId, Proposal, RaftEntry, SnapshotMeta, StorageError, StoredMembership, Types, size_of_entry,
};
use crate::{LogOptions, blocking, snapshot};

pub(super) const SNAPSHOT_FILE: &str = "snapshot";

pub(super) struct MachineStore {
    applier: Arc<dyn Applier>,
    file: Arc<SnapshotFile>,
    applied: Option<LogId>,
    record: LastDigest,
    membership: StoredMembership,
    options: LogOptions,
    bytes_since_snapshot: u64,
    /// Set until the migrated state is saved. That snapshot keeps an earlier release from using the folder.
    has_migrated: bool,
    /// The state for the next snapshot, whose digest a later entry has confirmed. The state after the last entry is not
    /// used, since nothing has confirmed it yet.
    confirmed: Mutex<Option<(SnapshotMeta, StateWriter)>>,
    /// The last entry in the latest confirmed state that was handed to a snapshot builder.
    last_confirmed: Option<LogId>,
    /// Notified when the log has grown enough to be worth a snapshot.
    pub snapshot_due: Arc<Notify>,
}

struct SnapshotFile {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    /// Keeps a snapshot that is being built from overwriting a newer one from the leader.
    writing: Mutex<()>,
    covered: watch::Sender<Option<LogId>>,
    bytes: AtomicU64,
}

impl SnapshotFile {
    fn save(&self, meta: &SnapshotMeta, state: StateWriter) -> io::Result<()> {
        let _alone = lock(&self.writing);
        if meta.last_log_id >= *self.covered.borrow() {
            let path = self.folder.join(SNAPSHOT_FILE);
            snapshot::write(self.disk.as_ref(), &path, meta, state)?;
            self.bytes.store(path.metadata()?.len(), Ordering::Relaxed);
            self.covered.send_replace(meta.last_log_id);
        }
        Ok(())
    }

    /// Saves a snapshot from the leader, waiting for disk space if need be. It has replaced the log, so it is
    /// essential.
    async fn save_when_it_fits(self: &Arc<Self>, meta: SnapshotMeta, applier: &dyn Applier) -> io::Result<()> {
        loop {
            let (file, meta, state) = (self.clone(), meta.clone(), applier.state_writer());
            match blocking(move || file.save(&meta, state)).await {
                Err(error) if is_full(&error) => tracing::error!(%error, "cannot save the leader's snapshot yet"),
                other => return other,
            }
            tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        }
    }

    fn open(&self) -> io::Result<Option<File>> {
        match File::open(self.folder.join(SNAPSHOT_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some),
        }
    }

    fn current(&self) -> io::Result<Option<Snapshot<Types>>> {
        let Some(mut file) = self.open()? else { return Ok(None) };
        let meta = snapshot::read_meta(&file)?;
        file.rewind()?;
        Ok(Some(Snapshot { meta, snapshot: Box::new(file.into()) }))
    }
}

fn load(mut file: &File, applier: &dyn Applier) -> io::Result<SnapshotMeta> {
    snapshot::verify(file)?;
    let meta = snapshot::read_meta(file)?;
    applier.load_state(&mut file)?;
    Ok(meta)
}

impl MachineStore {
    /// Loads the folder's snapshot, if it has one, into the state machine.
    pub fn open(
        disk: Arc<dyn Disk>,
        folder: &Path,
        applier: Arc<dyn Applier>,
        options: LogOptions,
    ) -> io::Result<Self> {
        let (writing, covered, bytes) = Default::default();
        let file = SnapshotFile { disk, folder: folder.to_owned(), writing, covered, bytes };
        let mut meta = SnapshotMeta::default();
        if let Some(found) = file.open()? {
            meta = load(&found, applier.as_ref())?;
            file.bytes.store(found.metadata()?.len(), Ordering::Relaxed);
            file.covered.send_replace(meta.last_log_id);
        }
        Ok(Self {
            record: LastDigest::open(folder, applier.format()),
            applier,
            file: Arc::new(file),
            applied: meta.last_log_id,
            membership: meta.last_membership,
            options,
            bytes_since_snapshot: 0,
            has_migrated: false,
            confirmed: Mutex::default(),
            last_confirmed: None,
            snapshot_due: Arc::default(),
        })
    }

    /// The last entry that the durable snapshot covers.
    pub fn covered(&self) -> watch::Receiver<Option<LogId>> {
        self.file.covered.subscribe()
    }

    fn is_snapshot_due(&self) -> bool {
        // The log's index is in memory, so the log is kept short when the state is small and quick to snapshot.
        let (least, state_bytes) = (self.options.snapshot_after_bytes, self.file.bytes.load(Ordering::Relaxed));
        let due_at = state_bytes.clamp(least, least.saturating_mul(4)).max(state_bytes / 8);
        self.bytes_since_snapshot >= due_at || self.has_migrated
    }

    fn state_writer(&self) -> (SnapshotMeta, StateWriter) {
        let meta = SnapshotMeta {
            last_log_id: self.applied,
            last_membership: self.membership.clone(),
            snapshot_id: format!("{:016x}", chunkmill_common::random()),
        };
        (meta, self.applier.state_writer())
    }

    fn apply_checked(&mut self, log_id: LogId, proposal: Proposal) -> Result<ApplyOutcome, ApplyError> {
        let was_migrating = matches!(proposal, Proposal::Era { .. }) && self.applier.digest().is_none();
        let confirms = matches!(proposal, Proposal::Batch { .. }) && self.is_snapshot_due();
        let before = confirms.then(|| self.state_writer());
        let outcome = self.applier.apply(proposal)?;
        // An entry of an epoch that is over has no answers, and its digest is not compared, so it confirms nothing.
        if before.is_some() && matches!(outcome, ApplyOutcome::Answers(_)) {
            *lock(&self.confirmed) = before;
            self.snapshot_due.notify_one();
        }
        let digest = self.applier.digest();
        self.has_migrated |= was_migrating && digest.is_some();
        self.record.note(log_id.index, digest).map(|()| outcome)
    }
}

fn unreadable(error: io::Error) -> StorageError {
    StorageIOError::read_snapshot(None, &error).into()
}

fn unwritable(error: io::Error) -> StorageError {
    StorageIOError::write_snapshot(None, &error).into()
}

impl RaftStateMachine<Types> for MachineStore {
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> Result<(Option<LogId>, StoredMembership), StorageError> {
        Ok((self.applied, self.membership.clone()))
    }

    async fn apply<I>(&mut self, entries: I) -> Result<Vec<ApplyOutcome>, StorageError>
    where
        I: IntoIterator<Item = RaftEntry> + Send,
        I::IntoIter: Send,
    {
        let mut outcomes = Vec::new();
        for RaftEntry { log_id, payload } in entries {
            if !outcomes.is_empty() {
                // A long replay must not hold up the heartbeats on this thread.
                tokio::task::yield_now().await;
            }
            self.bytes_since_snapshot += size_of_entry(&payload) as u64;
            outcomes.push(match payload {
                EntryPayload::Blank => ApplyOutcome::Nothing,
                EntryPayload::Normal(proposal) => {
                    self.apply_checked(log_id, proposal).map_err(|error| StorageIOError::apply(log_id, &error))?
                }
                EntryPayload::Membership(membership) => {
                    self.membership = StoredMembership::new(Some(log_id), membership);
                    ApplyOutcome::Nothing
                }
            });
            self.applied = Some(log_id);
        }
        Ok(outcomes)
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        // Until the replay has been checked against the recorded digest, no snapshot may replace the log.
        if self.applied.is_some_and(|applied| self.record.is_replaying(applied.index)) {
            return Builder { file: self.file.clone(), work: Mutex::new(None) };
        }
        let confirmed = lock(&self.confirmed).take();
        let work = match confirmed {
            Some((meta, state)) => {
                self.last_confirmed = meta.last_log_id;
                Some((meta, state))
            }
            // The snapshot was requested twice, and has been saved already.
            None if self.last_confirmed.is_some() && *self.file.covered.borrow() >= self.last_confirmed => None,
            None => Some(self.state_writer()),
        };
        if work.is_some() {
            (self.bytes_since_snapshot, self.has_migrated) = (0, false);
        }
        Builder { file: self.file.clone(), work: Mutex::new(work) }
    }

    async fn begin_receiving_snapshot(&mut self) -> Result<Box<tokio::fs::File>, StorageError> {
        Ok(Box::new(tempfile::tempfile_in(&self.file.folder).map_err(unwritable)?.into()))
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMeta,
        received: Box<tokio::fs::File>,
    ) -> Result<(), StorageError> {
        let (received, applier) = (received.into_std().await, self.applier.clone());
        let loaded = blocking(move || load(&received, applier.as_ref())).await.map_err(unwritable)?;
        self.file.save_when_it_fits(loaded, self.applier.as_ref()).await.map_err(unwritable)?;
        (self.applied, self.membership) = (meta.last_log_id, meta.last_membership.clone());
        self.bytes_since_snapshot = 0;
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> Result<Option<Snapshot<Types>>, StorageError> {
        self.file.current().map_err(unreadable)
    }
}

/// Writes one snapshot from a clone of the state, on a thread of its own.
pub(super) struct Builder {
    file: Arc<SnapshotFile>,
    work: Mutex<Option<(SnapshotMeta, StateWriter)>>,
}

impl RaftSnapshotBuilder<Types> for Builder {
    async fn build_snapshot(&mut self) -> Result<Snapshot<Types>, StorageError> {
        let (file, work) = (self.file.clone(), lock(&self.work).take());
        let build = move || {
            match work.map_or(Ok(()), |(meta, state)| file.save(&meta, state)) {
                // openraft then finds the old snapshot, and keeps the log.
                Err(error) if is_full(&error) => {
                    tracing::warn!(%error, "cannot write a snapshot; the log grows instead")
                }
                other => other?,
            }
            file.current()?.ok_or(io::ErrorKind::NotFound.into())
        };
        blocking(build).await.map_err(unwritable)
    }
}
