//! The table of members. All of this is for administrators.

use chunkmill_dfs_protocol::{MetadataRequest, NamespaceQuery};
use chunkmill_dfs_state::{Change, Grants, Member};

use crate::{Client, Error, ask};

/// Members and their grants.
#[easy_ext::ext(MembersExt)]
pub impl Client {
    /// By name, the revoked ones too.
    async fn members(&self) -> Result<Vec<Member>, Error> {
        ask!(self, MetadataRequest::Read(NamespaceQuery::Members), Members)
    }

    /// Lists a member whose certificate the caller makes itself.
    async fn enroll(&self, member: Member) -> Result<(), Error> {
        self.change(Change::Enroll(member)).await.map(drop)
    }

    /// Replaces all of a user's grants.
    async fn set_grants(&self, name: &str, grants: Grants) -> Result<(), Error> {
        self.change(Change::SetGrants { name: name.to_owned(), grants }).await.map(drop)
    }

    async fn revoke(&self, name: &str) -> Result<(), Error> {
        self.change(Change::Revoke(name.to_owned())).await.map(drop)
    }
}
