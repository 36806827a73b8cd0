//! The largest datagram that this machine can send to each peer. The rest of the path may carry less.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use rustix::net::sockopt;

const REMEMBER_FOR: Duration = Duration::from_secs(60);
/// What an Ethernet leaves after the headers of IPv6 and UDP.
const USUAL_DATAGRAM_BYTES: usize = 1452;

#[derive(Debug)]
pub(super) struct Routes {
    datagram_bytes: HashMap<IpAddr, usize>,
    cleared: Instant,
}

impl Routes {
    pub fn new() -> Self {
        Self { datagram_bytes: HashMap::new(), cleared: Instant::now() }
    }

    pub fn largest_datagram(&mut self, peer: SocketAddr) -> usize {
        if self.cleared.elapsed() > REMEMBER_FOR {
            *self = Self::new();
        }
        *self.datagram_bytes.entry(peer.ip()).or_insert_with(|| ask_kernel(peer).unwrap_or(USUAL_DATAGRAM_BYTES))
    }
}

/// Connecting a UDP socket looks the route up, and sends nothing.
fn ask_kernel(peer: SocketAddr) -> io::Result<usize> {
    if let IpAddr::V4(ip) = peer.ip().to_canonical() {
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
        socket.connect((ip, peer.port()))?;
        Ok((sockopt::ip_mtu(&socket)? as usize).saturating_sub(20 + 8))
    } else {
        let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?;
        socket.connect(peer)?;
        Ok((sockopt::ipv6_mtu(&socket)? as usize).saturating_sub(40 + 8))
    }
}
