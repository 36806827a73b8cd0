//! Typed requests over QUIC, with mutual TLS under the cluster's certificate authority.
//!
//! Each request has its own stream. It opens with the protocol's magic and version, the caller's release and its clock,
//! and continues in frames: a 32-bit little-endian length and an encoded value. A server refuses a request by resetting
//! its stream with a code.

mod cipher;
mod congestion;
mod endpoint;
mod enrolment;
mod enrolment_listener;
mod error;
mod fragments;
mod leader;
mod masters;
mod padding;
mod pinning;
mod pool;
mod port_probe;
mod quotas;
mod refresh;
mod release;
mod request_header;
mod request_id;
mod routes;
mod server;
mod socket;
mod stream;
#[cfg(test)]
mod tests;
mod transport;
mod verifiers;

use std::sync::Arc;
use std::time::Duration;

pub use chunkmill_state::{LONGEST_REQUEST, Message, RETRY_FOR};
pub use endpoint::Endpoint;
pub use enrolment::enrol;
pub use error::RpcError;
pub use leader::AwaitLeading;
pub use leader::{NotLeader, PendingStream};
pub use masters::Masters;
pub use refresh::{Refresh, RefreshRequest, RefreshResponse};
pub use release::Release;
pub use request_id::RequestId;
pub use stream::{RpcReceiver, RpcSender, RpcStream};
pub use transport::{CONNECT_TIMEOUT, SILENCE_TIMEOUT, SOCKET_BUFFER_BYTES, socket_buffer_limit};

use crate::codec::Format;
use crate::identity::{Identity, Role};

/// The largest encoded value that may be sent.
pub const MAX_FRAME_BYTES: usize = 16 << 20;

/// Who sent a request, as proved by its certificate.
pub type Caller = Arc<Identity>;

/// One service that an [`Endpoint`] may offer.
pub trait Protocol: 'static {
    /// Its magic tells this service from the others on the endpoint.
    const FORMAT: Format;
    /// Any other caller is refused before its request is read.
    const CALLERS: &'static [Role];
    const LANE: Lane = Lane::Control;
    type Request: Message;
    type Response: Message;
}

/// A class of traffic. Each has its own connection to a peer, so that a heartbeat never queues behind a chunk.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Lane {
    Control,
    Bulk,
}

/// Gives an exchange a deadline.
pub async fn within<T>(limit: Duration, exchange: impl Future<Output = Result<T, RpcError>>) -> Result<T, RpcError> {
    tokio::time::timeout(limit, exchange).await.unwrap_or(Err(RpcError::TimedOut))
}
