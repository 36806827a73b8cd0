//! Finds out that a peer's process has gone, while its machine is still there to say so. QUIC would wait for a timeout.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use tokio::io::Interest;
use tokio::net::UdpSocket;

use crate::identity::SERVER_NAME;

/// The pause between probes, and the wait for an answer to each.
const PROBE_EVERY: Duration = Duration::from_millis(100);

/// Resolves once nothing listens at the peer's address.
pub(super) async fn await_closed(quic: &quinn::Endpoint, peer: SocketAddr) {
    tokio::time::sleep(PROBE_EVERY).await;
    loop {
        let next = tokio::time::Instant::now() + PROBE_EVERY;
        let probed = tokio::time::timeout_at(next, probe(peer)).await;
        if probed.is_ok_and(|error| error.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)) {
            break;
        }
        tokio::time::sleep_until(next).await;
    }
    // A firewall may refuse the probe's port and not the endpoint's, so the peer gets a chance to show that it is there.
    if let Ok(handshake) = quic.connect(peer, SERVER_NAME)
        && tokio::time::timeout(PROBE_EVERY, handshake).await.is_ok()
    {
        std::future::pending().await
    }
}

/// Only a connected socket is told of an ICMP error. A live peer ignores the byte.
async fn probe(peer: SocketAddr) -> io::Result<()> {
    let any = if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind(SocketAddr::new(any, 0)).await?;
    socket.connect(peer).await?;
    socket.send(&[0xff]).await?;
    socket.ready(Interest::ERROR).await?;
    socket.take_error()?.map_or(Ok(()), Err)
}
