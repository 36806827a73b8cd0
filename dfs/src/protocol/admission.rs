//! Inviting members, letting them in, and taking masters out.

use std::time::Duration;

use chunkmill_common::{
    codec::Format,
    identity::{MasterAddress, PublicKey, Role, Secret, SecretDigest},
    rpc::Protocol,
};
use serde::{Deserialize, Serialize};

use crate::{Grants, Refusal};

/// What an administrator asks of the leader. It answers with the masters that there are afterwards.
pub struct Membership;

impl Protocol for Membership {
    const FORMAT: Format = Format::new("membership protocol", *b"CMms", 1);
    const CALLERS: &'static [Role] = &[Role::Admin, Role::Master];
    type Request = MembershipRequest;
    type Response = Result<Vec<MasterAddress>, Refusal>;
}

#[derive(Debug, Serialize, Deserialize)]
pub enum MembershipRequest {
    Invite(SecretDigest, Terms),
    /// Takes a master's vote away. It must then be revoked, or it may come back.
    Dismiss(String),
}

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

/// The one request of a caller with no certificate.
pub struct Joining;

impl Protocol for Joining {
    const FORMAT: Format = Format::new("joining protocol", *b"CMjn", 1);
    const CALLERS: &'static [Role] = &[];
    type Request = (Secret, Applicant);
    type Response = Result<Welcome, Refusal>;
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

/// Certificates are PEM.
#[derive(Debug, Serialize, Deserialize)]
pub struct Welcome {
    pub authority: String,
    pub certificate: String,
    pub masters: Vec<MasterAddress>,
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
