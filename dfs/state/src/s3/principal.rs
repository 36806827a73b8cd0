//! The member on whose behalf an S3 request is made, and what that member may do.

use chunkmill_state::identity::Role;

use crate::{DfsPath, Member, MemberTable, ObjectRefusal, Refusal, abbreviate};

/// The user or administrator on whose behalf a request is made.
pub(super) struct Principal(pub Member);

impl Principal {
    /// Only users and administrators that are not revoked may make S3 requests.
    pub fn named(members: &MemberTable, name: &str) -> Result<Self, Refusal> {
        match members.get(name) {
            None => Err(Refusal::NoSuchMember(abbreviate(name))),
            Some(member) if member.revoked => Err(Refusal::Revoked(member.name.clone())),
            Some(member) if matches!(member.role, Role::User | Role::Admin) => Ok(Self(member.clone())),
            Some(member) => Err(ObjectRefusal::NotAPerson(member.name.clone()).into()),
        }
    }

    pub fn is_admin(&self) -> bool {
        self.0.role == Role::Admin
    }

    pub fn speaks_for(&self, owner: &str) -> bool {
        self.is_admin() || self.0.name == owner
    }

    pub fn may_read(&self, path: &DfsPath) -> bool {
        self.is_admin() || self.0.grants.may_read(path)
    }

    pub fn may_write(&self, path: &DfsPath) -> bool {
        self.is_admin() || self.0.grants.may_write(path)
    }

    /// A folder above a grant is visible, but shows only the entries that lead to the grant.
    pub fn may_see(&self, folder: &DfsPath) -> bool {
        self.may_read(folder) || self.0.grants.prefixes().any(|granted| granted.starts_with(folder))
    }

    pub fn check_read(&self, path: &DfsPath) -> Result<(), Refusal> {
        if self.may_read(path) { Ok(()) } else { Err(self.denied_reading(path)) }
    }

    pub fn check_see(&self, folder: &DfsPath) -> Result<(), Refusal> {
        if self.may_see(folder) { Ok(()) } else { Err(self.denied_reading(folder)) }
    }

    pub fn check_write(&self, path: &DfsPath) -> Result<(), Refusal> {
        if self.may_write(path) {
            Ok(())
        } else {
            Err(Refusal::MayNotWrite { member: self.0.name.clone(), place: path.into() })
        }
    }

    pub fn denied_reading(&self, path: &DfsPath) -> Refusal {
        Refusal::MayNotRead { member: self.0.name.clone(), place: path.into() }
    }
}
