//! The settings of TLS, QUIC and the UDP socket.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{Runtime, TokioRuntime};
use rustix::net::sockopt;
use rustls::client::WebPkiServerVerifier;
use rustls::crypto::{CryptoProvider, aws_lc_rs as provider};
use rustls::server::WebPkiClientVerifier;

use super::RpcError;
use super::congestion::ShortQueueFactory;
use super::quotas::USER_WINDOW_BYTES;
use super::socket::{self, LARGEST_PACKET, SMALLEST_PACKET, Socket};
use super::verifiers::{Callers, Servers};
use crate::identity::Credentials;

/// How long a peer has to complete a handshake.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a connected peer may be silent before it counts as gone.
pub const SILENCE_TIMEOUT: Duration = Duration::from_secs(5);
const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(1);

const PACKET_LIMIT_VARIABLE: &str = "CHUNKMILL_MAX_PACKET";

/// The size requested for each of a socket's send and receive buffers.
pub const SOCKET_BUFFER_BYTES: usize = 4 << 20;
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
const SEND_WINDOW_BYTES: u64 = 16 << 20;
const STREAMS_PER_CONNECTION: u32 = 1024;
const ALPN: &[u8] = b"chunkmill/1";

/// Opens a socket that can call peers and, if it `serves`, be called.
pub(super) fn open(credentials: &Credentials, address: SocketAddr, serves: bool) -> Result<quinn::Endpoint, RpcError> {
    open_limited(credentials, address, serves, datagram_limit(std::env::var_os(PACKET_LIMIT_VARIABLE))?)
}

/// [`open`], for a socket that neither sends nor accepts a datagram of more than `datagram_limit` bytes.
pub(super) fn open_limited(
    credentials: &Credentials,
    address: SocketAddr,
    serves: bool,
    datagram_limit: u16,
) -> Result<quinn::Endpoint, RpcError> {
    let cannot_bind = |error: std::io::Error| RpcError::Bind { address, reason: error.to_string() };

    let inner = bind(address, serves).and_then(|socket| TokioRuntime.wrap_udp_socket(socket)).map_err(cannot_bind)?;
    let (socket, packet_limit) = (Arc::new(Socket::new(inner, datagram_limit)), socket::packet_limit(datagram_limit));
    let server = serves.then(|| server_config(credentials, packet_limit)).transpose()?;
    let config = endpoint_config(credentials, packet_limit)?;
    let mut endpoint = quinn::Endpoint::new_with_abstract_socket(config, server, socket, Arc::new(TokioRuntime))
        .map_err(cannot_bind)?;
    endpoint.set_default_client_config(client_config(credentials, packet_limit)?);
    Ok(endpoint)
}

pub(super) fn setup(error: impl ToString) -> RpcError {
    RpcError::Setup(error.to_string())
}

pub(super) fn datagram_limit(variable: Option<OsString>) -> Result<u16, RpcError> {
    let Some(text) = variable.filter(|text| !text.is_empty()) else {
        return Ok(LARGEST_PACKET);
    };
    let limit = text.to_str().and_then(|text| text.trim().parse().ok());
    limit.filter(|limit| (SMALLEST_PACKET..=LARGEST_PACKET).contains(limit)).ok_or_else(|| {
        setup(format!("{PACKET_LIMIT_VARIABLE} is {text:?}; give a number from {SMALLEST_PACKET} to {LARGEST_PACKET}"))
    })
}

fn bind(address: SocketAddr, serves: bool) -> std::io::Result<UdpSocket> {
    let socket = UdpSocket::bind(address)?;
    sockopt::set_socket_recv_buffer_size(&socket, SOCKET_BUFFER_BYTES)?;
    sockopt::set_socket_send_buffer_size(&socket, SOCKET_BUFFER_BYTES)?;
    let granted = granted(&socket)?;
    if serves && granted < SOCKET_BUFFER_BYTES {
        tracing::warn!(
            "UDP buffers are limited to {granted} bytes, which slows transfers; \
             set net.core.rmem_max and net.core.wmem_max to {SOCKET_BUFFER_BYTES}"
        );
    }
    Ok(socket)
}

/// The smaller of the two buffers. Linux reports twice what it granted.
fn granted(socket: &UdpSocket) -> std::io::Result<usize> {
    Ok(sockopt::socket_recv_buffer_size(socket)?.min(sockopt::socket_send_buffer_size(socket)?) / 2)
}

/// How much of [`SOCKET_BUFFER_BYTES`] this machine grants.
pub fn socket_buffer_limit() -> usize {
    bind((Ipv4Addr::LOCALHOST, 0).into(), false).and_then(|socket| granted(&socket)).unwrap_or(SOCKET_BUFFER_BYTES)
}

/// Keeps the stateless reset key and the form of connection ids the same across restarts. A restarted process can then
/// answer a packet of an old connection with a valid reset, and the peer need not wait for a timeout.
fn endpoint_config(credentials: &Credentials, packet_limit: u16) -> Result<quinn::EndpointConfig, RpcError> {
    let secret = hmac::Key::new(hmac::HMAC_SHA256, credentials.key().secret_der());
    let reset_key = hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&secret, b"stateless reset").as_ref());
    let mut config = quinn::EndpointConfig::new(Arc::new(reset_key));
    config.cid_generator(|| Box::new(quinn_proto::RandomConnectionIdGenerator::new(8)));
    // The bit that every packet then has set is what tells packets from fragments.
    config.grease_quic_bit(false);
    config.min_reset_interval(Duration::ZERO).max_udp_payload_size(packet_limit).map_err(setup)?;
    Ok(config)
}

fn transport_config(packet_limit: u16) -> Result<quinn::TransportConfig, RpcError> {
    let mut discovery = quinn::MtuDiscoveryConfig::default();
    // A burst of loss can look like a smaller path MTU, so try large packets again soon.
    discovery.upper_bound(packet_limit).black_hole_cooldown(Duration::from_secs(1));
    let mut config = quinn::TransportConfig::default();
    config
        .mtu_discovery_config(Some(discovery))
        .congestion_controller_factory(Arc::new(ShortQueueFactory))
        .initial_rtt(Duration::from_millis(10))
        .max_idle_timeout(Some(SILENCE_TIMEOUT.try_into().map_err(setup)?))
        .stream_receive_window(STREAM_WINDOW_BYTES.into())
        .send_window(SEND_WINDOW_BYTES)
        .max_concurrent_uni_streams(0u32.into())
        .datagram_receive_buffer_size(None);
    Ok(config)
}

pub(super) fn crypto() -> Arc<CryptoProvider> {
    Arc::new(CryptoProvider {
        cipher_suites: vec![super::cipher::suite()],
        kx_groups: vec![provider::kx_group::X25519],
        ..provider::default_provider()
    })
}

fn roots(credentials: &Credentials) -> Result<Arc<rustls::RootCertStore>, RpcError> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(credentials.authority()).map_err(setup)?;
    Ok(Arc::new(roots))
}

fn client_config(credentials: &Credentials, packet_limit: u16) -> Result<quinn::ClientConfig, RpcError> {
    let verifier = WebPkiServerVerifier::builder_with_provider(roots(credentials)?, crypto()).build().map_err(setup)?;
    let mut tls = rustls::ClientConfig::builder_with_provider(crypto())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(setup)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Servers(verifier, credentials.clone())))
        .with_client_cert_resolver(Arc::new(credentials.clone()));
    tls.alpn_protocols = vec![ALPN.to_vec()];
    // All servers share one host name, so a session kept from one would be offered to another.
    tls.resumption = rustls::client::Resumption::disabled();
    let mut transport = transport_config(packet_limit)?;
    transport.keep_alive_interval(Some(KEEP_ALIVE_EVERY)).max_concurrent_bidi_streams(0u32.into());
    let mut config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).map_err(setup)?));
    config.transport_config(Arc::new(transport));
    Ok(config)
}

fn server_config(credentials: &Credentials, packet_limit: u16) -> Result<quinn::ServerConfig, RpcError> {
    let verifier = WebPkiClientVerifier::builder_with_provider(roots(credentials)?, crypto()).build().map_err(setup)?;
    let mut tls = rustls::ServerConfig::builder_with_provider(crypto())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(setup)?
        .with_client_cert_verifier(Arc::new(Callers(verifier)))
        .with_cert_resolver(Arc::new(credentials.clone()));
    tls.alpn_protocols = vec![ALPN.to_vec()];
    tls.send_tls13_tickets = 0;
    let mut transport = transport_config(packet_limit)?;
    // The handshake grants this window before the caller's role is known, and QUIC cannot take it back.
    transport.receive_window(USER_WINDOW_BYTES.into());
    transport.max_concurrent_bidi_streams(STREAMS_PER_CONNECTION.into());
    let mut config = quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls).map_err(setup)?));
    config.transport_config(Arc::new(transport));
    Ok(config)
}
