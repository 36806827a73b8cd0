//! Opening a write, and committing it so that its file appears whole.

use alloc::borrow::ToOwned;
use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;

use super::Namespace;
use super::edit::check_replicas;
use super::holds::HoldKind;
use super::inode::{Attributes, FileInode};
use crate::{BadRequest, Commit, EntryKind, Extent, Refusal, WRITE_LEASE, WriteId, WriteTarget, WrittenChunk};

impl Namespace {
    /// The target is checked now so that a write that must fail sends no data, but is not reserved: a dead writer blocks nobody.
    pub fn open_write(&mut self, owner: &str, target: &WriteTarget) -> Result<WriteId, Refusal> {
        self.check_write(target)?;
        Ok(self.add_write(owner.to_owned()))
    }

    /// Commits a write, and opens another for its owner.
    pub(crate) fn commit_and_open(&mut self, commit: &Commit) -> Result<WriteId, Refusal> {
        let Some(HoldKind::Write { owner }) = self.holds.get(commit.write.hold()).map(|hold| hold.purpose.clone())
        else {
            return Err(Refusal::WriteExpired);
        };
        self.commit(commit).map(|()| self.add_write(owner))
    }

    fn add_write(&mut self, owner: String) -> WriteId {
        WriteId(self.add_hold(Some(self.uptime + WRITE_LEASE), HoldKind::Write { owner }).0)
    }

    /// Makes or lengthens the file, and closes the write.
    pub fn commit(&mut self, commit: &Commit) -> Result<(), Refusal> {
        let (replicas, extents) = self.check_commit(commit)?;
        self.check_write_quota(&commit.target, Extent::length_of(&extents))?;
        if self.appended_file(&commit.target).is_some() {
            self.append(&commit.target.place, &extents, commit.stamp)?;
        } else {
            for extent in &extents {
                self.chunks.seal(extent.chunk, extent.length, replicas);
            }
            let file = FileInode::new(self.now, commit.stamp, replicas, extents, Attributes::new());
            self.add_file(&commit.target.place, file);
        }
        self.drop_hold(commit.write.hold());
        Ok(())
    }

    /// Closes a write whose commit was refused. That is final, so its chunks need not wait for the lease to expire.
    pub(crate) fn abandon(&mut self, write: WriteId) {
        if self.is_open(write) {
            self.drop_hold(write.hold());
        }
    }

    /// Checks a commit. Returns the chunks' number of replicas, and an extent for the whole of each chunk.
    pub(super) fn check_commit(&self, commit: &Commit) -> Result<(u8, Vec<Extent>), Refusal> {
        if !self.is_open(commit.write) {
            return Err(Refusal::WriteExpired);
        }
        let replicas = self.check_write(&commit.target)?;
        if commit.chunks.len() > Extent::MAX_PER_FILE {
            return Err(Refusal::FileTooLarge(commit.target.place.clone()));
        }
        let mut numbers = BTreeSet::new();
        let extent = |written: &WrittenChunk| {
            let chunk =
                commit.write.chunk(written.number).filter(|_| written.length > 0 && numbers.insert(written.number));
            let chunk = chunk.ok_or(BadRequest::Chunk(written.number))?;
            Ok(Extent { chunk, offset: 0, length: written.length, crc: written.crc })
        };
        Ok((replicas, commit.chunks.iter().map(extent).collect::<Result<_, Refusal>>()?))
    }

    pub fn is_open(&self, write: WriteId) -> bool {
        self.holds.get(write.hold()).is_some_and(|hold| matches!(hold.purpose, HoldKind::Write { .. }))
    }

    /// Checks a write's target, and returns the file's number of replicas.
    fn check_write(&self, target: &WriteTarget) -> Result<u8, Refusal> {
        let replicas = self.copies_for(target);
        check_replicas(replicas)?;
        if self.appended_file(target).is_none() {
            self.check_target(&target.place, EntryKind::File, target.if_exists)?;
        }
        Ok(replicas)
    }
}
