//! Taking the secrets out of the state and its commands, for the copy that nodes keep, and putting them back.
//!
//! No digest covers a secret, so a copy without them comes to the same digests as the masters do.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use chunkmill_state::identity::StoredAuthority;

use crate::s3::{AccessKey, ObjectChange, SecretAccessKey};
use crate::{Change, DfsCommand, DfsState, InvitationCommand};

/// What a copy on a node lacks. Invitations are not among them, since nobody can tell which were used meanwhile.
#[derive(Default)]
pub struct Secrets {
    pub authority: Option<StoredAuthority>,
    tickets: Option<[u8; 32]>,
    access_keys: BTreeMap<String, SecretAccessKey>,
}

impl Secrets {
    /// Fills in what is missing from those of another time.
    pub fn fill_from(&mut self, other: Self) {
        self.authority = self.authority.take().or(other.authority);
        self.tickets = self.tickets.or(other.tickets);
        for (id, secret) in other.access_keys {
            self.access_keys.entry(id).or_insert(secret);
        }
    }
}

/// Takes an id like any command, and changes nothing that a digest covers.
const BLANK: DfsCommand = DfsCommand::SetTicketSecret([0; 32]);

impl DfsState {
    /// Leaves the access keys listed, with empty secrets.
    pub fn take_secrets(&mut self) -> Secrets {
        let (authority, tickets) = self.members.take_secrets();
        Secrets { authority, tickets, access_keys: self.s3.access_keys.take_secrets() }
    }

    /// Replaces whatever stands in for the secrets. An access key whose secret is lost is removed, and returned.
    pub fn put_secrets(&mut self, Secrets { authority, tickets, access_keys }: Secrets) -> Vec<AccessKey> {
        self.members.put_secrets(authority, tickets);
        self.s3.access_keys.put_secrets(access_keys)
    }

    /// For a command that has just been applied here, and that holds a secret or depends on one: another that has the
    /// same effect on a state without secrets.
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
                // One that is too long is refused.
                let secret = SecretAccessKey("-".repeat(secret.0.len()));
                change(caller, Change::Object(ObjectChange::AddAccessKey { id, secret, owner }))
            }
            _ => return None,
        })
    }
}
