//! Version 1, frozen: the types that it stored, and the rules in which its commands differ from today's.
//!
//! Its commands are encoded as today's are. A change to one of those, or to what it does, must leave the old here.

use alloc::borrow::ToOwned;
use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use chunkmill_state::codec::{self, CodecError};
use chunkmill_state::identity::{PublicKey, SecretDigest, StoredAuthority};
use chunkmill_state::{Context, Digested, Machine, Migrate, Table};
use serde::{Deserialize, Serialize};

use super::chunks::{Chunk, ChunkTable};
use super::compaction::{Compaction, Forwarding};
use super::copy::Copying;
use super::history::History;
use super::holds::Holds;
use super::inode::{Attributes, File};
use super::objects::{AccessKeys, Uploads};
use super::tree::Tree;
use super::upkeep::Errands;
use super::{Answer, Command, Edit, Fate, Step, admission};
use crate::{
    Change, ChunkId, DfsPath, Extent, HoldId, Mark, Member, NodeAddress, Operation, Outcome, Place, Refusal, Settings,
    Stamp, Terms, Timestamp, Uptime,
};

/// The command that told compaction of a backup.
const NOTE_BACKUP: &[u8] = &[10, 4];
/// What opens the command that pointed files at a compacted chunk.
const RELOCATE: &[u8] = &[10, 2];
const SETTINGS: &str = "chunk-size replicas min-replicas dead-after repair-after scrub-every trash-for task-memory \
     incremental-space compress-shuffle drain-grace";

#[derive(Deserialize)]
pub struct Namespace {
    now: Timestamp,
    history: History,
    settings: Settings,
    nodes: Digested<BTreeMap<String, NodeAddress>>,
    members: Digested<BTreeMap<String, Arc<Member>>>,
    secret: Option<[u8; 32]>,
    authority: Option<StoredAuthority>,
    invitations: BTreeMap<SecretDigest, Invitation>,
    tree: Tree,
    holds: Holds,
    chunks: Table<ChunkId, Chunk>,
    lesser_references: Table<(ChunkId, u8), u32>,
    errands: Errands,
    copies: BTreeMap<HoldId, Copying>,
    forwarding: Forwarding,
    backup: Option<Backup>,
    uploads: Uploads,
    access_keys: AccessKeys,
}

#[derive(Deserialize)]
struct Invitation {
    by: String,
    terms: Terms,
    expires: Timestamp,
    joined: BTreeMap<PublicKey, String>,
}

/// Its chunk has no origin table.
#[derive(Deserialize)]
struct Relocation {
    chunk: ChunkId,
    length: u32,
    edits: Vec<Edit>,
}

/// The latest backup. Compaction kept the chunks that it names in a hold, with a file for each.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Backup {
    mark: Mark,
    until: Uptime,
    hold: Option<HoldId>,
}

chunkmill_state::first_version!(Namespace);

impl Migrate for super::Namespace {
    const SINCE: u16 = 2;
    type Previous = Namespace;

    /// The uptime starts at the date, so all that is to expire keeps its time.
    fn migrate(old: Namespace) -> Self {
        let invitations = old.invitations.into_iter().map(|(secret, Invitation { by, terms, expires, joined })| {
            (secret, admission::Invitation { by, terms, expires: (expires, Uptime(expires.unix_ms())), joined })
        });
        Self {
            now: old.now,
            uptime: Uptime(old.now.unix_ms()),
            history: old.history,
            settings: old.settings,
            nodes: old.nodes,
            members: old.members,
            secret: old.secret,
            admission: Arc::new(admission::Admission { authority: old.authority, invitations: invitations.collect() }),
            tree: old.tree,
            top: None,
            holds: old.holds,
            chunks: ChunkTable::without_origins(old.chunks, old.lesser_references),
            errands: old.errands,
            copies: old.copies,
            compaction: Compaction { forwarding: old.forwarding, ..Compaction::default() },
            uploads: old.uploads,
            access_keys: old.access_keys,
            v1_backup: old.backup,
        }
    }
}

impl super::Namespace {
    pub(super) fn replay_v1(&mut self, context: Context, command: &[u8]) -> Result<Answer, CodecError> {
        if command == NOTE_BACKUP {
            self.advance(context);
            self.v1_backup =
                Some(Backup { mark: self.mark(), until: self.uptime + self.settings.trash_for, hold: None });
            return Ok(Ok(Outcome::Done));
        }
        if let Some(relocation) = command.strip_prefix(RELOCATE) {
            let relocation = codec::decode(relocation)?;
            self.advance(context);
            return Ok(self.relocate_v1(relocation));
        }
        let is_known = |(key, _): &(String, String)| SETTINGS.split_whitespace().any(|known| known == key);
        Ok(match codec::decode(command)? {
            Command::Operate(Operation::Set(pairs)) if !pairs.iter().all(is_known) => {
                self.advance(context);
                Err(Refusal::Invalid("it names a setting that there is not".to_owned()))
            }
            // It began no search.
            Command::Change { change: Change::Release, .. } => {
                self.advance(context);
                self.history.release();
                Ok(Outcome::Done)
            }
            unchanged => self.apply(context, unchanged),
        })
    }

    fn relocate_v1(&mut self, Relocation { chunk, length, edits }: Relocation) -> Answer {
        let target = super::Relocation { chunk, length, table_length: 0, edits: Vec::new() };
        self.compact(Step::Relocate(target.clone()))?;
        for edit in &edits {
            if self.find_run(edit).is_some() {
                edit.old.iter().for_each(|extent| self.keep_for_backup(extent.chunk));
                self.relocate(&target, edit);
            }
        }
        Ok(Outcome::Done)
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
        let (Some(backup), Fate::Live { length, target }) =
            (self.v1_backup.filter(|_| self.is_in_v1_backup(chunk)), self.fate(chunk))
        else {
            return;
        };
        let hold = backup.hold.filter(|hold| self.holds.get(*hold).is_some());
        let hold = hold.unwrap_or_else(|| self.create_hold("", Some(backup.until)));
        self.v1_backup = Some(Backup { hold: Some(hold), ..backup });
        let place = Place::in_hold(hold, DfsPath::root().child(&chunk.to_string()));
        if self.find(&place).is_err() {
            let whole = vec![Extent { chunk, offset: 0, length, crc: 0 }];
            self.add_file(&place, File::new(self.now, Stamp::default(), target, whole, Attributes::new()));
        }
    }
}
