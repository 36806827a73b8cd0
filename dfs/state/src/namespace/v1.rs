//! Version 1 of the namespace, frozen: the types that it stored, and how its compaction kept chunks for a backup.

use alloc::collections::BTreeMap;
use alloc::string::ToString;
use alloc::vec;
use alloc::vec::Vec;

use chunkmill_state::DigestedMap;
use serde::{Deserialize, Serialize};

use super::chunks::{Chunk, ChunkTable};
use super::compaction::{Compaction, Forwarding};
use super::copy::TreeCopy;
use super::holds::Holds;
use super::inode::{Attributes, FileInode};
use super::log_history::LogHistory;
use super::tree::InodeTree;
use super::{ChunkState, CompactionStep, ExtentEdit, FilePolicy, Namespace};
use crate::{ChangeOutcome, ChunkId, DfsPath, Extent, HoldId, LogPosition, Place, Refusal, Stamp, Timestamp, Uptime};

// Version 1 stored the namespace's fields in three runs, between those of other parts. A struct is encoded as its fields
// alone, so each run can be read as one.

#[derive(Deserialize)]
pub(crate) struct StoredHistory {
    now: Timestamp,
    history: LogHistory,
}

#[derive(Deserialize)]
pub(crate) struct StoredFiles {
    tree: InodeTree,
    holds: Holds,
    chunks: DigestedMap<ChunkId, Chunk>,
    lesser_references: DigestedMap<(ChunkId, u8), u32>,
}

#[derive(Deserialize)]
pub(crate) struct StoredWork {
    copies: BTreeMap<HoldId, TreeCopy>,
    forwarding: Forwarding,
    backup: Option<V1Backup>,
}

/// A relocation to a chunk that has no origin table.
#[derive(Deserialize)]
pub(crate) struct V1Relocation {
    chunk: ChunkId,
    length: u32,
    edits: Vec<ExtentEdit>,
}

/// The latest backup. Compaction kept the chunks that it names in a hold, with a file for each.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct V1Backup {
    mark: LogPosition,
    until: Uptime,
    hold: Option<HoldId>,
}

impl Namespace {
    /// Migrates from version 1. The uptime starts at the current date, so that stored expiry times stay valid.
    pub(crate) fn from_v1(
        StoredHistory { now, history }: StoredHistory,
        StoredFiles { tree, holds, chunks, lesser_references }: StoredFiles,
        StoredWork { copies, forwarding, backup }: StoredWork,
        policy: FilePolicy,
    ) -> Self {
        Self {
            now,
            uptime: Uptime(now.unix_ms()),
            history,
            policy,
            tree,
            top: None,
            holds,
            ended_holds: Vec::new(),
            chunks: ChunkTable::without_origins(chunks, lesser_references),
            copies,
            compaction: Compaction { forwarding, ..Compaction::default() },
            v1_backup: backup,
            quotas: Default::default(),
            scratch_totals: Default::default(),
        }
        .with_scratch_totals()
    }

    pub(crate) fn note_backup_v1(&mut self) {
        self.v1_backup = Some(V1Backup { mark: self.mark(), until: self.uptime + self.policy.trash_for, hold: None });
    }

    /// Leaves safe mode. Version 1 began no search for compacted chunks when it did.
    pub(crate) fn release_v1(&mut self) {
        self.history.release();
    }

    pub(crate) fn relocate_v1(
        &mut self,
        V1Relocation { chunk, length, edits }: V1Relocation,
    ) -> Result<ChangeOutcome, Refusal> {
        let target = super::Relocation { chunk, length, table_length: 0, edits: Vec::new() };
        self.compact(CompactionStep::Relocate(target.clone()))?;
        for edit in &edits {
            if self.find_extents(edit).is_some() {
                edit.old.iter().for_each(|extent| self.keep_for_backup(extent.chunk));
                self.relocate(&target, edit);
            }
        }
        Ok(ChangeOutcome::Done)
    }

    /// Whether there is a backup of version 1 that is recent enough to go back to.
    pub fn has_v1_backup(&self) -> bool {
        self.v1_backup.is_some_and(|backup| self.uptime < backup.until)
    }

    /// Whether the last backup of version 1 names this chunk, and is recent enough to go back to. That release cannot
    /// follow a later one's compaction, so the chunk must stay as it is.
    pub fn is_in_v1_backup(&self, chunk: ChunkId) -> bool {
        self.v1_backup.is_some_and(|backup| self.uptime < backup.until && chunk.write().0.serial <= backup.mark.serial)
    }

    fn keep_for_backup(&mut self, chunk: ChunkId) {
        let (Some(backup), ChunkState::Live { length, target }) =
            (self.v1_backup.filter(|_| self.is_in_v1_backup(chunk)), self.chunk_state(chunk))
        else {
            return;
        };
        let hold = backup.hold.filter(|hold| self.holds.get(*hold).is_some());
        let hold = hold.unwrap_or_else(|| self.create_hold("", Some(backup.until)));
        self.v1_backup = Some(V1Backup { hold: Some(hold), ..backup });
        let place = Place::in_hold(hold, DfsPath::root().child(&chunk.to_string()));
        if self.find(&place).is_err() {
            let whole = vec![Extent { chunk, offset: 0, length, crc: 0 }];
            self.add_file(&place, FileInode::new(self.now, Stamp::default(), target, whole, Attributes::new()));
        }
    }
}
