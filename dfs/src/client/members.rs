//! The table of members. All of this is for administrators.

use super::{Client, ask};
use crate::{
    Error, Grants, Member,
    protocol::{Change, Read, Request},
};

impl Client {
    /// By name, the revoked ones too.
    #[doc(hidden)]
    pub async fn members(&self) -> Result<Vec<Member>, Error> {
        ask!(self, Request::Read(Read::Members), Members)
    }

    /// Lists a member whose certificate the caller makes itself.
    #[doc(hidden)]
    pub async fn enroll(&self, member: Member) -> Result<(), Error> {
        self.change(Change::Enroll(member)).await.map(drop)
    }

    /// Replaces all of a user's grants.
    #[doc(hidden)]
    pub async fn set_grants(&self, name: &str, grants: Grants) -> Result<(), Error> {
        self.change(Change::SetGrants { name: name.to_owned(), grants }).await.map(drop)
    }

    #[doc(hidden)]
    pub async fn revoke(&self, name: &str) -> Result<(), Error> {
        self.change(Change::Revoke(name.to_owned())).await.map(drop)
    }
}
