//! The table of members: who has joined, with which grants, and who has been revoked.

use alloc::borrow::ToOwned;
use alloc::sync::Arc;

use chunkmill_state::identity::{Identity, Role};

use super::Namespace;
use crate::path::opening;
use crate::{Grants, Member, Refusal};

impl Namespace {
    pub fn member(&self, name: &str) -> Option<&Member> {
        self.members.get(name).map(Arc::as_ref)
    }

    /// By name, the revoked ones too.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.values().map(Arc::as_ref)
    }

    /// The member whose rights a request has. A user that is not listed has no grants.
    pub fn identify(&self, caller: &Identity, acting_for: Option<&str>) -> Result<Arc<Member>, Refusal> {
        let unlisted = || Arc::new(Member::new(&caller.name, caller.role, Grants::default()));
        let current =
            |member: Arc<Member>| if member.revoked { Err(Refusal::Revoked(member.name.clone())) } else { Ok(member) };
        let member = current(self.members.get(&caller.name).cloned().unwrap_or_else(unlisted))?;
        match acting_for {
            _ if member.role != caller.role => Err(Refusal::OtherMember(caller.name.clone())),
            None => Ok(member),
            Some(name) if name == caller.name => Ok(member),
            Some(_) if !member.is_admin() => Err(Refusal::NotAllowed),
            Some(name) => current(self.members.get(name).cloned().ok_or_else(|| Refusal::NoSuchMember(opening(name)))?),
        }
    }

    /// Whether [`Self::enroll`] would take this name.
    pub fn check_new_name(&self, name: &str) -> Result<(), Refusal> {
        Member::check_name(name)?;
        if self.members.contains_key(name) { Err(Refusal::NameTaken(name.to_owned())) } else { Ok(()) }
    }

    pub fn enroll(&mut self, member: Member) -> Result<(), Refusal> {
        self.check_new_name(&member.name)?;
        member.grants.check(member.role)?;
        self.put_member(member);
        Ok(())
    }

    /// Lists a member that got its certificate with no invitation, as the first ones of a cluster do.
    pub(super) fn acquaint(&mut self, name: &str, role: Role) {
        if !self.members.contains_key(name) {
            self.put_member(Member::new(name, role, Grants::default()));
        }
    }

    pub fn revoke(&mut self, name: &str) -> Result<(), Refusal> {
        let member = self.listed(name)?;
        let is_other_admin = |other: &Member| other.role == Role::Admin && !other.revoked && other.name != name;
        if member.role == Role::Admin && !self.members().any(is_other_admin) {
            return Err(Refusal::LastAdmin(name.to_owned()));
        }
        self.put_member(Member { revoked: true, ..member });
        self.forget_node(name);
        self.access_keys.remove_all_of(name);
        Ok(())
    }

    pub(super) fn set_grants(&mut self, name: &str, grants: Grants) -> Result<(), Refusal> {
        let member = self.listed(name)?;
        if member.revoked {
            return Err(Refusal::Revoked(member.name));
        }
        grants.check(member.role)?;
        self.put_member(Member { grants, ..member });
        Ok(())
    }

    fn listed(&self, name: &str) -> Result<Member, Refusal> {
        self.member(name).cloned().ok_or_else(|| Refusal::NoSuchMember(opening(name)))
    }

    fn put_member(&mut self, member: Member) {
        self.members.change(|members| members.insert(member.name.clone(), Arc::new(member)));
    }
}
