//! Helpers for network tests: a UDP relay that drops and delays packets, and waiting with a deadline.

use std::collections::{HashMap, HashSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::UdpSocket;

use crate::identity::Credentials;
use crate::rpc::Endpoint;
use crate::task::lock;

pub const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Polls until `check` gives a value.
pub async fn eventually<T>(mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let polling = async {
        loop {
            match check().await {
                Some(value) => return value,
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    };
    tokio::time::timeout(DEADLINE, polling).await.expect("the condition never came true")
}

/// Binds an address again, retrying because a closed endpoint holds its port until its connections have drained.
pub async fn rebind(credentials: &Credentials, address: SocketAddr) -> Endpoint {
    eventually(async || Endpoint::server(credentials, address).ok()).await
}

/// Passes datagrams to and from one server, up to a size and after a delay that a test can change.
pub struct UdpRelay {
    pub address: SocketAddr,
    path: Arc<Mutex<Path>>,
}

struct Path {
    largest: usize,
    delay: Duration,
    blocked: HashSet<SocketAddr>,
}

impl UdpRelay {
    pub async fn to(server: SocketAddr) -> Self {
        let front = Arc::new(UdpSocket::bind(ANY_PORT).await.unwrap());
        let path = Arc::new(Mutex::new(Path { largest: usize::MAX, delay: Duration::ZERO, blocked: HashSet::new() }));
        let relay = Self { address: front.local_addr().unwrap(), path: path.clone() };
        tokio::spawn(async move {
            let (mut backs, mut packet) = (HashMap::new(), vec![0; 1 << 16]);
            while let Ok((length, client)) = front.recv_from(&mut packet).await {
                let back = backs.entry(client).or_insert_with(|| answer(front.clone(), client, path.clone()));
                if !lock(&path).blocked.contains(&client) {
                    pass_on(&path, back, &packet[..length], server).await;
                }
            }
        });
        relay
    }

    /// Drops all that one socket sends to the server.
    pub fn block(&self, sender: SocketAddr) {
        lock(&self.path).blocked.insert(sender);
    }

    pub fn drop_packets_over(&self, bytes: usize) {
        lock(&self.path).largest = bytes;
    }

    pub fn set_round_trip(&self, round_trip: Duration) {
        lock(&self.path).delay = round_trip / 2;
    }
}

async fn pass_on(path: &Mutex<Path>, socket: &Arc<UdpSocket>, packet: &[u8], to: SocketAddr) {
    let Path { largest, delay, .. } = *lock(path);
    if packet.len() > largest {
        return;
    }
    if delay.is_zero() {
        return drop(socket.send_to(packet, to).await);
    }
    let (socket, packet) = (socket.clone(), packet.to_vec());
    tokio::spawn(async move {
        tokio::time::sleep(delay).await;
        socket.send_to(&packet, to).await
    });
}

fn answer(front: Arc<UdpSocket>, client: SocketAddr, path: Arc<Mutex<Path>>) -> Arc<UdpSocket> {
    let socket = std::net::UdpSocket::bind(ANY_PORT).unwrap();
    socket.set_nonblocking(true).unwrap();
    let back = Arc::new(UdpSocket::from_std(socket).unwrap());
    let listening = back.clone();
    tokio::spawn(async move {
        let mut packet = vec![0; 1 << 16];
        while let Ok(length) = listening.recv(&mut packet).await {
            pass_on(&path, &front, &packet[..length], client).await;
        }
    });
    back
}
