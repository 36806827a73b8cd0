//! Outgoing connections: one for each peer and lane, shared by all requests and dropped when unused.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, Shared};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use rustls::pki_types::CertificateDer;

use super::{CONNECT_TIMEOUT, Lane, RpcError};
use crate::identity::{Role, SERVER_NAME, identity_in};
use crate::task::lock;

/// An unused connection is dropped after one or two of these intervals, so that an idle cluster sends no keep-alives.
const SWEEP_EVERY: Duration = Duration::from_secs(15);
/// QUIC doubles its retransmission delay after each unanswered packet, so a further handshake is started this often. It
/// finds a peer that has just come back before, say, a restarted master gives up waiting for its leader.
const REDIAL_EVERY: Duration = Duration::from_millis(400);

type PoolKey = (SocketAddr, Lane);
type Dial = Shared<BoxFuture<'static, Result<PeerConnection, RpcError>>>;
type Slots = Mutex<HashMap<PoolKey, PoolSlot>>;

/// A connection, and the role in the peer's certificate.
#[derive(Clone)]
pub(super) struct PeerConnection {
    pub connection: quinn::Connection,
    pub role: Role,
}

struct PoolSlot {
    dial: Dial,
    used: bool,
}

impl PoolSlot {
    /// `None` while the handshake is under way.
    fn is_open(&self) -> Option<bool> {
        let outcome = self.dial.clone().now_or_never()?;
        Some(outcome.is_ok_and(|link| link.connection.close_reason().is_none()))
    }
}

pub(super) struct Pool {
    quic: quinn::Endpoint,
    /// Connections run on the endpoint's runtime, whichever runtime asks for them.
    runtime: tokio::runtime::Handle,
    slots: Arc<Slots>,
}

impl Pool {
    pub fn new(quic: quinn::Endpoint) -> Self {
        let slots = Arc::default();
        tokio::spawn(sweep(Arc::downgrade(&slots)));
        Self { quic, runtime: tokio::runtime::Handle::current(), slots }
    }

    pub async fn link(&self, peer: SocketAddr, lane: Lane) -> Result<PeerConnection, RpcError> {
        let dial = {
            let mut slots = lock(&self.slots);
            let slot = slots.entry((peer, lane)).or_insert_with(|| self.dial(peer));
            if slot.is_open() == Some(false) {
                *slot = self.dial(peer);
            }
            slot.used = true;
            slot.dial.clone()
        };
        dial.await
    }

    pub fn is_connected(&self, peer: SocketAddr, lane: Lane) -> bool {
        lock(&self.slots).get(&(peer, lane)).and_then(PoolSlot::is_open) == Some(true)
    }

    /// The handshake goes on when the request that began it is dropped, since the next one will want it.
    fn dial(&self, peer: SocketAddr) -> PoolSlot {
        let task = self.runtime.spawn(connect(self.quic.clone(), peer));
        let dial =
            task.map(move |ended| ended.unwrap_or_else(|error| Err(RpcError::lost(peer, error)))).boxed().shared();
        PoolSlot { dial, used: true }
    }
}

async fn connect(quic: quinn::Endpoint, peer: SocketAddr) -> Result<PeerConnection, RpcError> {
    let mut handshakes = FuturesUnordered::new();
    let deadline = Instant::now() + CONNECT_TIMEOUT;
    let outcome = loop {
        if Instant::now() >= deadline {
            return Err(RpcError::Unreachable { peer });
        }
        handshakes.push(quic.connect(peer, SERVER_NAME).map_err(|error| RpcError::lost(peer, error))?);
        if let Ok(Some(outcome)) = tokio::time::timeout(REDIAL_EVERY, handshakes.next()).await {
            break outcome;
        }
    };
    let connection = outcome.map_err(|error| RpcError::of_connection(peer, error))?;
    let identity = peer_certificate(&connection)
        .and_then(|der| identity_in(&der))
        .ok_or_else(|| RpcError::Refused(format!("{peer} has no name and role")))?;
    Ok(PeerConnection { connection, role: identity.role })
}

pub(super) fn peer_certificate(connection: &quinn::Connection) -> Option<CertificateDer<'static>> {
    let chain = connection.peer_identity()?.downcast::<Vec<CertificateDer<'static>>>().ok()?;
    chain.into_iter().next()
}

/// Removes unused connections from the pool. Each closes once its last stream has ended.
async fn sweep(slots: Weak<Slots>) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let Some(slots) = slots.upgrade() else { return };
        lock(&slots).retain(|_, slot| std::mem::take(&mut slot.used));
    }
}
