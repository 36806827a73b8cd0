//! Inviting members, letting them in, and taking masters out.

use chunkmill_common::{
    codec::Format,
    identity::{MasterAddress, Role, Secret, SecretDigest},
    rpc::Protocol,
};
use serde::{Deserialize, Serialize};

use super::{Applicant, Terms};
use crate::Refusal;

/// What an administrator asks of the leader. It answers with the masters that there are afterwards.
pub struct Membership;

impl Protocol for Membership {
    const FORMAT: Format = Format::protocol("membership protocol", *b"CMms");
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

/// The one request of a caller with no certificate.
pub struct Joining;

impl Protocol for Joining {
    const FORMAT: Format = Format::protocol("joining protocol", *b"CMjn");
    const CALLERS: &'static [Role] = &[];
    type Request = (Secret, Applicant);
    type Response = Result<Welcome, Refusal>;
}

/// Certificates are PEM.
#[derive(Debug, Serialize, Deserialize)]
pub struct Welcome {
    pub authority: String,
    pub certificate: String,
    pub masters: Vec<MasterAddress>,
}
