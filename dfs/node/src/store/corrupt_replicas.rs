//! Where a node notices that a replica fails its checksums, whether a reader, the scrubber or the leader had it read.
//!
//! The replica is moved into quarantine and reported with the next heartbeat, and the leader then has it re-replicated.

use std::io;

use chunkmill_common::task::lock;
use chunkmill_dfs_protocol::ReplicaState;
use chunkmill_dfs_protocol::transfer::{ReadFault, VerifyResult};
use chunkmill_dfs_state::ChunkId;

use super::{OpenReplica, ReplicaStore, id_of};
use crate::disk::replica_file::{ReadReplica, is_damage};

impl ReplicaStore {
    /// Re-reads a replica, and tells the leader if it is not whole.
    pub(crate) fn verify(&self, chunk: ChunkId) -> bool {
        let verified = self.open_good(chunk).and_then(|open| {
            let mut operation = self.disks[open.disk].watchdog.begin().map_err(ReadFault::disk)?;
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
    pub(crate) fn verify_for_client(&self, chunk: ChunkId) -> VerifyResult {
        let was_held = lock(&self.listing).held.contains_key(&chunk);
        match (self.verify(chunk), was_held) {
            (true, _) => VerifyResult::Whole,
            (false, true) => VerifyResult::Bad,
            (false, false) => VerifyResult::NotHeld,
        }
    }

    /// Takes a replica out of quarantine if it now reads whole, as it does after a transient fault of the disk.
    fn release_from_quarantine(&self, chunk: ChunkId) -> bool {
        let Some(disk) = self.find_disk(chunk).map(|index| &self.disks[index]) else { return false };
        let (from, to) = (disk.quarantine_path(chunk), disk.good_path(chunk));
        disk.reads_whole(&from, chunk)
            && disk.lock_names().is_ok_and(|_names| !to.exists() && disk.io.rename(&from, &to).is_ok())
    }

    pub(crate) fn quarantine_open_if_corrupt(
        &self,
        chunk: ChunkId,
        open: &OpenReplica,
        error: &io::Error,
    ) -> ReadFault {
        self.quarantine_if_corrupt(chunk, open.disk, open.file.metadata().map(id_of).ok(), error)
    }

    /// Puts the replica in quarantine if the error shows it damaged and it has not been replaced meanwhile.
    pub(crate) fn quarantine_if_corrupt(
        &self,
        chunk: ChunkId,
        index: usize,
        file_id: Option<(u64, u64)>,
        error: &io::Error,
    ) -> ReadFault {
        if !is_damage(error) {
            return ReadFault::disk(error);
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
}
