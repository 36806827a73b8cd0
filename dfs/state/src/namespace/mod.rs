//! The part of the state that holds files: the tree, the chunks that files refer to, holds, the trash and quotas.
//!
//! Every method either succeeds or changes nothing, and every command does bounded work.

mod append;
mod browse;
mod bulk;
mod chunks;
mod compaction;
mod copy;
mod edit;
mod holds;
mod inode;
mod log_history;
mod quota_table;
mod quotas;
mod read;
mod scratch_totals;
mod trash;
mod tree;
pub(crate) mod v1;
mod view;
mod writes;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use chunkmill_state::{Context, Digest, DigestHasher};
use serde::{Deserialize, Serialize};

pub use self::browse::{FolderCursor, FolderPage, NAMES_SEARCHED_PER_PAGE, NameFilter};
pub use self::chunks::{ChunkEvent, ChunkState, ChunkTable};
use self::compaction::Compaction;
pub use self::compaction::{CompactionStep, ExtentEdit, FileKey, Relocation};
use self::copy::TreeCopy;
pub use self::holds::HoldOwner;
use self::holds::Holds;
pub(crate) use self::inode::{Attributes, FileInode, FolderId, FolderOrigin, Inode, PART_TABLE_ATTRIBUTE};
use self::log_history::LogHistory;
use self::quota_table::QuotaTable;
use self::scratch_totals::ScratchTotals;
pub(crate) use self::tree::InodeTree;
use crate::{HoldId, Settings, Space, Timestamp, Uptime};

/// The most entries and extents that one command may copy, change or free. It is tiny in unit tests, to force many
/// steps.
pub const STEP_BUDGET: usize = if cfg!(test) { 8 } else { 4096 };

/// The files and folders of a cluster. It reads no clock: each log entry tells it the time.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Namespace {
    now: Timestamp,
    uptime: Uptime,
    history: LogHistory,
    policy: FilePolicy,
    tree: InodeTree,
    /// In a user's view, the folder that replaces the root.
    #[serde(skip)]
    top: Option<FolderId>,
    holds: Holds,
    /// The scratch holds that the current command has ended, until [`Self::take_ended_holds`] collects them.
    #[serde(skip)]
    ended_holds: Vec<HoldId>,
    chunks: ChunkTable,
    /// The copies of large trees that are under way, by the hold in which each is built.
    copies: BTreeMap<HoldId, TreeCopy>,
    compaction: Compaction,
    /// The last backup that version 1 took.
    v1_backup: Option<v1::V1Backup>,
    quotas: QuotaTable,
    scratch_totals: ScratchTotals,
}

/// The two settings that decide what a change to the namespace does.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct FilePolicy {
    /// The number of replicas of a new file that asks for no other.
    pub replicas: u8,
    /// How long a removed file stays in the trash.
    pub trash_for: Duration,
}

impl From<&Settings> for FilePolicy {
    fn from(settings: &Settings) -> Self {
        Self { replicas: settings.replicas, trash_for: settings.trash_for }
    }
}

impl Default for FilePolicy {
    fn default() -> Self {
        Self::from(&Settings::default())
    }
}

impl Digest for Namespace {
    fn feed(&self, hasher: &mut DigestHasher) {
        hasher.add(&(self.now, self.uptime, self.policy));
        self.history.feed(hasher);
        self.tree.feed(hasher);
        self.holds.feed(hasher);
        self.chunks.feed(hasher);
        self.copies.iter().for_each(|(hold, copying)| copying.feed(hasher.add(hold)));
        self.compaction.feed(hasher);
        self.quotas.feed(hasher);
    }
}

impl Namespace {
    /// Moves to the time and era of a log entry.
    pub(crate) fn advance(&mut self, context: Context) {
        (self.now, self.uptime) = (Timestamp::from_unix_ms(context.time_ms), Uptime(context.uptime_ms));
        self.history.advance(context.era, context.generation);
    }

    /// The date of the latest log entry.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// The uptime of the latest log entry.
    pub fn uptime(&self) -> Uptime {
        self.uptime
    }

    pub fn policy(&self) -> FilePolicy {
        self.policy
    }

    pub(crate) fn set_policy(&mut self, policy: FilePolicy) {
        self.policy = policy;
    }

    pub fn space(&self) -> Space {
        Space {
            files: self.tree.folder(InodeTree::ROOT).contents,
            trash: self.holds.trash,
            scratch: self.holds.scratch,
        }
    }

    pub fn chunks(&self) -> &ChunkTable {
        &self.chunks
    }

    pub(crate) fn tree(&self) -> &InodeTree {
        &self.tree
    }

    #[cfg(test)]
    pub(crate) fn is_copying(&self) -> bool {
        !self.copies.is_empty()
    }
}
