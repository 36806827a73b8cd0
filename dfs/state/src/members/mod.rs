//! The part of the state that says who belongs to the cluster: members, their grants, and invitations.

mod invitations;
mod validation;

use alloc::borrow::ToOwned;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;

use chunkmill_state::identity::{Identity, Role, StoredAuthority};
use chunkmill_state::{Digest, DigestHasher, Digested};
use serde::{Deserialize, Serialize};

pub use self::invitations::InvitationCommand;
pub(crate) use self::invitations::{Invitation, IssuerSecrets};
use crate::{Grants, Member, Refusal, abbreviate};

/// Every member that has ever joined, and the secrets by which members prove who they are and what they may do.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct MemberTable {
    by_name: Digested<BTreeMap<String, Arc<Member>>>,
    issuance: Arc<IssuerSecrets>,
    ticket_secret: Option<[u8; 32]>,
}

impl Digest for MemberTable {
    fn feed(&self, hasher: &mut DigestHasher) {
        self.by_name.feed(hasher);
    }
}

impl MemberTable {
    pub(crate) fn bootstrap(authority: StoredAuthority, founders: impl IntoIterator<Item = Identity>) -> Self {
        let mut members = Self::default();
        members.put_secrets(Some(authority), None);
        founders.into_iter().for_each(|founder| members.register(&founder.name, founder.role));
        members
    }

    pub(crate) fn from_parts(
        by_name: Digested<BTreeMap<String, Arc<Member>>>,
        issuance: IssuerSecrets,
        ticket_secret: Option<[u8; 32]>,
    ) -> Self {
        Self { by_name, issuance: Arc::new(issuance), ticket_secret }
    }

    pub fn get(&self, name: &str) -> Option<&Member> {
        self.by_name.get(name).map(Arc::as_ref)
    }

    /// All members in order of name, including the revoked ones.
    pub fn iter(&self) -> impl Iterator<Item = &Member> {
        self.by_name.values().map(Arc::as_ref)
    }

    /// The table of members. The `Arc` is replaced only when a member changes.
    pub fn table(&self) -> &Arc<BTreeMap<String, Arc<Member>>> {
        &self.by_name
    }

    /// The masters that have joined and are not revoked. Some may have no vote yet.
    pub fn masters(&self) -> impl Iterator<Item = &str> {
        self.iter().filter(|member| member.role == Role::Master && !member.revoked).map(|member| &*member.name)
    }

    pub fn revoked(&self) -> BTreeSet<String> {
        self.iter().filter(|member| member.revoked).map(|member| member.name.clone()).collect()
    }

    pub fn is_revoked(&self, name: &str) -> bool {
        self.get(name).is_some_and(|member| member.revoked)
    }

    /// `name`, or else the first of `name-2`, `name-3`, ... that no member has had.
    pub fn free_name(&self, name: &str) -> String {
        let mut names = core::iter::once(name.to_owned()).chain((2..).map(|number| format!("{name}-{number}")));
        names.find(|name| self.get(name).is_none()).expect("there are more numbers than members")
    }

    /// Adds a member under the [`Self::free_name`] for `name`, and returns that.
    pub fn enroll_like(&mut self, name: &str, role: Role) -> Result<String, Refusal> {
        let name = self.free_name(name);
        self.enroll(Member::new(&name, role, Grants::default())).map(|()| name)
    }

    /// The secret with which tickets are signed. The first leader draws it.
    pub fn ticket_secret(&self) -> Option<[u8; 32]> {
        self.ticket_secret
    }

    pub(crate) fn set_ticket_secret_once(&mut self, secret: [u8; 32]) {
        self.ticket_secret.get_or_insert(secret);
    }

    /// Removes and returns the authority and the ticket secret. The invitations are dropped.
    pub(crate) fn take_secrets(&mut self) -> (Option<StoredAuthority>, Option<[u8; 32]>) {
        (core::mem::take(&mut self.issuance).authority.clone(), self.ticket_secret.take())
    }

    /// Replaces the authority and the ticket secret. The invitations are dropped.
    pub(crate) fn put_secrets(&mut self, authority: Option<StoredAuthority>, ticket_secret: Option<[u8; 32]>) {
        self.issuance = Arc::new(IssuerSecrets { authority, ..IssuerSecrets::default() });
        self.ticket_secret = ticket_secret;
    }

    /// The member whose rights a request has. A user that is not listed has no grants.
    pub fn identify(&self, caller: &Identity, acting_for: Option<&str>) -> Result<Arc<Member>, Refusal> {
        let unlisted = || Arc::new(Member::new(&caller.name, caller.role, Grants::default()));
        let current =
            |member: Arc<Member>| if member.revoked { Err(Refusal::Revoked(member.name.clone())) } else { Ok(member) };
        let member = current(self.by_name.get(&caller.name).cloned().unwrap_or_else(unlisted))?;
        match acting_for {
            _ if member.role != caller.role => Err(Refusal::OtherMember(caller.name.clone())),
            None => Ok(member),
            Some(name) if name == caller.name => Ok(member),
            Some(_) if !member.is_admin() => Err(Refusal::NotAllowed),
            Some(name) => {
                current(self.by_name.get(name).cloned().ok_or_else(|| Refusal::NoSuchMember(abbreviate(name)))?)
            }
        }
    }

    /// Whether [`Self::enroll`] would take this name.
    pub fn check_new_name(&self, name: &str) -> Result<(), Refusal> {
        Member::check_name(name)?;
        if self.by_name.contains_key(name) { Err(Refusal::NameTaken(name.to_owned())) } else { Ok(()) }
    }

    pub fn enroll(&mut self, member: Member) -> Result<(), Refusal> {
        self.check_new_name(&member.name)?;
        member.grants.check(member.role)?;
        self.put_member(member);
        Ok(())
    }

    /// Adds a member that got its certificate with no invitation, as the first ones of a cluster do.
    pub(crate) fn register(&mut self, name: &str, role: Role) {
        if !self.by_name.contains_key(name) {
            self.put_member(Member::new(name, role, Grants::default()));
        }
    }

    pub(crate) fn revoke(&mut self, name: &str) -> Result<(), Refusal> {
        let member = self.listed(name)?;
        let is_other_admin = |other: &Member| other.role == Role::Admin && !other.revoked && other.name != name;
        if member.role == Role::Admin && !self.iter().any(is_other_admin) {
            return Err(Refusal::LastAdmin(name.to_owned()));
        }
        self.put_member(Member { revoked: true, ..member });
        Ok(())
    }

    pub(crate) fn set_grants(&mut self, name: &str, grants: Grants) -> Result<(), Refusal> {
        let member = self.listed(name)?;
        if member.revoked {
            return Err(Refusal::Revoked(member.name));
        }
        grants.check(member.role)?;
        self.put_member(Member { grants, ..member });
        Ok(())
    }

    fn listed(&self, name: &str) -> Result<Member, Refusal> {
        self.get(name).cloned().ok_or_else(|| Refusal::NoSuchMember(abbreviate(name)))
    }

    fn put_member(&mut self, member: Member) {
        self.by_name.change(|members| members.insert(member.name.clone(), Arc::new(member)));
    }
}
