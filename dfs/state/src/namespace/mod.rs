//! The replicated state of the file system: a deterministic machine that is told the time.
//!
//! Every method either succeeds or changes nothing, and every command does bounded work.

mod admission;
mod append;
mod bulk;
mod chunks;
mod command;
mod compaction;
mod copy;
mod edit;
mod history;
mod holds;
mod inode;
mod members;
mod objects;
mod read;
mod secrets;
#[cfg(test)]
mod tests;
mod trash;
mod tree;
mod upkeep;
pub mod v1;
mod view;
mod writes;

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::Arc;

use chunkmill_state::{Context, Digest, Digested, Hasher};
use serde::{Deserialize, Serialize};

pub use self::admission::AdmissionCommand;
pub use self::chunks::{ChunkTable, Fate, Touched};
pub use self::command::{Answer, Command};
use self::compaction::Compaction;
pub use self::compaction::{Edit, FileKey, Relocation, Step};
use self::copy::Copying;
use self::history::History;
use self::holds::Holds;
pub use self::holds::Keeper;
use self::inode::FolderId;
pub use self::secrets::Secrets;
use self::tree::Tree;
use self::upkeep::Errands;
use crate::{HoldId, Member, NodeAddress, Settings, Space, Timestamp, Uptime};

/// The entries and extents that one command may copy, change or free. Unit tests take many small steps.
pub const STEP_BUDGET: usize = if cfg!(test) { 8 } else { 4096 };

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Namespace {
    now: Timestamp,
    uptime: Uptime,
    history: History,
    settings: Settings,
    /// Every node that has joined and is not revoked: a new leader waits for their reports.
    nodes: Digested<BTreeMap<String, NodeAddress>>,
    members: Digested<BTreeMap<String, Arc<Member>>>,
    /// What tickets are sealed with. The first leader draws it.
    secret: Option<[u8; 32]>,
    admission: Arc<admission::Admission>,
    tree: Tree,
    /// In a user's view, the folder that stands for the root.
    #[serde(skip)]
    top: Option<FolderId>,
    holds: Holds,
    chunks: ChunkTable,
    errands: Errands,
    /// The copies of large trees that are under way, by the hold in which each is built.
    copies: BTreeMap<HoldId, Copying>,
    compaction: Compaction,
    uploads: objects::Uploads,
    access_keys: objects::AccessKeys,
    /// The last backup that version 1 took.
    v1_backup: Option<v1::Backup>,
}

impl Digest for Namespace {
    fn feed(&self, hasher: &mut Hasher) {
        hasher.add(&(self.now, self.uptime, &self.errands));
        self.history.feed(hasher);
        self.settings.feed(hasher);
        self.nodes.feed(hasher);
        self.members.feed(hasher);
        self.tree.feed(hasher);
        self.holds.feed(hasher);
        self.chunks.feed(hasher);
        self.copies.iter().for_each(|(hold, copying)| copying.feed(hasher.add(hold)));
        self.compaction.feed(hasher);
        self.uploads.feed(hasher);
        self.access_keys.feed(hasher);
    }
}

impl Namespace {
    /// Moves to the time and era of a log entry. A machine that wraps this one calls it before its own commands.
    pub fn advance(&mut self, context: Context) {
        (self.now, self.uptime) = (Timestamp::from_unix_ms(context.time_ms), Uptime(context.uptime_ms));
        self.history.advance(context.era, context.generation);
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn uptime(&self) -> Uptime {
        self.uptime
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn secret(&self) -> Option<[u8; 32]> {
        self.secret
    }

    pub fn known_nodes(&self) -> &BTreeMap<String, NodeAddress> {
        &self.nodes
    }

    pub fn space(&self) -> Space {
        Space { files: self.tree.folder(Tree::ROOT).contents, trash: self.holds.trash, scratch: self.holds.scratch }
    }

    pub fn chunks(&self) -> &ChunkTable {
        &self.chunks
    }
}
