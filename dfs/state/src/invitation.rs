//! Whom an invitation lets in, and who asks to be.

use alloc::string::String;
use core::time::Duration;

use chunkmill_state::identity::{PublicKey, Role};
use serde::{Deserialize, Serialize};

use crate::Grants;

/// Whom an invitation lets in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub role: Role,
    /// If the administrator has chosen it.
    pub name: Option<String>,
    pub grants: Grants,
    pub uses: u32,
    pub lifetime: Duration,
}

impl Terms {
    pub const MAX_USES: u32 = 10_000;
    pub const MAX_LIFETIME: Duration = Duration::from_secs(30 * 86_400);
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Applicant {
    pub key: PublicKey,
    pub name: NameWish,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NameWish {
    Exactly(String),
    /// This, or the name in the invitation, or this with a number if it is taken.
    Like(String),
}

/// Why someone is not invited, let in or taken out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum NotAdmitted {
    #[error("the token has expired or has been withdrawn; ask an administrator for another")]
    Expired,
    #[error("the token has been used; ask an administrator for another")]
    Used,
    #[error("the token is for the name {0}; leave out --name")]
    OtherName(String),
    #[error("a token is for 1 to {} uses, or for one if it names its member", Terms::MAX_USES)]
    BadCount,
    #[error("a token lasts at most {} days", Terms::MAX_LIFETIME.as_secs() / 86_400)]
    BadLifetime,
    #[error("the cluster has {0} masters, which is the most; revoke one first")]
    EnoughMasters(usize),
    #[error("{0} is the only master; have another join first")]
    LastMaster(String),
    #[error("without {leaving}, too few masters would be up to lead; start or revoke {down} first")]
    NoMajority { leaving: String, down: String },
}
