//! The terms of an invitation, and the applicant who asks to join with it.

use alloc::string::String;
use core::time::Duration;

use chunkmill_state::identity::{PublicKey, Role};
use serde::{Deserialize, Serialize};

use crate::Grants;

/// Whom an invitation lets in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InvitationTerms {
    pub role: Role,
    /// The new member's name, if the administrator has chosen it.
    pub name: Option<String>,
    pub grants: Grants,
    pub uses: u32,
    pub lifetime: Duration,
}

impl InvitationTerms {
    pub const MAX_USES: u32 = 10_000;
    pub const MAX_LIFETIME: Duration = Duration::from_secs(30 * 86_400);
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Applicant {
    pub key: PublicKey,
    pub name: RequestedName,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RequestedName {
    Exactly(String),
    /// The invitation's name if it has one. Otherwise this name, with a number added if it is taken.
    Like(String),
}
