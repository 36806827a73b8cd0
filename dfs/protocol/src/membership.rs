//! The messages that invite members, admit them, and remove masters.

use chunkmill_common::codec::Format;
use chunkmill_common::identity::{ClusterId, InvitationSecret, MasterAddress, Role, SecretDigest};
use chunkmill_common::rpc::Protocol;
use chunkmill_dfs_state::{Applicant, InvitationTerms, Refusal};
use serde::{Deserialize, Serialize};

/// What an administrator asks of the leader. It answers with the masters that there are afterwards.
pub struct MembershipProtocol;

impl Protocol for MembershipProtocol {
    const FORMAT: Format = Format::protocol("membership protocol", *b"CMms");
    const CALLERS: &'static [Role] = &[Role::Admin, Role::Master];
    type Request = MembershipRequest;
    type Response = Result<Vec<MasterAddress>, Refusal>;
}

#[derive(Debug, Serialize, Deserialize)]
pub enum MembershipRequest {
    Invite(SecretDigest, InvitationTerms),
    /// Removes a master from the voters. It must then be revoked, or it may rejoin.
    Dismiss(String),
}

/// The one request of a caller with no certificate.
pub struct JoinProtocol;

impl Protocol for JoinProtocol {
    const FORMAT: Format = Format::protocol("joining protocol", *b"CMjn");
    const CALLERS: &'static [Role] = &[];
    type Request = JoinRequest;
    type Response = Result<JoinResponse, Refusal>;
}

#[derive(Serialize, Deserialize)]
pub enum JoinRequest {
    /// `data_of` is the cluster whose replicas the applicant has, if any.
    Invited { secret: InvitationSecret, applicant: Applicant, data_of: Option<ClusterId> },
    /// A member's certificate in DER, which a former authority of the cluster may have signed.
    Returning(Vec<u8>),
}

/// What a member receives when it joins. The certificates are in PEM.
#[derive(Debug, Serialize, Deserialize)]
pub struct JoinResponse {
    pub authority: String,
    pub certificate: String,
    pub masters: Vec<MasterAddress>,
}
