//! Invitations, with which new members get a certificate from the cluster's authority.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::Arc;

use chunkmill_state::identity::{PublicKey, Role, SecretDigest, StoredAuthority};
use serde::{Deserialize, Serialize};

use super::MemberTable;
use crate::{Applicant, InvitationTerms, JoinRefusal, Member, Refusal, RequestedName, Timestamp, Uptime};

/// Five masters, and a sixth that is about to replace one of them.
const MAX_MASTERS: usize = 6;

/// What the masters need to issue certificates. It is secret, so no digest covers it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct IssuerSecrets {
    pub authority: Option<StoredAuthority>,
    pub invitations: BTreeMap<SecretDigest, Invitation>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Invitation {
    pub by: String,
    pub terms: InvitationTerms,
    /// The invitation expires at the earlier of the two, so neither a wrong date nor an outage of the masters extends
    /// it.
    pub expires: (Timestamp, Uptime),
    /// The names given out, by key. A repeated join with the same key gets the same name, and uses the invitation once.
    pub joined: BTreeMap<PublicKey, String>,
}

/// The log entries that create an invitation and use one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum InvitationCommand {
    Invite { by: String, secret: SecretDigest, terms: InvitationTerms },
    Redeem { secret: SecretDigest, applicant: Applicant },
}

impl MemberTable {
    pub fn authority(&self) -> Option<&StoredAuthority> {
        self.issuance.authority.as_ref()
    }

    pub(crate) fn withdraw_invitations(&mut self) {
        Arc::make_mut(&mut self.issuance).invitations.clear();
    }

    /// The member that has joined with this invitation and key, if one has.
    pub(crate) fn joined_with(&self, secret: &SecretDigest, key: &PublicKey) -> Option<&Member> {
        self.get(self.issuance.invitations.get(secret)?.joined.get(key)?)
    }

    /// The identity that the applicant has or would get, if the invitation admits it at this time.
    pub fn applicant_as(
        &self,
        (now, uptime): (Timestamp, Uptime),
        secret: SecretDigest,
        applicant: &Applicant,
    ) -> Result<Member, Refusal> {
        let invitation = self.issuance.invitations.get(&secret);
        let is_open = |it: &&Invitation| now < it.expires.0 && uptime < it.expires.1 && !self.is_revoked(&it.by);
        let invitation = invitation.filter(is_open).ok_or(JoinRefusal::Expired)?;
        if let Some(name) = invitation.joined.get(&applicant.key) {
            return self.get(name).filter(|member| !member.revoked).cloned().ok_or(Refusal::Revoked(name.clone()));
        }
        let terms = &invitation.terms;
        if invitation.joined.len() >= terms.uses as usize {
            return Err(JoinRefusal::Used.into());
        }
        let name = match (&terms.name, &applicant.name) {
            (Some(given), RequestedName::Exactly(requested)) if given != requested => {
                return Err(JoinRefusal::OtherName(given.clone()).into());
            }
            (Some(name), _) | (None, RequestedName::Exactly(name)) => name.clone(),
            (None, RequestedName::Like(name)) => self.free_name(name),
        };
        self.check_new_name(&name)?;
        self.check_master_limit(terms.role)?;
        Ok(Member::new(name, terms.role, terms.grants.clone()))
    }

    pub(crate) fn apply(&mut self, time: (Timestamp, Uptime), command: InvitationCommand) -> Result<(), Refusal> {
        match command {
            InvitationCommand::Invite { by, secret, terms } => self.invite(time, by, secret, terms),
            InvitationCommand::Redeem { secret, applicant } => {
                let member = self.applicant_as(time, secret, &applicant)?;
                let name = member.name.clone();
                if self.get(&name).is_none() {
                    self.enroll(member)?;
                }
                let invitation = Arc::make_mut(&mut self.issuance).invitations.get_mut(&secret);
                invitation.expect("it has just let the applicant in").joined.insert(applicant.key, name);
                Ok(())
            }
        }
    }

    fn invite(
        &mut self,
        (now, uptime): (Timestamp, Uptime),
        by: String,
        secret: SecretDigest,
        terms: InvitationTerms,
    ) -> Result<(), Refusal> {
        let most_uses = if terms.name.is_some() { 1 } else { InvitationTerms::MAX_USES };
        if !(1..=most_uses).contains(&terms.uses) {
            return Err(JoinRefusal::BadCount.into());
        }
        if terms.lifetime > InvitationTerms::MAX_LIFETIME {
            return Err(JoinRefusal::BadLifetime.into());
        }
        terms.grants.check(terms.role)?;
        terms.name.iter().try_for_each(|name| self.check_new_name(name))?;
        self.check_master_limit(terms.role)?;
        let invitations = &mut Arc::make_mut(&mut self.issuance).invitations;
        invitations.retain(|_, invitation| uptime < invitation.expires.1);
        let expires = (now + terms.lifetime, uptime + terms.lifetime);
        let invitation = Invitation { by, expires, terms, joined: BTreeMap::new() };
        invitations.entry(secret).or_insert(invitation);
        Ok(())
    }

    fn check_master_limit(&self, role: Role) -> Result<(), JoinRefusal> {
        let is_full = role == Role::Master && self.masters().count() >= MAX_MASTERS;
        if is_full { Err(JoinRefusal::EnoughMasters(MAX_MASTERS)) } else { Ok(()) }
    }
}
