//! Version 1, frozen: the layout of its state, and the rules in which its commands differ from today's.
//!
//! Its commands are encoded as today's are. If you change a command or what it does, keep the old form here.

use alloc::borrow::ToOwned;
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use chunkmill_state::codec::{self, CodecError};
use chunkmill_state::identity::{PublicKey, SecretDigest, StoredAuthority};
use chunkmill_state::{Context, Digested, Machine, Migrate};
use serde::Deserialize;

use crate::members::{Invitation, IssuerSecrets};
use crate::namespace::v1::{StoredFiles, StoredHistory, StoredWork};
use crate::nodes::Maintenance;
use crate::s3::{MAX_HEADER_BYTES, ObjectChange, S3State};
use crate::{
    AdminOperation, Change, ChangeOutcome, DfsAnswer, DfsCommand, DfsState, InvitationTerms, Member, MemberTable,
    Namespace, NodeAddress, NodeTable, Refusal, Settings, Timestamp, Uptime,
};

/// The command that told compaction of a backup.
const NOTE_BACKUP: &[u8] = &[10, 4];
/// The first bytes of the command that pointed files at a compacted chunk.
const RELOCATE: &[u8] = &[10, 2];
/// The limit on an object's headers.
const HEADER_BYTES: usize = 7 << 10;
const SETTINGS: &str = "chunk-size replicas min-replicas dead-after repair-after scrub-every trash-for task-memory \
     incremental-space compress-shuffle drain-grace";

/// The file system's state, with its fields in the order in which version 1 stored them.
#[derive(Deserialize)]
pub struct StoredDfsState {
    history: StoredHistory,
    settings: Settings,
    nodes: Digested<BTreeMap<String, NodeAddress>>,
    members: Digested<BTreeMap<String, Arc<Member>>>,
    ticket_secret: Option<[u8; 32]>,
    authority: Option<StoredAuthority>,
    invitations: BTreeMap<SecretDigest, StoredInvitation>,
    files: StoredFiles,
    maintenance: Maintenance,
    work: StoredWork,
    s3: S3State,
}

#[derive(Deserialize)]
struct StoredInvitation {
    by: String,
    terms: InvitationTerms,
    expires: Timestamp,
    joined: BTreeMap<PublicKey, String>,
}

chunkmill_state::first_version!(StoredDfsState);

impl Migrate for DfsState {
    const SINCE: u16 = 2;
    type Previous = StoredDfsState;

    /// The uptime starts at the current date, so that stored expiry times stay valid.
    fn migrate(old: StoredDfsState) -> Self {
        let invitations =
            old.invitations.into_iter().map(|(secret, StoredInvitation { by, terms, expires, joined })| {
                (secret, Invitation { by, terms, expires: (expires, Uptime(expires.unix_ms())), joined })
            });
        let issuance = IssuerSecrets { authority: old.authority, invitations: invitations.collect() };
        Self {
            namespace: Namespace::from_v1(old.history, old.files, old.work, (&old.settings).into()),
            members: MemberTable::from_parts(old.members, issuance, old.ticket_secret),
            nodes: NodeTable::from_parts(old.nodes, old.maintenance),
            s3: old.s3,
            settings: old.settings,
            audit: Default::default(),
        }
    }
}

impl DfsState {
    pub(crate) fn replay_v1(&mut self, context: Context, command: &[u8]) -> Result<DfsAnswer, CodecError> {
        if command == NOTE_BACKUP {
            self.advance(context);
            self.namespace_mut().note_backup_v1();
            return Ok(Ok(ChangeOutcome::Done));
        }
        if let Some(relocation) = command.strip_prefix(RELOCATE) {
            let relocation = codec::decode(relocation)?;
            self.advance(context);
            return Ok(self.namespace_mut().relocate_v1(relocation));
        }
        let is_known = |(key, _): &(String, String)| SETTINGS.split_whitespace().any(|known| known == key);
        Ok(match codec::decode(command)? {
            DfsCommand::Operate(AdminOperation::Set(pairs)) if !pairs.iter().all(is_known) => {
                self.advance(context);
                Err(Refusal::Invalid("it names a setting that there is not".to_owned()))
            }
            DfsCommand::Change { change: Change::Release, .. } => {
                self.advance(context);
                self.namespace_mut().release_v1();
                Ok(ChangeOutcome::Done)
            }
            // Every attribute counted towards the limit, whatever its name.
            DfsCommand::Change { change: Change::SetAttribute { place, key, value }, .. } => {
                self.advance(context);
                self.namespace_mut().set_attribute_within_limit(&place, &key, value, None).map(|()| ChangeOutcome::Done)
            }
            mut other => {
                // Headers that were too long are made too long for today's limit too.
                if let Some(headers) = headers_of(&mut other).filter(|headers| headers.len() > HEADER_BYTES) {
                    headers.resize(MAX_HEADER_BYTES + 1, 0);
                }
                self.apply(context, other)
            }
        })
    }
}

fn headers_of(command: &mut DfsCommand) -> Option<&mut Vec<u8>> {
    match command {
        DfsCommand::CommitObject(_, options) => Some(&mut options.headers),
        DfsCommand::Change { change: Change::Object(ObjectChange::BeginUpload { headers, .. }), .. } => Some(headers),
        DfsCommand::Change { change: Change::Object(ObjectChange::Copy { headers, .. }), .. } => headers.as_mut(),
        _ => None,
    }
}
