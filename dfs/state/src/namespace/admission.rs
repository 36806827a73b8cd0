//! The authority that the masters share, and the invitations by which members come to be signed by it.

use alloc::borrow::ToOwned;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use chunkmill_state::identity::{Identity, PublicKey, Role, SecretDigest, StoredAuthority};
use serde::{Deserialize, Serialize};

use super::Namespace;
use crate::{Applicant, Grants, Member, NameWish, NotAdmitted, Refusal, Settings, Terms, Timestamp, Uptime};

/// Five, and one that is to replace one of them.
const MOST_MASTERS: usize = 6;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Admission {
    pub authority: Option<StoredAuthority>,
    pub invitations: BTreeMap<SecretDigest, Invitation>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Invitation {
    pub by: String,
    pub terms: Terms,
    /// It ends at the earlier of the two, so neither a wrong date nor a time without masters lengthens its life.
    pub expires: (Timestamp, Uptime),
    /// A join that is repeated with the same key gets the same name, and takes no second use.
    pub joined: BTreeMap<PublicKey, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AdmissionCommand {
    Invite { by: String, secret: SecretDigest, terms: Terms },
    Redeem { secret: SecretDigest, applicant: Applicant },
}

impl Namespace {
    /// The state with which a cluster is formed.
    pub fn founded(authority: StoredAuthority, founders: impl IntoIterator<Item = Identity>) -> Self {
        let admission = Arc::new(Admission { authority: Some(authority), ..Admission::default() });
        let mut namespace = Self { admission, ..Self::default() };
        founders.into_iter().for_each(|founder| namespace.acquaint(&founder.name, founder.role));
        namespace
    }

    /// Gives a cluster that is being formed its first settings.
    pub fn preset(&mut self, settings: Settings) {
        self.settings = settings;
    }

    /// Readies a backup for a cluster in which `master` is the only one. Tokens that were used since cannot be told.
    pub fn refound(&mut self, master: &str) -> Result<(), Refusal> {
        Arc::make_mut(&mut self.admission).invitations.clear();
        let former = Vec::from_iter(self.masters().filter(|name| *name != master).map(str::to_owned));
        self.acquaint(master, Role::Master);
        former.iter().try_for_each(|name| self.revoke(name))
    }

    pub fn authority(&self) -> Option<&StoredAuthority> {
        self.admission.authority.as_ref()
    }

    /// The masters that have joined and are not revoked. Some may have no vote yet.
    pub fn masters(&self) -> impl Iterator<Item = &str> {
        self.members().filter(|member| member.role == Role::Master && !member.revoked).map(|member| &*member.name)
    }

    pub fn revoked(&self) -> BTreeSet<String> {
        self.members().filter(|member| member.revoked).map(|member| member.name.clone()).collect()
    }

    /// Stays the same allocation for as long as no member changes.
    pub fn roster(&self) -> &Arc<BTreeMap<String, Arc<Member>>> {
        &self.members
    }

    /// `name`, or else the first of `name-2`, `name-3`, ... that no member has had.
    pub fn free_name(&self, name: &str) -> String {
        let mut names = core::iter::once(name.to_owned()).chain((2..).map(|number| format!("{name}-{number}")));
        names.find(|name| self.member(name).is_none()).expect("there are more numbers than members")
    }

    /// Lists a new member under a free name like this one.
    pub fn enroll_like(&mut self, name: &str, role: Role) -> Result<String, Refusal> {
        let name = self.free_name(name);
        self.enroll(Member::new(&name, role, Grants::default())).map(|()| name)
    }

    /// Who the applicant is or would be, if the invitation lets it in at this time.
    pub fn applicant_as(
        &self,
        (now, uptime): (Timestamp, Uptime),
        secret: SecretDigest,
        applicant: &Applicant,
    ) -> Result<Member, Refusal> {
        let is_revoked = |name: &str| self.member(name).is_some_and(|member| member.revoked);
        let invitation = self.admission.invitations.get(&secret);
        let is_open = |it: &&Invitation| now < it.expires.0 && uptime < it.expires.1 && !is_revoked(&it.by);
        let invitation = invitation.filter(is_open).ok_or(NotAdmitted::Expired)?;
        if let Some(name) = invitation.joined.get(&applicant.key) {
            return self.member(name).filter(|member| !member.revoked).cloned().ok_or(Refusal::Revoked(name.clone()));
        }
        let terms = &invitation.terms;
        if invitation.joined.len() >= terms.uses as usize {
            return Err(NotAdmitted::Used.into());
        }
        let name = match (&terms.name, &applicant.name) {
            (Some(given), NameWish::Exactly(wished)) if given != wished => {
                return Err(NotAdmitted::OtherName(given.clone()).into());
            }
            (Some(name), _) | (None, NameWish::Exactly(name)) => name.clone(),
            (None, NameWish::Like(name)) => self.free_name(name),
        };
        self.check_new_name(&name)?;
        self.check_room_for(terms.role)?;
        Ok(Member::new(name, terms.role, terms.grants.clone()))
    }

    pub(super) fn admit(&mut self, command: AdmissionCommand) -> Result<(), Refusal> {
        match command {
            AdmissionCommand::Invite { by, secret, terms } => self.invite(by, secret, terms),
            AdmissionCommand::Redeem { secret, applicant } => {
                let member = self.applicant_as((self.now, self.uptime), secret, &applicant)?;
                let name = member.name.clone();
                if self.member(&name).is_none() {
                    self.enroll(member)?;
                }
                let invitation = Arc::make_mut(&mut self.admission).invitations.get_mut(&secret);
                invitation.expect("it has just let the applicant in").joined.insert(applicant.key, name);
                Ok(())
            }
        }
    }

    fn invite(&mut self, by: String, secret: SecretDigest, terms: Terms) -> Result<(), Refusal> {
        let most_uses = if terms.name.is_some() { 1 } else { Terms::MAX_USES };
        if !(1..=most_uses).contains(&terms.uses) {
            return Err(NotAdmitted::BadCount.into());
        }
        if terms.lifetime > Terms::MAX_LIFETIME {
            return Err(NotAdmitted::BadLifetime.into());
        }
        terms.grants.check(terms.role)?;
        terms.name.iter().try_for_each(|name| self.check_new_name(name))?;
        self.check_room_for(terms.role)?;
        let invitations = &mut Arc::make_mut(&mut self.admission).invitations;
        invitations.retain(|_, invitation| self.uptime < invitation.expires.1);
        let expires = (self.now + terms.lifetime, self.uptime + terms.lifetime);
        let invitation = Invitation { by, expires, terms, joined: BTreeMap::new() };
        invitations.entry(secret).or_insert(invitation);
        Ok(())
    }

    fn check_room_for(&self, role: Role) -> Result<(), NotAdmitted> {
        let is_full = role == Role::Master && self.masters().count() >= MOST_MASTERS;
        if is_full { Err(NotAdmitted::EnoughMasters(MOST_MASTERS)) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn founded() -> Namespace {
        let founders = [("boss", Role::Admin), ("deputy", Role::Admin), ("first", Role::Master)];
        Namespace::founded(
            StoredAuthority { cluster: [0; 16], certificate_pem: String::new(), key_pem: String::new() },
            founders.map(|(name, role)| Identity { name: name.into(), role }),
        )
    }

    fn invite(namespace: &mut Namespace, role: Role, name: Option<&str>, uses: u32) -> Result<SecretDigest, Refusal> {
        let secret = SecretDigest(std::array::from_fn(|_| fastrand::u8(..)));
        let terms = Terms { role, name: name.map(Into::into), grants: Grants::default(), uses, lifetime: HOUR };
        namespace.admit(AdmissionCommand::Invite { by: "deputy".into(), secret, terms }).map(|()| secret)
    }

    fn join(namespace: &mut Namespace, secret: SecretDigest, key: u8, name: NameWish) -> Result<String, Refusal> {
        let applicant = Applicant { key: PublicKey([key; 32]), name };
        namespace.admit(AdmissionCommand::Redeem { secret, applicant: applicant.clone() })?;
        Ok(namespace.applicant_as((namespace.now, namespace.uptime), secret, &applicant)?.name)
    }

    fn like(name: &str) -> NameWish {
        NameWish::Like(name.into())
    }

    #[test]
    fn a_token_lets_in_so_many_keys_and_a_repeated_join_is_no_second_use() {
        let namespace = &mut founded();
        let secret = invite(namespace, Role::Node, None, 2).unwrap();
        assert_eq!(join(namespace, secret, 1, like("host")).unwrap(), "host");
        assert_eq!(join(namespace, secret, 1, like("host")).unwrap(), "host");
        assert_eq!(
            join(namespace, secret, 2, NameWish::Exactly("boss".into())),
            Err(Refusal::NameTaken("boss".into()))
        );
        assert_eq!(join(namespace, secret, 2, like("host")).unwrap(), "host-2");
        assert_eq!(join(namespace, secret, 3, like("host")), Err(NotAdmitted::Used.into()));
        namespace.revoke("host").unwrap();
        assert_eq!(join(namespace, secret, 1, like("host")), Err(Refusal::Revoked("host".into())));
    }

    #[test]
    fn a_token_ends_with_its_time_with_its_maker_and_with_a_restore() {
        let ends: [fn(&mut Namespace); 4] = [
            |namespace| namespace.now = namespace.now + HOUR,
            |namespace| namespace.uptime = namespace.uptime + HOUR,
            |namespace| namespace.revoke("deputy").unwrap(),
            |namespace| namespace.refound("second").unwrap(),
        ];
        for end in ends {
            let namespace = &mut founded();
            let secret = invite(namespace, Role::User, None, 1).unwrap();
            end(namespace);
            assert_eq!(join(namespace, secret, 1, like("ada")), Err(NotAdmitted::Expired.into()));
        }
    }

    #[test]
    fn a_name_that_the_administrator_has_chosen_holds() {
        let namespace = &mut founded();
        assert_eq!(invite(namespace, Role::User, Some("ada"), 2), Err(NotAdmitted::BadCount.into()));
        let secret = invite(namespace, Role::User, Some("ada"), 1).unwrap();
        let other = NameWish::Exactly("eve".into());
        assert_eq!(join(namespace, secret, 1, other), Err(NotAdmitted::OtherName("ada".into()).into()));
        assert_eq!(join(namespace, secret, 1, like("root")).unwrap(), "ada");
    }
}
