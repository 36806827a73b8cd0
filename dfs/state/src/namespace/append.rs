//! Appending. A record is written to chunks of its own, and the entry that commits it adds them to the file. The log
//! thus puts records in order, and a record is there once or not at all.

use super::Namespace;
use super::inode::FileInode;
use crate::{Extent, IfExists, Place, Refusal, Stamp, Usage, WriteTarget};

impl Namespace {
    /// The existing file that a write appends to, or `None` if the write creates a file.
    pub(super) fn appended_file(&self, target: &WriteTarget) -> Option<FileInode> {
        (target.if_exists == IfExists::Append).then(|| self.find_file(&target.place).ok()).flatten()
    }

    /// The number of replicas that a write's chunks are to have.
    pub fn copies_for(&self, target: &WriteTarget) -> u8 {
        let existing = self.appended_file(target).map(|file| file.replicas());
        existing.or(target.replicas).unwrap_or(self.policy.replicas)
    }

    /// Adds whole new chunks to the end of a file.
    pub(super) fn append(&mut self, place: &Place, chunks: &[Extent], stamp: Stamp) -> Result<(), Refusal> {
        let (replicas, extents) = self.find_file(place).map(|file| (file.replicas(), file.extents().len()))?;
        if extents + chunks.len() > Extent::MAX_PER_FILE {
            return Err(Refusal::FileTooLarge(place.clone()));
        }
        if chunks.is_empty() {
            return Ok(());
        }
        for whole in chunks {
            self.chunks.seal(whole.chunk, whole.length, replicas);
            self.chunks.refer(whole.chunk, replicas);
        }
        let (make_ancestors, now) = (self.make_ancestors(place), self.now);
        let added = self.tree.lengthen(&make_ancestors, now, |file| file.append(chunks, stamp, now));
        self.count_held(place.hold, added, Usage::default());
        self.compaction.trigger();
        Ok(())
    }
}
