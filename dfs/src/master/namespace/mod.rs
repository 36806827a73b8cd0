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
#[cfg(test)]
mod tests;
mod trash;
mod tree;
mod upkeep;
mod view;
mod writes;

use std::{collections::BTreeMap, sync::Arc};

use chunkmill_common::replicated::Context;
use serde::{Deserialize, Serialize};

pub use self::{
    admission::AdmissionCommand,
    chunks::Fate,
    command::{Answer, Command},
    compaction::{Plan, Rewrite, Step},
};
pub(crate) use self::{
    chunks::{ChunkTable, Touched},
    holds::Keeper,
};
use self::{
    compaction::Compaction, copy::Copying, history::History, holds::Holds, inode::FolderId, tree::Tree, upkeep::Errands,
};
use crate::{HoldId, Member, NodeAddress, Settings, Space, Timestamp, ticket::Key};

/// The entries and extents that one command may copy, change or free. Unit tests take many small steps.
const STEP_BUDGET: usize = if cfg!(test) { 8 } else { 4096 };

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Namespace {
    now: Timestamp,
    history: History,
    settings: Settings,
    /// Every node that has joined and is not revoked: a new leader waits for their reports.
    nodes: BTreeMap<String, NodeAddress>,
    members: Arc<BTreeMap<String, Arc<Member>>>,
    /// What tickets are sealed with. The first leader draws it.
    secret: Option<Key>,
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
}

impl Namespace {
    /// Moves to the time and era of a log entry. A machine that wraps this one calls it before its own commands.
    pub fn advance(&mut self, context: Context) {
        self.now = Timestamp::from_unix_ms(context.time_ms);
        self.history.advance(context.era, context.generation);
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn secret(&self) -> Option<Key> {
        self.secret
    }

    pub fn known_nodes(&self) -> &BTreeMap<String, NodeAddress> {
        &self.nodes
    }

    pub fn space(&self) -> Space {
        Space { files: self.tree.folder(Tree::ROOT).contents, trash: self.holds.trash, scratch: self.holds.scratch }
    }

    pub(crate) fn chunks(&self) -> &ChunkTable {
        &self.chunks
    }
}
