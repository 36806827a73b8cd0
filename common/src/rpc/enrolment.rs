//! Enrolment: the only exchange that a master has with a caller that has no certificate yet.
//!
//! Such a caller marks its first packet, and gets separate TLS and QUIC settings that allow one small request and one
//! answer. It cannot reach any other service, and every other connection needs a certificate.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{ConnectionError, ConnectionId};
use tokio::time::{Instant, sleep, timeout};

use super::enrolment_listener::{ALPN, EXCHANGE_TIMEOUT, EnrolmentService, MARK, MAX_REQUEST_BYTES, UNREADABLE};
use super::error::ResetCode;
use super::pinning::{PinnedMaster, WithAuthority};
use super::request_header::greeting;
use super::transport::{crypto, setup};
use super::{CONNECT_TIMEOUT, Endpoint, NotLeader, Protocol, RETRY_FOR, Release, RpcError};
use crate::codec;
use crate::identity::{ClusterId, JoinToken, SERVER_NAME};

const MAX_ANSWER_BYTES: usize = 16 << 10;
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);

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
        self.services().enrolment.open(EnrolmentService { config: Arc::new(config), handle });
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

/// The address to send from. A cluster on the loopback address binds only to that.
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
