//! How a request fails, and the stream codes by which a server refuses one.

use std::net::SocketAddr;

use quinn::{ConnectionError, VarInt};

use super::{MAX_FRAME_BYTES, RETRY_FOR, Release};
use crate::codec::{CodecError, Format};

/// Why a request got no answer. Unless it was refused, the peer may still have carried it out.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RpcError {
    #[error("cannot open a socket on {address}: {reason}")]
    Bind { address: SocketAddr, reason: String },
    #[error("cannot set up the connection: {0}")]
    Setup(String),
    #[error("{peer} does not answer")]
    Unreachable { peer: SocketAddr },
    /// The peer ended the exchange itself, as it does on a connection from before its restart.
    #[error("lost the connection to {peer}: {reason}")]
    Lost { peer: SocketAddr, reason: String },
    #[error("no answer came in time")]
    TimedOut,
    #[error("{0}")]
    Refused(String),
    #[error("these credentials have been revoked; ask an administrator for a new invitation")]
    Revoked,
    #[error(
        "the certificate in these credentials has expired; get a token from an administrator and run \
         \"chunkmill join --force TOKEN\", or for a local cluster \"chunkmill local up\""
    )]
    Expired,
    #[error(
        "{peer} runs Chunkmill {release} and this program is {}; install one release on every machine and restart \
         the daemons (a local cluster with \"chunkmill local down\" and \"chunkmill local up\")",
        Release::OWN
    )]
    OtherRelease { peer: SocketAddr, release: Release },
    #[error("a message of {bytes} bytes is over the limit of {} MiB", MAX_FRAME_BYTES >> 20)]
    TooLarge { bytes: usize },
    #[error("cannot read a message from {peer}: {cause}")]
    Malformed { peer: SocketAddr, cause: CodecError },
    #[error(
        "the cluster is not running: no master answers at {masters}; start it (a local one with \"chunkmill local up\"), \
         see \"chunkmill doctor\", or if its masters have changed, write one in cluster.toml"
    )]
    NoCluster { masters: String },
    #[error(
        "no master at {masters} has led the cluster for {} s; start a majority of them and see their logs, \
         and look whether a change took effect before you repeat it",
        RETRY_FOR.as_secs()
    )]
    NoLeader { masters: String },
}

impl RpcError {
    /// Whether the same request might succeed a moment later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Lost { .. } | Self::TimedOut)
    }

    pub(super) fn lost(peer: SocketAddr, reason: impl ToString) -> Self {
        Self::Lost { peer, reason: reason.to_string() }
    }

    pub(super) fn of_connection(peer: SocketAddr, error: ConnectionError) -> Self {
        if matches!(&error, ConnectionError::ApplicationClosed(close) if close.error_code == REVOKED) {
            return Self::Revoked;
        }
        // QUIC carries TLS alerts as the codes from 0x100 to 0x1ff.
        let is_alert = |code: quinn::TransportErrorCode| u64::from(code) >> 8 == 1;
        let untrusted = match &error {
            ConnectionError::TransportError(error) => is_alert(error.code),
            ConnectionError::ConnectionClosed(close) => is_alert(close.error_code),
            _ => false,
        };
        if untrusted {
            return Self::Refused(format!(
                "{peer} and these credentials are not of the same cluster, or its certificate has expired ({error}); \
                 check the cluster's folder, and see \"chunkmill doctor\""
            ));
        }
        if error == ConnectionError::TimedOut { Self::Unreachable { peer } } else { Self::lost(peer, error) }
    }
}

/// The code with which a server closes the connection of a revoked member.
pub(super) const REVOKED: VarInt = VarInt::from_u32(1);
/// The code with which a server closes a connection of a member that is over its quota of connections.
pub(super) const TOO_MANY_CONNECTIONS: VarInt = VarInt::from_u32(2);

/// Why a server refused a request.
#[derive(Debug, Clone, Copy)]
pub(super) enum ResetCode {
    /// The server does not offer the service, or not yet because the daemon is still starting.
    NoSuchService,
    Forbidden,
    Malformed,
    /// The caller has reached its quota of open requests.
    Busy,
    Revoked,
    Expired,
    /// The caller runs another release. This holds the server's.
    OtherRelease(Release),
}

/// The code with which the first release refuses all later ones.
const FIRST_RELEASE_CODE: u64 = 0x1_0001;
const RELEASE_CODES: u64 = 1 << Release::BITS;

impl ResetCode {
    pub(super) fn code(self) -> VarInt {
        let code = match self {
            Self::NoSuchService => 1,
            Self::Forbidden => 2,
            Self::Malformed => 3,
            Self::Busy => 4,
            Self::Revoked => 5,
            Self::Expired => 6,
            Self::OtherRelease(own) => RELEASE_CODES | own.bits(),
        };
        VarInt::from_u64(code).expect("a release leaves the top bits free")
    }

    /// Turns the code that a caller has received into an error.
    pub(super) fn explain(code: VarInt, peer: SocketAddr, format: Format) -> RpcError {
        let name = format.name;
        RpcError::Refused(match code.into_inner() {
            1 => return RpcError::lost(peer, format_args!("it does not serve the {name} yet")),
            2 => format!("{peer} does not allow this to your role ({name}); ask an administrator"),
            3 => format!("{peer} cannot read this request of the {name}; run the same release of Chunkmill on both"),
            4 => return RpcError::lost(peer, "this member has too many requests open there"),
            5 => return RpcError::Revoked,
            6 => return RpcError::Expired,
            FIRST_RELEASE_CODE => return RpcError::OtherRelease { peer, release: Release::FIRST },
            code if code >= RELEASE_CODES => return RpcError::OtherRelease { peer, release: Release::from_bits(code) },
            _ => return RpcError::lost(peer, "it gave up the request"),
        })
    }
}
