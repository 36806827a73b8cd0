//! Incoming connections, and the choice of a service for each of their streams.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::watch;

use super::bounds::{Bounds, Taken};
use super::enrolment::Desk;
use super::error::{CROWDED, REVOKED, Refusal};
use super::pool::peer_identity;
use super::{Caller, Message, Protocol, RpcError, Stream, lock, within};
use crate::codec::Format;
use crate::identity::Role;

type Halves = (quinn::SendStream, quinn::RecvStream);
type Handler = dyn Fn(Caller, Stream) -> BoxFuture<'static, Result<(), RpcError>> + Send + Sync;

struct Service {
    format: Format,
    callers: &'static [Role],
    handle: Box<Handler>,
}

/// The services of one endpoint.
#[derive(Default)]
pub(super) struct Server {
    services: Mutex<HashMap<[u8; 4], Arc<Service>>>,
    stopped: watch::Sender<bool>,
    pub revoked: watch::Sender<BTreeSet<String>>,
    pub desk: Desk,
    pub bounds: Bounds,
}

impl Server {
    /// Offers `P`, whose streams open with a `First`.
    pub fn add<P: Protocol, First: Message, Done: Future<Output = Result<(), RpcError>> + Send + 'static>(
        &self,
        handler: impl Fn(Caller, First, Stream) -> Done + Send + Sync + 'static,
    ) {
        let (handler, bounds) = (Arc::new(handler), self.bounds.clone());
        let handle = Box::new(move |caller: Caller, mut stream: Stream| {
            let (handler, bounds) = (handler.clone(), bounds.clone());
            async move {
                let opening = async {
                    let length = stream.receiver.announced_length().await?.unwrap_or(0);
                    let Some(room) = bounds.request_bytes(&caller, length) else { return Ok(None) };
                    Ok(Some((stream.receiver.receive().await?, room)))
                };
                let (refusal, outcome) = match within(bounds.limits().request_timeout, opening).await {
                    Ok(Some((first, _room))) => return handler(caller, first, stream).await,
                    Ok(None) => (Refusal::Busy, Ok(())),
                    Err(error) if error.is_transient() => return Err(error),
                    Err(error) => (Refusal::Malformed, Err(error)),
                };
                refuse((stream.sender.quic, stream.receiver.quic), refusal);
                outcome
            }
            .boxed()
        });
        let service = Arc::new(Service { format: P::FORMAT, callers: P::CALLERS, handle });
        let earlier = lock(&self.services).insert(P::FORMAT.magic, service);
        assert!(earlier.is_none(), "the {} shares its magic with another service", P::FORMAT.name);
    }

    /// Drops the handlers and cancels the requests that they are working on.
    pub fn stop(&self) {
        self.stopped.send_replace(true);
        self.desk.close();
        let services = std::mem::take(&mut *lock(&self.services));
        drop(services);
    }

    pub async fn accept_connections(self: Arc<Self>, quic: quinn::Endpoint) {
        while let Some(incoming) = quic.accept().await {
            let Some(incoming) = self.desk.divert(incoming, &self.bounds) else { continue };
            if !incoming.remote_address_validated() && self.bounds.wants_proof_of_address() {
                let _ = incoming.retry();
            } else if let Some(places) = self.bounds.handshake(incoming.remote_address().ip()) {
                tokio::spawn(self.clone().accept_streams(incoming, places));
            } else {
                // The caller dials again.
                incoming.ignore();
            }
        }
    }

    async fn accept_streams(self: Arc<Self>, incoming: quinn::Incoming, places: [Taken; 2]) {
        let peer = incoming.remote_address();
        let handshake = async { incoming.await.map_err(|error| RpcError::lost(peer, error)) };
        let connection = match within(self.bounds.limits().handshake_timeout, handshake).await {
            Ok(connection) => connection,
            Err(error) => return tracing::debug!(%peer, %error, "a handshake failed"),
        };
        drop(places);
        let Some(caller) = peer_identity(&connection).map(Arc::new) else { return };
        let Some(_place) = self.bounds.connection(&caller) else {
            return connection.close(CROWDED, b"this member has too many connections");
        };
        if self.revoked.borrow().contains(&caller.name) {
            // QUIC sends a close only once, and not at all while a packet that tests the path's size fills the window.
            // A refusal is repeated until it arrives.
            let refuse_all = async {
                while let Ok(halves) = connection.accept_bi().await {
                    refuse(halves, Refusal::Revoked);
                }
            };
            let _ = tokio::time::timeout(self.bounds.limits().handshake_timeout, refuse_all).await;
        } else if caller.role != Role::User {
            connection.set_receive_window(quinn::VarInt::MAX);
        }
        let mut revoked = self.revoked.subscribe();
        let is_revoked = revoked.wait_for(|names| names.contains(&caller.name)).map(drop);
        tokio::select! {
            biased;
            () = is_revoked => connection.close(REVOKED, b"revoked"),
            () = self.take_requests(&connection, &caller) => {}
        }
    }

    async fn take_requests(self: &Arc<Self>, connection: &quinn::Connection, caller: &Caller) {
        let peer = connection.remote_address();
        while let Ok(halves) = connection.accept_bi().await {
            let mut stopped = self.stopped.subscribe();
            let request = self.clone().dispatch(caller.clone(), peer, halves);
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = stopped.wait_for(|&stopped| stopped) => {}
                    () = request => {}
                }
            });
        }
    }

    async fn dispatch(self: Arc<Self>, caller: Caller, peer: SocketAddr, mut halves: Halves) {
        let Some(_place) = self.bounds.request(&caller) else { return refuse(halves, Refusal::Busy) };
        let (mut header, limit) = ([0; Format::HEADER_BYTES], self.bounds.limits().request_timeout);
        let Ok(Ok(())) = tokio::time::timeout(limit, halves.1.read_exact(&mut header)).await else { return };
        match self.choose(&caller, &header) {
            Ok(service) => {
                if let Err(error) = (service.handle)(caller, Stream::new(halves, peer, service.format)).await {
                    tracing::debug!(%peer, %error, "a request of the {} ended early", service.format.name);
                }
            }
            Err(refusal) => refuse(halves, refusal),
        }
    }

    fn choose(&self, caller: &Caller, header: &[u8; Format::HEADER_BYTES]) -> Result<Arc<Service>, Refusal> {
        let service = lock(&self.services).get(&header[..4]).cloned().ok_or(Refusal::NoSuchService)?;
        service.format.check(header).map_err(|_| Refusal::NewerVersion { known: service.format.version })?;
        if service.callers.contains(&caller.role) { Ok(service) } else { Err(Refusal::Forbidden) }
    }
}

fn refuse((mut send, mut receive): Halves, refusal: Refusal) {
    // Either fails only if its direction has ended already.
    let _ = send.reset(refusal.code());
    let _ = receive.stop(refusal.code());
}
