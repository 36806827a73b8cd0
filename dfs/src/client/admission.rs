//! Inviting members and taking masters out. All of this is for administrators.

use chunkmill_common::identity::{Secret, Token};

use super::Client;
use crate::{
    Error,
    protocol::{Membership, MembershipRequest, Terms},
};

impl Client {
    /// The token's secret does not leave this process.
    #[doc(hidden)]
    pub async fn invite(&self, terms: Terms) -> Result<Token, Error> {
        let (secret, role) = (Secret::generate(), terms.role);
        let masters = self.masters.call::<Membership>(&MembershipRequest::Invite(secret.digest(), terms)).await??;
        let masters = masters.into_iter().map(|master| master.address).collect();
        Ok(Token { cluster: self.masters.endpoint().credentials().authority_id(), secret, role, masters })
    }

    /// Takes a master's vote away, and returns how many masters are left.
    #[doc(hidden)]
    pub async fn dismiss_master(&self, name: &str) -> Result<usize, Error> {
        Ok(self.masters.call::<Membership>(&MembershipRequest::Dismiss(name.to_owned())).await??.len())
    }
}
