//! Incoming connections, and the choice of a service for each of their streams.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::watch;

use super::enrolment::Desk;
use super::error::{REVOKED, Refusal};
use super::pool::peer_identity;
use super::{Caller, Message, Protocol, RpcError, Stream, lock, within};
use crate::codec::Format;
use crate::identity::Role;

/// How long a caller has to send its request once it has opened a stream.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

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
}

impl Server {
    /// Offers `P`, whose streams open with a `First`.
    pub fn add<P: Protocol, First: Message, Done: Future<Output = Result<(), RpcError>> + Send + 'static>(
        &self,
        handler: impl Fn(Caller, First, Stream) -> Done + Send + Sync + 'static,
    ) {
        let handler = Arc::new(handler);
        let handle = Box::new(move |caller, mut stream: Stream| {
            let handler = handler.clone();
            async move {
                match within(REQUEST_TIMEOUT, stream.receiver.receive()).await {
                    Ok(first) => handler(caller, first, stream).await,
                    Err(error) if error.is_transient() => Err(error),
                    Err(error) => {
                        refuse((stream.sender.quic, stream.receiver.quic), Refusal::Malformed);
                        Err(error)
                    }
                }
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
            let Some(incoming) = self.desk.divert(incoming) else { continue };
            tokio::spawn(self.clone().accept_streams(incoming));
        }
    }

    async fn accept_streams(self: Arc<Self>, incoming: quinn::Incoming) {
        let peer = incoming.remote_address();
        let connection = match incoming.await {
            Ok(connection) => connection,
            Err(error) => return tracing::debug!(%peer, %error, "a handshake failed"),
        };
        let Some(caller) = peer_identity(&connection).map(Arc::new) else { return };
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
        let mut header = [0; Format::HEADER_BYTES];
        let Ok(Ok(())) = tokio::time::timeout(REQUEST_TIMEOUT, halves.1.read_exact(&mut header)).await else { return };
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
