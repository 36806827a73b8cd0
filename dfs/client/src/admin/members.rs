//! Inviting, listing and revoking members, and setting their grants. All of this is for administrators.

use chunkmill_common::identity::{InvitationSecret, JoinToken};
use chunkmill_dfs_protocol::{MembershipProtocol, MembershipRequest, MetadataRequest, NamespaceQuery};
use chunkmill_dfs_state::{Change, Grants, InvitationTerms, Member};

use crate::{Client, Error, ask};

/// Members, their invitations and their grants.
#[easy_ext::ext(MembersExt)]
pub impl Client {
    /// All members by name, the revoked ones too.
    async fn members(&self) -> Result<Vec<Member>, Error> {
        ask!(self, MetadataRequest::Read(NamespaceQuery::Members), Members)
    }

    /// Adds a member to the table. The caller issues that member's certificate itself.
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

    /// Creates an invitation. Only the digest of the token's secret is sent to the master.
    async fn invite(&self, terms: InvitationTerms) -> Result<JoinToken, Error> {
        let (secret, role) = (InvitationSecret::generate(), terms.role);
        let masters =
            self.masters.call::<MembershipProtocol>(&MembershipRequest::Invite(secret.digest(), terms)).await??;
        let masters = masters.into_iter().map(|master| master.address).collect();
        Ok(JoinToken { cluster: self.masters.endpoint().credentials().authority_id(), secret, role, masters })
    }

    /// Removes a master from the voters, and returns how many masters are left.
    async fn dismiss_master(&self, name: &str) -> Result<usize, Error> {
        Ok(self.masters.call::<MembershipProtocol>(&MembershipRequest::Dismiss(name.to_owned())).await??.len())
    }
}
