//! Adds sealed replicas to the store, and deletes replicas from it.
//!
//! Lock order: a disk's names first, and then the listing. The names of two disks are never locked together.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use chunkmill_common::task::lock;
use chunkmill_dfs_protocol::ReplicaState;
use chunkmill_dfs_protocol::short_circuit::LocalReplica;
use chunkmill_dfs_state::ChunkId;

use super::{ReplicaEntry, ReplicaListing, ReplicaStore, id_of};
use crate::disk::replica_file::ReadReplica;

impl ReplicaStore {
    /// A name under a disk's `incoming/` that no other file has.
    pub(crate) fn temporary_path(&self, index: usize, chunk: ChunkId) -> PathBuf {
        self.disks[index].incoming.join(format!("{chunk}.{}", self.drafts.fetch_add(1, Ordering::Relaxed)))
    }

    /// Renames a synced file to its final name, replacing any replica of the chunk that the node had.
    pub(crate) fn install(&self, chunk: ChunkId, index: usize, draft: &Path) -> io::Result<()> {
        let disk = &self.disks[index];
        let (path, id) = (disk.good_path(chunk), disk.id());
        if let Some(other) = self.listed_on(chunk).filter(|other| *other != index) {
            self.refuse_other_contents(other, chunk, draft)?;
        }
        // Comparing takes a while, so it is done under the lock only for a replica that has come meanwhile.
        let sealed = || path.metadata().map(id_of).ok();
        let compared = disk.watchdog.begin().map(|_operation| sealed())?;
        self.refuse_other_contents(index, chunk, draft)?;
        let names = disk.lock_names()?;
        if sealed() != compared {
            self.refuse_other_contents(index, chunk, draft)?;
        }
        let (is_new, file_bytes) = (sealed().is_none(), draft.metadata()?.len());
        disk.io.rename(draft, &path)?;
        drop(names);
        let synced = disk.watchdog.begin().and_then(|_operation| disk.io.sync_folder(&disk.chunks));
        let names = disk.lock_names()?;
        if synced.is_err() && is_new {
            let _ = disk.io.remove(&path);
        }
        synced?;
        // While the folder was being synced, the replica may have been deleted or found damaged, or its disk may have
        // failed.
        path.metadata()?;
        if disk.quarantine_path(chunk).exists() {
            let _ = disk.io.remove(&disk.quarantine_path(chunk));
        }
        let mut listing = lock(&self.listing);
        if id.is_none() || disk.id() != id {
            return Err(io::Error::other("its disk has failed"));
        }
        let earlier = self.replace(&mut listing, chunk, ReplicaState::Good, ReplicaEntry { disk: index, file_bytes });
        drop((listing, names));
        self.update_catalogue(chunk);
        earlier.into_iter().for_each(|other| self.remove_files(other, chunk));
        // This check comes after the replica is reported. So either the leader hears of the replica before it hears
        // that the node accepts no more, or the writer gets an error and does not count it.
        self.refuse_if_closed()
    }

    /// A writer whose chain broke sends the same chunk again. One with other contents is an error.
    fn refuse_other_contents(&self, index: usize, chunk: ChunkId, draft: &Path) -> io::Result<()> {
        let mut operation = self.disks[index].watchdog.begin()?;
        let Ok(sealed) = LocalReplica::open(&self.disks[index].good_path(chunk), chunk) else { return Ok(()) };
        if sealed.agrees_with(&LocalReplica::open(draft, chunk)?, || operation.advance())? {
            Ok(())
        } else {
            Err(io::Error::other("the chunk is sealed already, with other contents"))
        }
    }

    /// Lists a replica. If another disk had one, returns that disk, on which it is now to be deleted.
    fn replace(
        &self,
        listing: &mut ReplicaListing,
        chunk: ChunkId,
        state: ReplicaState,
        held: ReplicaEntry,
    ) -> Option<usize> {
        listing.deleting.remove(&(chunk, held.disk));
        let earlier = self.list(listing, chunk, state, Some(held)).filter(|earlier| earlier.disk != held.disk)?;
        listing.deleting.insert((chunk, earlier.disk));
        Some(earlier.disk)
    }

    /// Takes replicas out of the store without touching a disk. Returns them by disk, for [`Self::move_aside`].
    pub(crate) fn unlist(&self, chunks: &[ChunkId]) -> BTreeMap<usize, Vec<ChunkId>> {
        let (mut listing, mut by_disk) = (lock(&self.listing), BTreeMap::<_, Vec<_>>::new());
        for &chunk in chunks {
            if let Some(held) = self.list(&mut listing, chunk, ReplicaState::Gone, None) {
                listing.deleting.insert((chunk, held.disk));
                by_disk.entry(held.disk).or_default().push(chunk);
            }
        }
        by_disk
    }

    /// Renames the files of unlisted replicas into `incoming/`. Freeing their blocks is slow, and left to
    /// [`Self::discard`].
    pub(crate) fn move_aside(&self, index: usize, chunks: &[ChunkId]) -> Vec<PathBuf> {
        let (disk, mut moved) = (&self.disks[index], Vec::new());
        for &chunk in chunks {
            let Ok(names) = disk.lock_names() else { break };
            if !lock(&self.listing).deleting.remove(&(chunk, index)) {
                continue;
            }
            for path in [disk.good_path(chunk), disk.quarantine_path(chunk)].into_iter().filter(|path| path.exists()) {
                let aside = self.temporary_path(index, chunk);
                // A full disk may have no space even for a new name.
                let outcome = disk.io.rename(&path, &aside).map(|()| moved.push(aside));
                if let Err(error) = outcome.or_else(|_| disk.io.remove(&path)) {
                    tracing::error!(%chunk, %error, "cannot delete a replica");
                    disk.request_probe();
                }
            }
            drop(names);
            if self.listed_on(chunk).is_none() {
                self.update_catalogue(chunk);
            }
        }
        moved
    }

    /// Removes files under `incoming/`. What stays is removed when the disk is next taken into use.
    pub(crate) fn discard(&self, index: usize, paths: &[PathBuf]) {
        let disk = &self.disks[index];
        let Ok(mut operation) = disk.watchdog.begin() else { return };
        for path in paths.iter().filter(|path| path.exists()) {
            let _ = disk.io.remove(path);
            operation.advance();
        }
        disk.measure();
    }

    fn remove_files(&self, index: usize, chunk: ChunkId) {
        self.discard(index, &self.move_aside(index, &[chunk]));
    }

    /// Reports a chunk's replica to the leader again, as it is on disk.
    pub(crate) fn report_again(&self, chunk: ChunkId) {
        let Some(index) = self.find_disk(chunk) else {
            let mut listing = lock(&self.listing);
            if !listing.held.contains_key(&chunk) {
                self.list(&mut listing, chunk, ReplicaState::Gone, None);
            }
            return;
        };
        let Ok(names) = self.disks[index].lock_names() else { return };
        let found = self.disks[index].find(chunk);
        let (state, held) = found.map(|(state, file_bytes)| (state, ReplicaEntry { disk: index, file_bytes })).unzip();
        let mut listing = lock(&self.listing);
        let has_changed = self.is_current(&listing, chunk, index)
            && self.list(&mut listing, chunk, state.unwrap_or(ReplicaState::Gone), held) != held;
        drop((listing, names));
        if has_changed {
            self.update_catalogue(chunk);
        }
    }

    /// A disk that comes back may have a replica that has since been copied to another disk. This keeps one of the two
    /// that passes verification. Returns whether there was such a pair.
    pub(crate) fn resolve_duplicate(&self) -> bool {
        let Some((chunk, index)) = lock(&self.listing).duplicates.pop() else { return false };
        let reads_whole = |disk: usize| self.disks[disk].reads_whole(&self.disks[disk].good_path(chunk), chunk);
        let listed = self.listed_on(chunk);
        let kept = match listed {
            Some(other) if other == index => return true,
            Some(other) if reads_whole(other) => other,
            // Each may have blocks that the other lacks.
            Some(_) if !reads_whole(index) => return true,
            _ => index,
        };
        let Ok(names) = self.disks[kept].lock_names() else { return true };
        let Some((state, file_bytes)) = self.disks[kept].find(chunk) else { return true };
        let mut listing = lock(&self.listing);
        if listing.held.get(&chunk).map(|held| held.disk) != listed {
            listing.duplicates.push((chunk, index));
        } else if self.disks[kept].id().is_some() {
            let replaced = self.replace(&mut listing, chunk, state, ReplicaEntry { disk: kept, file_bytes });
            let spare = replaced.or(Some(index).filter(|_| kept != index));
            listing.deleting.extend(spare.map(|spare| (chunk, spare)));
            drop((listing, names));
            spare.into_iter().for_each(|spare| self.remove_files(spare, chunk));
        }
        true
    }
}
