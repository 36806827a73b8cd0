//! Compaction: runs of tiny extents are merged, and what still lives in mostly dead chunks is moved out of them.
//!
//! The leader plans on a snapshot and has a node copy the bytes into a new chunk. Log entries then point the files at
//! it, each only if it still has the extents that were copied. Nothing is deleted here: an old chunk dies, like any
//! other, when nothing refers to it. So a stale plan or a crash at any point costs only the copying.

mod forwarding;
mod plan;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use self::forwarding::Forwarding;
pub use self::plan::{Plan, Rewrite};
use super::{
    Answer, Namespace,
    holds::Purpose,
    inode::{Attributes, File, FolderId},
};
use crate::{
    ChunkId, DfsPath, Extent, HoldId, Place, Refusal, Stamp, Timestamp,
    master::Fate,
    protocol::{Mark, Outcome, WRITE_LEASE, WriteId},
};

/// The log entries of compaction.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    /// Opens a write, which keeps the new chunk until files refer to it, for the node that is to make the chunk.
    Begin {
        copier: String,
    },
    Renew(WriteId),
    Relocate(Relocation),
    End(WriteId),
    /// A backup is about to be taken, or just has been.
    NoteBackup,
}

/// A bounded number of edits that point files at one new chunk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Relocation {
    chunk: ChunkId,
    length: u32,
    edits: Vec<Edit>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Edit {
    file: FileKey,
    /// Consecutive extents of the file.
    old: Vec<Extent>,
    /// Where the same bytes lie in the new chunk, and their CRC-32.
    offset: u32,
    crc: u32,
}

/// Finds a file even after a folder above it has been moved or put in the trash.
type FileKey = (FolderId, CompactString);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Compaction {
    forwarding: Forwarding,
    backup: Option<Backup>,
    #[serde(skip)]
    stirrings: u64,
}

/// The latest backup names chunks as they were. Those of files removed since then stay for `trash-for`, and those that
/// compaction replaces must stay as long.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Backup {
    mark: Mark,
    until: Timestamp,
    /// Has a file for each such chunk.
    hold: Option<HoldId>,
}

impl Compaction {
    /// Notes a change that may have made work.
    pub fn stir(&mut self) {
        self.stirrings += 1;
    }

    pub fn needs_sweep(&self, now: Timestamp) -> bool {
        self.forwarding.has_expired(now)
    }

    pub fn sweep(&mut self, now: Timestamp) {
        self.forwarding.forget_expired(now);
    }
}

impl Namespace {
    /// Changes whenever a new plan may find more to do than the last.
    pub fn stirrings(&self) -> u64 {
        self.compaction.stirrings
    }

    pub(super) fn compact(&mut self, step: Step) -> Answer {
        match step {
            Step::Begin { .. } | Step::Relocate(_) if self.in_safe_mode() => return Err(Refusal::SafeMode),
            Step::Begin { copier } => {
                let hold = self.add_hold(Some(self.now + WRITE_LEASE), Purpose::Write { owner: copier });
                return Ok(Outcome::Write(WriteId(hold.0)));
            }
            Step::Renew(write) => self.set_hold_expiry(write.hold(), Some(self.now + WRITE_LEASE))?,
            Step::Relocate(Relocation { chunk, .. }) if !self.is_open(chunk.write()) => {
                return Err(Refusal::WriteExpired);
            }
            Step::Relocate(Relocation { chunk, length, edits }) => {
                edits.iter().for_each(|edit| self.relocate(chunk, length, edit));
            }
            Step::End(write) => self.drop_hold(write.hold()),
            Step::NoteBackup => {
                let until = self.now + self.settings.trash_for;
                self.compaction.backup = Some(Backup { mark: self.mark(), until, hold: None });
            }
        }
        Ok(Outcome::Done)
    }

    /// Leaves the file's time, stamp and attributes as they are, and a file that has changed alone.
    fn relocate(&mut self, chunk: ChunkId, chunk_length: u32, Edit { file: (folder, name), old, offset, crc }: &Edit) {
        let Some(file) = self.tree.file_mut(*folder, name) else { return };
        let Some(first) = file.extents().windows(old.len()).position(|run| run == old) else { return };
        let new = Extent { chunk, offset: *offset, length: old.iter().map(|extent| extent.length).sum(), crc: *crc };
        file.splice(first..first + old.len(), &[new]);
        let replicas = file.replicas();
        if self.fate(chunk) == Fate::Writing {
            self.chunks.seal(chunk, chunk_length, replicas);
        }
        self.chunks.refer(chunk, replicas);
        self.compaction.forwarding.record(self.now, old, new);
        for extent in old {
            self.keep_for_backup(extent.chunk);
            self.chunks.release(extent.chunk, replicas);
        }
    }

    fn keep_for_backup(&mut self, chunk: ChunkId) {
        let names_it = |backup: &Backup| self.now < backup.until && chunk.write().0.serial <= backup.mark.serial;
        let (Some(backup), Fate::Live { length, target }) = (self.compaction.backup.filter(names_it), self.fate(chunk))
        else {
            return;
        };
        let hold = backup.hold.filter(|hold| self.holds.get(*hold).is_some());
        let hold = hold.unwrap_or_else(|| self.create_hold("", Some(backup.until)));
        self.compaction.backup = Some(Backup { hold: Some(hold), ..backup });
        let place = Place::in_hold(hold, DfsPath::root().child(&chunk.to_string()));
        if self.find(&place).is_err() {
            let whole = vec![Extent { chunk, offset: 0, length, crc: 0 }];
            self.add_file(&place, File::new(self.now, Stamp::default(), target, whole, Attributes::new()));
        }
    }
}
