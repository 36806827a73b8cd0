//! Ports on the loopback address for the processes of a local cluster.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::Context;

use super::layout::LocalLayout;

/// Below the ports that Linux gives to outgoing sockets, so that none of those takes the port of a stopped daemon.
const PORTS: Range<u64> = 10_000..32_768;
const TRIES: usize = 1000;

pub fn address(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

pub fn is_free(port: u16) -> bool {
    UdpSocket::bind(address(port)).is_ok()
}

/// Chosen at random, so that a cluster is unlikely to take the ports of one that is down. Its number
/// is free for TCP too, where the daemon serves HTTP.
pub fn pick(layout: &LocalLayout) -> anyhow::Result<u16> {
    std::iter::repeat_with(|| (PORTS.start + chunkmill_common::random() % (PORTS.end - PORTS.start)) as u16)
        .take(TRIES)
        .find(|&port| !layout.uses_port(port) && is_free(port) && TcpListener::bind(address(port)).is_ok())
        .context("no UDP port on 127.0.0.1 can be used; check that the loopback interface is up")
}
