//! The one exchange that a master has with a caller that has no certificate yet.
//!
//! Such a caller marks its first packet, and the connection is accepted under TLS and QUIC settings of its own: one
//! small request, one answer. It never meets the table of services, and every other connection needs a certificate.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{ConnectionError, ConnectionId};
use tokio::time::{Instant, sleep, timeout};

use super::bounds::Quotas;
use super::error::ResetCode;
use super::opening::{Greeting, greeting, names_release, release_in};
use super::pinning::{PinnedMaster, WithAuthority};
use super::transport::{crypto, setup};
use super::{CONNECT_TIMEOUT, Endpoint, NotLeader, Protocol, RETRY_FOR, Release, RpcError};
use crate::codec;
use crate::identity::{ClusterId, JoinToken, SERVER_NAME};
use crate::task::lock;

/// How the first connection id starts. Other callers choose all of theirs at random.
const MARK: &[u8] = b"cm-enrol";
const ALPN: &[u8] = b"chunkmill-enrol/1";
const MAX_REQUEST_BYTES: u32 = 1024;
const MAX_ANSWER_BYTES: usize = 16 << 10;
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(10);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);
/// The code with which a master closes a connection whose request it cannot read, or is of the first release.
const UNREADABLE: u32 = 1;

/// From the request's bytes to the answer's, if the request can be read.
type EnrolmentHandler = dyn Fn(&[u8]) -> Option<BoxFuture<'static, Vec<u8>>> + Send + Sync;

/// Where an endpoint takes callers without a certificate. It turns them away until it is given a handler.
#[derive(Default)]
pub(super) struct EnrolmentListener(Mutex<Option<EnrolmentService>>);

struct EnrolmentService {
    config: Arc<quinn::ServerConfig>,
    handle: Arc<EnrolmentHandler>,
}

impl EnrolmentListener {
    /// Takes a connection that is marked as an enrolment, and gives any other back.
    pub fn divert(&self, incoming: quinn::Incoming, bounds: &Quotas) -> Option<quinn::Incoming> {
        if !incoming.orig_dst_cid().starts_with(MARK) {
            return Some(incoming);
        }
        // Dropping the connection refuses it.
        let desk = lock(&self.0);
        let open = desk.as_ref()?;
        if !incoming.remote_address_validated() {
            // A forged sender's address must not take a place.
            let _ = incoming.retry();
            return None;
        }
        let (place, handle) = (bounds.enrolment(incoming.remote_address().ip())?, open.handle.clone());
        let connecting = incoming.accept_with(open.config.clone()).ok()?;
        tokio::spawn(timeout(EXCHANGE_TIMEOUT, answer(connecting, handle)).map(move |_| drop(place)));
        None
    }

    pub fn close(&self) {
        lock(&self.0).take();
    }
}

async fn answer(connecting: quinn::Connecting, handle: Arc<EnrolmentHandler>) -> Option<()> {
    let connection = connecting.await.ok()?;
    let (mut send, mut receive) = connection.accept_bi().await.ok()?;
    let request = receive.read_to_end(MAX_REQUEST_BYTES as usize).await.unwrap_or_default();
    let greeted = request.split_first_chunk().filter(|(greeting, _): &(&Greeting, _)| names_release(*greeting));
    if greeted.is_some_and(|(greeting, _)| release_in(greeting) != Release::OWN) {
        connection.close(ResetCode::OtherRelease(Release::OWN).code(), b"");
        return None;
    }
    let Some(answer) = greeted.and_then(|(_, body)| handle(body)) else {
        connection.close(UNREADABLE.into(), b"");
        return None;
    };
    send.write_all(&answer.await).await.ok()?;
    send.finish().ok()?;
    send.stopped().await.ok().map(drop)
}

impl Endpoint {
    /// Answers the requests that [`enrol`] sends, from anyone at all.
    pub fn serve_enrolment<P: Protocol, Answer: Future<Output = Result<P::Response, NotLeader>> + Send + 'static>(
        &self,
        handler: impl Fn(P::Request) -> Answer + Send + Sync + 'static,
    ) -> Result<(), RpcError> {
        let mut tls = rustls::ServerConfig::builder_with_provider(crypto())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(setup)?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(WithAuthority(self.credentials().clone())));
        tls.alpn_protocols = vec![ALPN.to_vec()];
        tls.send_tls13_tickets = 0;
        let mut transport = quinn::TransportConfig::default();
        transport
            .max_concurrent_bidi_streams(1u32.into())
            .max_concurrent_uni_streams(0u32.into())
            .receive_window((2 * MAX_REQUEST_BYTES).into())
            .datagram_receive_buffer_size(None);
        let mut config = quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls).map_err(setup)?));
        config.transport_config(Arc::new(transport));
        let handle = Arc::new(move |request: &[u8]| {
            let answer = handler(codec::decode(request).ok()?);
            Some(answer.map(|answer| P::FORMAT.encode(&answer)).boxed())
        });
        let open = EnrolmentService { config: Arc::new(config), handle };
        *lock(&self.services().desk.0) = Some(open);
        Ok(())
    }
}

/// Has the leader of the token's cluster answer a request, which may reach it more than once.
pub async fn enrol<P: Protocol>(token: &JoinToken, request: &P::Request) -> Result<P::Response, RpcError> {
    let (config, request) =
        (client_config(token.cluster)?, [greeting(P::FORMAT, Release::OWN), codec::encode(request)].concat());
    let listed = || token.masters.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let (began, mut reached) = (Instant::now(), false);
    let (config, request) = (&config, &request);
    let ask_after = |pause, master| async move {
        sleep(pause).await;
        (master, ask::<P>(config.clone(), master, request).await)
    };
    let mut known = token.masters.clone();
    let mut asked: FuturesUnordered<_> = known.iter().map(|&master| ask_after(Duration::ZERO, master)).collect();
    let mut refusal = None;
    while let Some((master, outcome)) = asked.next().await {
        match outcome {
            Ok(Ok(response)) => return Ok(response),
            Ok(Err(NotLeader { leader })) => {
                reached = true;
                if let Some(leader) = leader.filter(|leader| !known.contains(leader)) {
                    known.push(leader);
                    asked.push(ask_after(Duration::ZERO, leader));
                }
            }
            Err(error) if error.is_transient() => {}
            // Another program may have taken the address of one master.
            Err(error) => {
                refusal = Some(error);
                continue;
            }
        }
        if began.elapsed() < if reached { RETRY_FOR } else { CONNECT_TIMEOUT } {
            asked.push(ask_after(ASK_AGAIN_AFTER, master));
        }
    }
    Err(match refusal {
        _ if reached => RpcError::NoLeader { masters: listed() },
        Some(refusal) => refusal,
        None => RpcError::Refused(format!(
            "no master answers at {}; check that one runs, and that no firewall blocks UDP to that port",
            listed()
        )),
    })
}

async fn ask<P: Protocol>(
    config: quinn::ClientConfig,
    peer: SocketAddr,
    request: &[u8],
) -> Result<Result<P::Response, NotLeader>, RpcError> {
    let address = SocketAddr::new(source_for(peer.ip()), 0);
    let quic = UdpSocket::bind(address)
        .and_then(|socket| quinn::Endpoint::new(Default::default(), None, socket, Arc::new(quinn::TokioRuntime)))
        .map_err(|error| RpcError::Bind { address, reason: error.to_string() })?;
    let connecting = quic.connect_with(config, peer, SERVER_NAME).map_err(|error| RpcError::lost(peer, error))?;
    let connection = match timeout(CONNECT_TIMEOUT, connecting).await.map_err(|_| RpcError::Unreachable { peer })? {
        Ok(connection) => connection,
        Err(ConnectionError::TransportError(error)) => {
            return Err(RpcError::Refused(format!(
                "{peer} does not prove to be a master of the token's cluster ({error}); \
                 ask for a new token"
            )));
        }
        Err(error) => return Err(RpcError::of_connection(peer, error)),
    };
    let exchange = async {
        let (mut send, mut receive) = connection.open_bi().await.ok()?;
        send.write_all(request).await.ok()?;
        send.finish().ok()?;
        receive.read_to_end(MAX_ANSWER_BYTES).await.ok()
    };
    match (timeout(EXCHANGE_TIMEOUT, exchange).await.ok().flatten(), connection.close_reason()) {
        (Some(answer), _) => P::FORMAT.decode(&answer).map_err(|cause| RpcError::Malformed { peer, cause }),
        (None, Some(ConnectionError::ApplicationClosed(close))) if close.error_code == UNREADABLE.into() => {
            Err(RpcError::Refused(format!("{peer} cannot read the request; run the same release of Chunkmill on both")))
        }
        (None, Some(ConnectionError::ApplicationClosed(close))) => {
            Err(ResetCode::explain(close.error_code, peer, P::FORMAT))
        }
        (None, _) => Err(RpcError::lost(peer, "it gave up the request")),
    }
}

/// A cluster on the loopback address opens no socket beyond it.
fn source_for(peer: IpAddr) -> IpAddr {
    match peer {
        _ if peer.is_loopback() => peer,
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    }
}

pub(super) fn client_config(cluster: ClusterId) -> Result<quinn::ClientConfig, RpcError> {
    let mut tls = rustls::ClientConfig::builder_with_provider(crypto())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(setup)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(PinnedMaster(cluster)))
        .with_no_client_auth();
    tls.alpn_protocols = vec![ALPN.to_vec()];
    let mut config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).map_err(setup)?));
    config.initial_dst_cid_provider(Arc::new(|| ConnectionId::new(&[MARK, &crate::random().to_le_bytes()].concat())));
    Ok(config)
}
