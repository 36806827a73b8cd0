//! Reading a stopped master's folder without its group.

use std::fs::File;
use std::io;
use std::path::Path;

use chunkmill_state::Machine;
use openraft::storage::RaftLogStorage;
use openraft::{EntryPayload, RaftLogReader};
use tokio::sync::watch;

use crate::applier::{Applier, LiveState};
use crate::bootstrap::{LOG_FOLDER, raft_folder};
use crate::last_digest::LastDigest;
use crate::log_store::LogStore;
use crate::machine_store::SNAPSHOT_FILE;
use crate::raft::RaftEntry;
use crate::{LogError, StateBackup, snapshot};

impl<M: Machine> StateBackup<M> {
    /// The snapshot in a stopped master's folder, with its whole log applied.
    ///
    /// A master cannot tell by itself which of its last entries were committed. Any of them may have been answered, and
    /// one that was not may take effect all the same, as after any failure of a leader.
    pub async fn of_master(folder: &Path) -> Result<Self, LogError> {
        let (folder, live) = (raft_folder(folder), LiveState::<M>::new(()));
        replay(&folder, &live).await.map_err(LogError::damaged(&folder))?;
        Ok(live.state().clone().into())
    }

    /// The snapshot alone, for when the log cannot be read.
    pub fn of_masters_snapshot(folder: &Path) -> Result<Self, LogError> {
        Self::read(raft_folder(folder).join(SNAPSHOT_FILE))
    }
}

async fn replay(folder: &Path, machine: &dyn Applier) -> io::Result<()> {
    let mut file = File::open(folder.join(SNAPSHOT_FILE))?;
    snapshot::verify(&file)?;
    let mut last = snapshot::read_meta(&file)?.last_log_id;
    machine.load_state(&mut file)?;
    let (mut log, _) = LogStore::open(&folder.join(LOG_FOLDER), watch::channel(last).1)?;
    let mut record = LastDigest::open(folder, machine.format());
    let end = log.get_log_state().await.map_err(io::Error::other)?.last_log_id;
    // A log that ends before the snapshot is skipped: a snapshot from the leader was about to replace it.
    while last < end {
        let next = last.map_or(0, |last| last.index + 1);
        let entries = log.limited_get_log_entries(next, u64::MAX).await.map_err(io::Error::other)?;
        if entries.first().is_none_or(|first| first.log_id.index != next) {
            return Err(crate::invalid_data("the log does not go on from the snapshot"));
        }
        for RaftEntry { log_id, payload } in entries {
            if let EntryPayload::Normal(proposal) = payload {
                machine.apply(proposal).map_err(io::Error::other)?;
                // Later entries may not be committed, so their digests must not be recorded in the folder.
                if record.is_replaying(log_id.index - 1) {
                    record.note(log_id.index, machine.digest()).map_err(io::Error::other)?;
                }
            }
            last = Some(log_id);
        }
    }
    Ok(())
}
