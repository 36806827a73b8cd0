//! What tests of the network share: a relay that spoils a path, and waiting with a deadline.

use std::collections::{HashMap, HashSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::UdpSocket;

use crate::identity::Credentials;
use crate::rpc::{Endpoint, lock};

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

/// A closed endpoint holds its port until its connections have drained.
pub async fn rebind(credentials: &Credentials, address: SocketAddr) -> Endpoint {
    eventually(async || Endpoint::server(credentials, address).ok()).await
}

/// Passes datagrams to and from one server, up to a size that a test can change.
pub struct Relay {
    pub address: SocketAddr,
    largest: Arc<AtomicUsize>,
    blocked: Arc<Mutex<HashSet<SocketAddr>>>,
}

impl Relay {
    pub async fn to(server: SocketAddr) -> Self {
        let front = Arc::new(UdpSocket::bind(ANY_PORT).await.unwrap());
        let relay = Self {
            address: front.local_addr().unwrap(),
            largest: Arc::new(usize::MAX.into()),
            blocked: Arc::default(),
        };
        let (largest, blocked) = (relay.largest.clone(), relay.blocked.clone());
        tokio::spawn(async move {
            let (mut backs, mut packet) = (HashMap::new(), vec![0; 1 << 16]);
            while let Ok((length, client)) = front.recv_from(&mut packet).await {
                let back = backs.entry(client).or_insert_with(|| answer(front.clone(), client, largest.clone()));
                if length <= largest.load(Ordering::Relaxed) && !lock(&blocked).contains(&client) {
                    let _ = back.send_to(&packet[..length], server).await;
                }
            }
        });
        relay
    }

    /// Drops all that one socket sends to the server.
    pub fn block(&self, sender: SocketAddr) {
        lock(&self.blocked).insert(sender);
    }

    pub fn drop_packets_over(&self, bytes: usize) {
        self.largest.store(bytes, Ordering::Relaxed);
    }
}

fn answer(front: Arc<UdpSocket>, client: SocketAddr, largest: Arc<AtomicUsize>) -> Arc<UdpSocket> {
    let socket = std::net::UdpSocket::bind(ANY_PORT).unwrap();
    socket.set_nonblocking(true).unwrap();
    let back = Arc::new(UdpSocket::from_std(socket).unwrap());
    let listening = back.clone();
    tokio::spawn(async move {
        let mut packet = vec![0; 1 << 16];
        while let Ok(length) = listening.recv(&mut packet).await {
            if length <= largest.load(Ordering::Relaxed) {
                let _ = front.send_to(&packet[..length], client).await;
            }
        }
    });
    back
}
