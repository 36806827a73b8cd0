//! Accepts incoming connections, and routes each of their streams to a service.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::watch;

use super::enrolment_listener::EnrolmentListener;
use super::error::{REVOKED, ResetCode, TOO_MANY_CONNECTIONS};
use super::pool::peer_certificate;
use super::quotas::{QuotaPermit, Quotas};
use super::request_header::{ClockBytes, Greeting, clock_in, names_release, release_in};
use super::{Caller, Message, Protocol, Release, RpcError, RpcStream, within};
use crate::codec::Format;
use crate::identity::{Credentials, Date, Role, identity_in, validity_of};
use crate::task::lock;

type StreamPair = (quinn::SendStream, quinn::RecvStream);
type StreamHandler = dyn Fn(Caller, RpcStream) -> BoxFuture<'static, Result<(), RpcError>> + Send + Sync;

struct RpcService {
    format: Format,
    callers: &'static [Role],
    handle: Box<StreamHandler>,
}

/// The far end of one connection.
struct ConnectedCaller {
    caller: Caller,
    expires: SystemTime,
    /// Its certificate has been found unexpired. That is checked once per connection, which may outlast the
    /// certificate.
    is_admitted: AtomicBool,
}

/// The services of one endpoint.
pub(super) struct RpcServer {
    credentials: Credentials,
    pub release: Mutex<Release>,
    /// The release for which each member was last refused, so that the refusal is logged only once.
    refused: Mutex<HashMap<String, Release>>,
    services: Mutex<HashMap<[u8; 4], Arc<RpcService>>>,
    stopped: watch::Sender<bool>,
    pub revoked: watch::Sender<BTreeSet<String>>,
    pub enrolment: EnrolmentListener,
    pub bounds: Quotas,
}

impl RpcServer {
    pub fn new(credentials: Credentials) -> Self {
        let (refused, services, stopped, revoked, enrolment, bounds) = Default::default();
        Self { credentials, release: Mutex::new(Release::OWN), refused, services, stopped, revoked, enrolment, bounds }
    }

    pub fn release(&self) -> Release {
        *lock(&self.release)
    }

    /// Offers `P`, whose streams open with a `First`.
    pub fn add<P: Protocol, First: Message, Done: Future<Output = Result<(), RpcError>> + Send + 'static>(
        &self,
        handler: impl Fn(Caller, First, RpcStream) -> Done + Send + Sync + 'static,
    ) {
        let (handler, bounds) = (Arc::new(handler), self.bounds.clone());
        let handle = Box::new(move |caller: Caller, mut stream: RpcStream| {
            let (handler, bounds) = (handler.clone(), bounds.clone());
            async move {
                let opening = async {
                    let length = stream.receiver.announced_length().await?.unwrap_or(0);
                    let Some(permit) = bounds.request_bytes(&caller, length) else { return Ok(None) };
                    Ok(Some((stream.receiver.receive().await?, permit)))
                };
                let (refusal, outcome) = match within(bounds.limits().request_timeout, opening).await {
                    Ok(Some((first, _room))) => return handler(caller, first, stream).await,
                    Ok(None) => (ResetCode::Busy, Ok(())),
                    Err(error) if error.is_transient() => return Err(error),
                    Err(error) => (ResetCode::Malformed, Err(error)),
                };
                refuse((stream.sender.quic, stream.receiver.quic), refusal);
                outcome
            }
            .boxed()
        });
        let service = Arc::new(RpcService { format: P::FORMAT, callers: P::CALLERS, handle });
        let earlier = lock(&self.services).insert(P::FORMAT.magic, service);
        assert!(earlier.is_none(), "the {} shares its magic with another service", P::FORMAT.name);
    }

    /// Drops the handlers and cancels the requests that they are working on.
    pub fn stop(&self) {
        self.stopped.send_replace(true);
        self.enrolment.close();
        let services = std::mem::take(&mut *lock(&self.services));
        drop(services);
    }

    pub async fn accept_connections(self: Arc<Self>, quic: quinn::Endpoint) {
        while let Some(incoming) = quic.accept().await {
            let Some(incoming) = self.enrolment.divert(incoming, &self.bounds) else { continue };
            if !incoming.remote_address_validated() && self.bounds.needs_address_validation() {
                let _ = incoming.retry();
            } else if let Some(places) = self.bounds.handshake(incoming.remote_address().ip()) {
                tokio::spawn(self.clone().accept_streams(incoming, places));
            } else {
                // The caller dials again.
                incoming.ignore();
            }
        }
    }

    async fn accept_streams(self: Arc<Self>, incoming: quinn::Incoming, places: [QuotaPermit; 2]) {
        let peer = incoming.remote_address();
        let handshake = async { incoming.await.map_err(|error| RpcError::lost(peer, error)) };
        let connection = match within(self.bounds.limits().handshake_timeout, handshake).await {
            Ok(connection) => connection,
            Err(error) => return tracing::debug!(%peer, %error, "a handshake failed"),
        };
        drop(places);
        let certified = peer_certificate(&connection).and_then(|der| identity_in(&der).zip(validity_of(&der)));
        let Some((caller, expires)) = certified.map(|(identity, life)| (Arc::new(identity), life.end)) else { return };
        let Some(_place) = self.bounds.connection(&caller) else {
            return connection.close(TOO_MANY_CONNECTIONS, b"this member has too many connections");
        };
        if self.revoked.borrow().contains(&caller.name) {
            // QUIC sends a close only once, and not at all while a path MTU probe fills the congestion window. A
            // stream's reset is retransmitted until it arrives.
            let refuse_all = async {
                while let Ok(halves) = connection.accept_bi().await {
                    refuse(halves, ResetCode::Revoked);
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
            () = self.take_requests(&connection, ConnectedCaller { caller: caller.clone(), expires, is_admitted: false.into() }) => {}
        }
    }

    async fn take_requests(self: &Arc<Self>, connection: &quinn::Connection, peer: ConnectedCaller) {
        let (peer, address) = (Arc::new(peer), connection.remote_address());
        while let Ok(halves) = connection.accept_bi().await {
            let mut stopped = self.stopped.subscribe();
            let request = self.clone().dispatch(peer.clone(), address, halves);
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = stopped.wait_for(|&stopped| stopped) => {}
                    () = request => {}
                }
            });
        }
    }

    async fn dispatch(self: Arc<Self>, peer: Arc<ConnectedCaller>, address: SocketAddr, mut halves: StreamPair) {
        let Some(_place) = self.bounds.request(&peer.caller) else { return refuse(halves, ResetCode::Busy) };
        let limit = self.bounds.limits().request_timeout;
        match tokio::time::timeout(limit, self.choose(&peer, &mut halves.1)).await {
            Ok(Some(Ok(service))) => {
                let stream = RpcStream::new(halves, address, service.format);
                if let Err(error) = (service.handle)(peer.caller.clone(), stream).await {
                    tracing::debug!(peer = %address, %error, "a request of the {} ended early", service.format.name);
                }
            }
            Ok(Some(Err(refusal))) => refuse(halves, refusal),
            Ok(None) | Err(_) => {}
        }
    }

    /// Reads a request's header, and finds its service. Returns `None` if the header is cut short.
    async fn choose(
        &self,
        peer: &ConnectedCaller,
        request: &mut quinn::RecvStream,
    ) -> Option<Result<Arc<RpcService>, ResetCode>> {
        let (mut greeting, mut clock) = (Greeting::default(), ClockBytes::default());
        request.read_exact(&mut greeting[..Format::HEADER_BYTES]).await.ok()?;
        if !names_release(&greeting) {
            self.log_refusal(&peer.caller, Release::FIRST);
            // This code makes the first release say "run the same release of Chunkmill on both". The code for a wrong
            // version would make it ask for an upgrade of this side.
            return Some(Err(ResetCode::Malformed));
        }
        request.read_exact(&mut greeting[Format::HEADER_BYTES..]).await.ok()?;
        if release_in(&greeting) != self.release() {
            self.log_refusal(&peer.caller, release_in(&greeting));
            return Some(Err(ResetCode::OtherRelease(self.release())));
        }
        request.read_exact(&mut clock).await.ok()?;
        Some(self.admit(peer, clock_in(&clock)).and_then(|()| {
            let service = lock(&self.services).get(&greeting[..4]).cloned().ok_or(ResetCode::NoSuchService)?;
            if service.callers.contains(&peer.caller.role) { Ok(service) } else { Err(ResetCode::Forbidden) }
        }))
    }

    /// Refuses a caller whose certificate has expired. Its clock is counted first, if the certificate was valid when
    /// this member last renewed its own. Otherwise wrong clocks that were heard earlier would lock out correct ones.
    fn admit(&self, peer: &ConnectedCaller, clock: Date) -> Result<(), ResetCode> {
        let is_admitted = peer.is_admitted.load(Ordering::Relaxed);
        if is_admitted || peer.expires >= self.credentials.certified_date() {
            self.credentials.hear_clock(&peer.caller, clock);
        }
        if !is_admitted && peer.expires < self.credentials.date().earliest() {
            return Err(ResetCode::Expired);
        }
        peer.is_admitted.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn log_refusal(&self, caller: &Caller, release: Release) {
        if lock(&self.refused).insert(caller.name.clone(), release) != Some(release) {
            let (name, own) = (&caller.name, self.release());
            tracing::warn!(
                "{name} runs Chunkmill {release} and this is {own}, so it is refused; run one release on both"
            );
        }
    }
}

fn refuse((mut send, mut receive): StreamPair, refusal: ResetCode) {
    // Either fails only if its direction has ended already.
    let _ = send.reset(refusal.code());
    let _ = receive.stop(refusal.code());
}
