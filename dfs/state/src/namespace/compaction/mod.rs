//! Compaction: runs of tiny extents or of an upload's parts are merged, and live bytes are moved out of mostly dead chunks.
//!
//! The leader plans on a snapshot and has a node copy the bytes into a new chunk. Log entries then point the files at
//! it, each only if it still has the extents that were copied. Nothing is deleted here: an old chunk dies, like any
//! other, when nothing refers to it. So a stale plan or a crash at any point costs only the copying.

mod forwarding;
mod search;

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;

use chunkmill_state::{Digest, DigestHasher};
use compact_str::CompactString;
use serde::{Deserialize, Serialize};

pub(super) use self::forwarding::Forwarding;
use self::search::RestoreSearchState;
use super::Namespace;
use super::holds::HoldKind;
use super::inode::{FolderId, Inode};
use crate::{ChangeOutcome, ChunkEvent, ChunkId, ChunkState, Extent, Refusal, Uptime, WRITE_LEASE, WriteId};

/// The log entries of compaction.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CompactionStep {
    /// Opens a write for the node that is to make the new chunk. The write keeps the chunk until files refer to it.
    Begin {
        copier: String,
    },
    Renew(WriteId),
    Relocate(Relocation),
    End(WriteId),
    /// Points files at a chunk that the search after a restore has found to hold their bytes.
    Adopt(Relocation),
    /// Gives up these chunks, which the search after a restore has kept and no file needs.
    Discard {
        search: u64,
        chunks: Vec<ChunkId>,
    },
    /// Ends the search after a restore: no file needs any chunk that it has kept.
    EndSearch(u64),
}

/// A bounded number of edits that point files at one new chunk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Relocation {
    pub chunk: ChunkId,
    /// The chunk's length, including its origin table.
    pub length: u32,
    pub table_length: u32,
    pub edits: Vec<ExtentEdit>,
}

/// Points one file at the new chunk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExtentEdit {
    pub file: FileKey,
    /// Consecutive extents of the file.
    pub old: Vec<Extent>,
    /// Where the same bytes lie in the new chunk, and their CRC-32.
    pub offset: u32,
    pub crc: u32,
}

/// Finds a file even after a folder above it has been moved or put in the trash.
pub type FileKey = (FolderId, CompactString);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Compaction {
    pub forwarding: Forwarding,
    pub search: Option<RestoreSearchState>,
    #[serde(skip)]
    pub trigger_count: u64,
}

impl Digest for Compaction {
    fn feed(&self, hasher: &mut DigestHasher) {
        self.forwarding.feed(hasher);
        self.search.iter().for_each(|search| search.feed(hasher));
    }
}

impl Compaction {
    /// Records a change that may have created work for compaction.
    pub fn trigger(&mut self) {
        self.trigger_count += 1;
    }

    pub fn needs_sweep(&self, now: Uptime) -> bool {
        self.forwarding.has_expired(now)
    }

    pub fn sweep(&mut self, now: Uptime) {
        self.forwarding.forget_expired(now);
    }
}

impl Namespace {
    /// Changes whenever a new plan may find more to do than the last.
    pub fn trigger_count(&self) -> u64 {
        self.compaction.trigger_count
    }

    pub(crate) fn trigger_compaction(&mut self) {
        self.compaction.trigger();
    }

    /// Whether the file was joined from the parts of an upload, each of which had chunks of its own, and has not been
    /// appended to since.
    pub fn is_multipart(&self, (folder, name): &FileKey) -> bool {
        matches!(self.tree.get(*folder, name), Some(Inode::File(file)) if file.part_table().is_some())
    }

    /// The files that may be compacted, with their numbers of replicas and their extents. Files of running jobs are
    /// left out, since their tasks already have the extents.
    pub fn movable_files(&self) -> impl Iterator<Item = (&FileKey, u8, &[Extent])> {
        self.files_outside(self.holds.roots_without_expiry().collect())
    }

    /// As [`Self::movable_files`], but including the files of running jobs.
    pub fn all_files(&self) -> impl Iterator<Item = (&FileKey, u8, &[Extent])> {
        self.files_outside(Vec::new())
    }

    /// All files except those under the folders in `waiting`, or under folders that are being freed.
    fn files_outside(&self, mut waiting: Vec<FolderId>) -> impl Iterator<Item = (&FileKey, u8, &[Extent])> {
        waiting.extend(self.tree.pending_deletion());
        let mut left_alone = BTreeSet::new();
        while let Some(folder) = waiting.pop() {
            left_alone.insert(folder);
            waiting.extend(self.tree.children(folder, "").filter_map(|(_, inode)| match inode {
                Inode::Folder(id) => Some(*id),
                Inode::File(_) => None,
            }));
        }
        let files = self.tree.files().filter(move |((folder, _), _)| !left_alone.contains(folder));
        files.map(|(key, file)| (key, file.replicas(), file.extents()))
    }

    pub(crate) fn compact(&mut self, step: CompactionStep) -> Result<ChangeOutcome, Refusal> {
        match step {
            CompactionStep::Begin { .. } | CompactionStep::Relocate(_) if self.in_safe_mode() => {
                return Err(Refusal::SafeMode);
            }
            CompactionStep::Begin { copier } => {
                let hold = self.add_hold(Some(self.uptime + WRITE_LEASE), HoldKind::Write { owner: copier });
                return Ok(ChangeOutcome::Write(WriteId(hold.0)));
            }
            CompactionStep::Renew(write) => self.set_hold_expiry(write.hold(), Some(self.uptime + WRITE_LEASE))?,
            CompactionStep::Relocate(Relocation { chunk, .. }) if !self.is_open(chunk.write()) => {
                return Err(Refusal::WriteExpired);
            }
            CompactionStep::Relocate(relocation) => {
                relocation.edits.iter().for_each(|edit| self.relocate(&relocation, edit))
            }
            CompactionStep::End(write) => self.drop_hold(write.hold()),
            CompactionStep::Adopt(Relocation { chunk, .. }) if !self.is_search_candidate(chunk) => {
                return Err(Refusal::WriteExpired);
            }
            CompactionStep::Adopt(adoption) => {
                adoption.edits.iter().for_each(|edit| self.relocate(&adoption, edit));
                self.chunks.touch(ChunkEvent::Chunk(adoption.chunk));
                self.compaction.trigger();
            }
            CompactionStep::Discard { search, chunks } => self.discard_search_candidates(search, &chunks)?,
            CompactionStep::EndSearch(search) => self.end_search(search)?,
        }
        Ok(ChangeOutcome::Done)
    }

    /// Points one file at the new chunk, unless the file has changed. Its time, stamp and attributes stay as they are.
    pub(super) fn relocate(&mut self, to: &Relocation, edit: &ExtentEdit) {
        let chunk = to.chunk;
        let ExtentEdit { file: (folder, name), old, offset, crc } = edit;
        let Some((first, replicas)) = self.find_extents(edit) else { return };
        let new = Extent { chunk, offset: *offset, length: old.iter().map(|extent| extent.length).sum(), crc: *crc };
        self.tree.edit_file(*folder, name, |file| file.splice(first..first + old.len(), &[new]));
        if !matches!(self.chunk_state(chunk), ChunkState::Live { .. }) {
            self.chunks.seal_compacted(chunk, to.length, to.table_length, replicas);
        }
        self.chunks.refer(chunk, replicas);
        self.compaction.forwarding.record(self.uptime, old, new);
        for extent in old {
            self.chunks.release(extent.chunk, replicas);
        }
    }

    /// Finds the copied extents in the file, if it still has them, and returns its number of replicas too.
    pub(super) fn find_extents(
        &self,
        ExtentEdit { file: (folder, name), old, .. }: &ExtentEdit,
    ) -> Option<(usize, u8)> {
        let Inode::File(file) = self.tree.get(*folder, name)? else { return None };
        Some((file.extents().windows(old.len()).position(|run| run == old)?, file.replicas()))
    }
}
