//! Inviting members and taking masters out. All of this is for administrators.

use chunkmill_common::identity::{Secret, Token};
use chunkmill_dfs_protocol::{MembershipProtocol, MembershipRequest};
use chunkmill_dfs_state::Terms;

use crate::{Client, Error};

/// Inviting members, and removing masters.
#[easy_ext::ext(InvitationExt)]
pub impl Client {
    /// The token's secret does not leave this process.
    async fn invite(&self, terms: Terms) -> Result<Token, Error> {
        let (secret, role) = (Secret::generate(), terms.role);
        let masters =
            self.masters.call::<MembershipProtocol>(&MembershipRequest::Invite(secret.digest(), terms)).await??;
        let masters = masters.into_iter().map(|master| master.address).collect();
        Ok(Token { cluster: self.masters.endpoint().credentials().authority_id(), secret, role, masters })
    }

    /// Takes a master's vote away, and returns how many masters are left.
    async fn dismiss_master(&self, name: &str) -> Result<usize, Error> {
        Ok(self.masters.call::<MembershipProtocol>(&MembershipRequest::Dismiss(name.to_owned())).await??.len())
    }
}
