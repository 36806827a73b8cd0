//! One UDP socket through which a member calls its peers and offers its services.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::pool::{PeerConnection, Pool};
use super::quotas::ANSWER_TIMEOUT;
use super::request_header::request_header;
use super::server::RpcServer;
use super::stream::frame;
use super::{CONNECT_TIMEOUT, Caller, Lane, Protocol, Release, RpcError, RpcStream, transport, within};
use crate::codec::Format;
use crate::identity::{ClusterId, Credentials, Identity};

/// A member's QUIC socket and connections. Clones share it. It runs on the Tokio runtime in which it was made.
#[derive(Clone)]
pub struct Endpoint(Arc<EndpointInner>);

struct EndpointInner {
    quic: quinn::Endpoint,
    address: SocketAddr,
    credentials: Credentials,
    pool: Pool,
    server: Arc<RpcServer>,
}

impl Endpoint {
    /// An endpoint that only makes calls. It takes a free port on `bind`, or else on all IPv4 and IPv6 addresses.
    pub fn client(credentials: &Credentials, bind: Option<IpAddr>) -> Result<Self, RpcError> {
        let from = |ip| Self::new(credentials, SocketAddr::new(ip, 0), false);
        match bind {
            Some(ip) => from(ip),
            // A kernel may have been built or started without IPv6.
            None => from(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| from(Ipv4Addr::UNSPECIFIED.into())),
        }
    }

    /// An endpoint that also serves, until [`Endpoint::close`].
    pub fn server(credentials: &Credentials, address: SocketAddr) -> Result<Self, RpcError> {
        let endpoint = Self::new(credentials, address, true)?;
        tokio::spawn(endpoint.0.server.clone().accept_connections(endpoint.0.quic.clone()));
        Ok(endpoint)
    }

    fn new(credentials: &Credentials, address: SocketAddr, serves: bool) -> Result<Self, RpcError> {
        let quic = transport::open(credentials, address, serves)?;
        let address = quic.local_addr().map_err(|error| RpcError::Bind { address, reason: error.to_string() })?;
        let (pool, server) = (Pool::new(quic.clone()), Arc::new(RpcServer::new(credentials.clone())));
        Ok(Self(Arc::new(EndpointInner { quic, address, credentials: credentials.clone(), pool, server })))
    }

    /// A second socket of the same member, for calls made on the current runtime.
    pub fn sibling(&self) -> Result<Self, RpcError> {
        Self::client(&self.0.credentials, Some(self.0.address.ip()))
    }

    pub fn local_address(&self) -> SocketAddr {
        self.0.address
    }

    pub fn credentials(&self) -> &Credentials {
        &self.0.credentials
    }

    pub fn identity(&self) -> &Identity {
        self.0.credentials.identity()
    }

    pub fn cluster_id(&self) -> ClusterId {
        self.0.credentials.cluster_id()
    }

    /// Replaces the set of revoked members. Their connections are closed, now and whenever they call again.
    pub fn set_revoked(&self, revoked: BTreeSet<String>) {
        self.0.server.revoked.send_if_modified(|known| std::mem::replace(known, revoked) != *known);
    }

    /// Answers each request of `P` with one response.
    pub fn serve<P: Protocol, Answer: Future<Output = P::Response> + Send + 'static>(
        &self,
        handler: impl Fn(Caller, P::Request) -> Answer + Send + Sync + 'static,
    ) {
        self.serve_streams::<P, _>(move |caller, request, mut stream| {
            let response = handler(caller, request);
            async move { within(ANSWER_TIMEOUT, stream.sender.send(&response.await)).await }
        });
    }

    /// Passes each request of `P` to the handler together with its stream, for exchanges of more than one message.
    pub fn serve_streams<P: Protocol, Done: Future<Output = Result<(), RpcError>> + Send + 'static>(
        &self,
        handler: impl Fn(Caller, P::Request, RpcStream) -> Done + Send + Sync + 'static,
    ) {
        self.0.server.add::<P, _, _>(handler);
    }

    /// Sends one request and waits for its response.
    pub async fn call<P: Protocol>(
        &self,
        peer: SocketAddr,
        request: &P::Request,
        timeout: Duration,
    ) -> Result<P::Response, RpcError> {
        within(timeout, async {
            let mut stream = self.open::<P>(peer, request).await?;
            stream.sender.finish();
            stream.receiver.receive().await
        })
        .await
    }

    /// Sends a request and keeps its stream open. A refusal shows at the first use of the stream.
    pub async fn open<P: Protocol>(&self, peer: SocketAddr, request: &P::Request) -> Result<RpcStream, RpcError> {
        let opening = frame(&self.request_header(P::FORMAT), request)?;
        begin(&self.link(peer, P::LANE).await?, peer, P::FORMAT, opening).await
    }

    /// Resolves soon after the peer's process has ended, if its machine says so. It sends probes while it is awaited.
    pub async fn await_stopped(&self, peer: SocketAddr) {
        super::port_probe::await_closed(&self.0.quic, peer).await;
    }

    /// Returns the release of a peer that serves `P`, or `None` if it is the same as ours. No request is made.
    pub async fn compare_release<P: Protocol>(&self, peer: SocketAddr) -> Result<Option<Release>, RpcError> {
        let ask = async {
            let mut stream =
                begin(&self.link(peer, P::LANE).await?, peer, P::FORMAT, self.request_header(P::FORMAT).into()).await?;
            stream.sender.finish();
            stream.receiver.next::<()>().await
        };
        match within(CONNECT_TIMEOUT, ask).await {
            Ok(_) => Ok(None),
            Err(RpcError::OtherRelease { release, .. }) => Ok(Some(release)),
            Err(error) => Err(error),
        }
    }

    /// For tests: from now on this endpoint calls and answers as a program of that release would.
    pub fn simulate_release(&self, release: Release) {
        *crate::task::lock(&self.0.server.release) = release;
    }

    /// Drops every connection and handler. Peers are told as soon as the runtime gets to it.
    pub fn close(&self) {
        self.0.quic.close(0u32.into(), b"it has stopped");
        self.0.server.stop();
    }

    /// Closes, and lets the runtime send the close packets. It does not wait for them to arrive: a peer that misses one
    /// times out.
    pub async fn shutdown(&self) {
        self.close();
        tokio::task::yield_now().await;
    }

    pub(super) fn request_header(&self, protocol: Format) -> Vec<u8> {
        request_header(protocol, self.0.server.release(), self.0.credentials.own_clock())
    }

    pub(super) async fn link(&self, peer: SocketAddr, lane: Lane) -> Result<PeerConnection, RpcError> {
        self.0.pool.link(peer, lane).await
    }

    pub(super) fn is_connected(&self, peer: SocketAddr, lane: Lane) -> bool {
        self.0.pool.is_connected(peer, lane)
    }

    pub(super) fn services(&self) -> &RpcServer {
        &self.0.server
    }
}

/// Opens a stream and sends its header and first frame.
pub(super) async fn begin(
    link: &PeerConnection,
    peer: SocketAddr,
    format: Format,
    opening: Bytes,
) -> Result<RpcStream, RpcError> {
    let halves = link.connection.open_bi().await.map_err(|error| RpcError::of_connection(peer, error))?;
    let mut stream = RpcStream::new(halves, peer, format);
    stream.sender.send_bytes(opening).await?;
    Ok(stream)
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} at {}", self.0.credentials, self.0.address)
    }
}
