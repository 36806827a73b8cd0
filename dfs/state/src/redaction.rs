//! Removes the secrets from the state and its commands, for the metadata copy that nodes keep, and puts them back.
//!
//! No digest covers a secret, so a copy without them has the same digests as the masters' state.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use chunkmill_state::identity::StoredAuthority;

use crate::s3::{AccessKey, ObjectChange, SecretAccessKey};
use crate::{Change, DfsCommand, DfsState, InvitationCommand};

/// The secrets that a node's copy lacks. Invitations are never put back, since nobody can tell which were used
/// meanwhile.
#[derive(Default)]
pub struct Secrets {
    pub authority: Option<StoredAuthority>,
    tickets: Option<[u8; 32]>,
    access_keys: BTreeMap<String, SecretAccessKey>,
}

impl Secrets {
    /// Fills in missing secrets from `other`, which may be from another time.
    pub fn fill_from(&mut self, other: Self) {
        self.authority = self.authority.take().or(other.authority);
        self.tickets = self.tickets.or(other.tickets);
        for (id, secret) in other.access_keys {
            self.access_keys.entry(id).or_insert(secret);
        }
    }
}

/// A no-op command. It advances the serial number like any other, but changes nothing else that a digest covers.
const BLANK: DfsCommand = DfsCommand::SetTicketSecret([0; 32]);

impl DfsState {
    /// Leaves the access keys listed, with empty secrets.
    pub fn take_secrets(&mut self) -> Secrets {
        let (authority, tickets) = self.members.take_secrets();
        Secrets { authority, tickets, access_keys: self.s3.access_keys.take_secrets() }
    }

    /// Puts the secrets back. An access key whose secret is lost is removed, and returned.
    pub fn put_secrets(&mut self, Secrets { authority, tickets, access_keys }: Secrets) -> Vec<AccessKey> {
        self.members.put_secrets(authority, tickets);
        self.s3.access_keys.put_secrets(access_keys)
    }

    /// Returns a replacement for a command that has just been applied, if it holds a secret or depends on one. The
    /// replacement has the same effect on a state without secrets.
    pub fn redact(&self, command: DfsCommand) -> Option<DfsCommand> {
        let change = |caller, change| DfsCommand::Change { caller, change };
        Some(match command {
            DfsCommand::SetTicketSecret(_) | DfsCommand::Invitation(InvitationCommand::Invite { .. }) => BLANK,
            DfsCommand::Invitation(InvitationCommand::Redeem { secret, applicant }) => {
                let member = self.members.joined_with(&secret, &applicant.key);
                // After a repeated join the name is taken, so this changes nothing either.
                member.map_or(BLANK, |member| change(String::new(), Change::Enroll(member.clone())))
            }
            DfsCommand::Change { caller, change: Change::Object(ObjectChange::AddAccessKey { id, secret, owner }) } => {
                // Keep the length, since a secret that is too long must be refused on replay too.
                let secret = SecretAccessKey("-".repeat(secret.0.len()));
                change(caller, Change::Object(ObjectChange::AddAccessKey { id, secret, owner }))
            }
            _ => return None,
        })
    }
}
