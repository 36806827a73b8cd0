//! Floods and silence, between endpoints on the loopback interface that have small limits.

use std::net::SocketAddr;

use bytes::Bytes;
use tokio::net::UdpSocket;

use super::*;
use crate::codec::Format;
use crate::identity::{Authority, InvitationSecret, JoinToken};
use crate::rpc::endpoint::begin;
use crate::rpc::{Endpoint, Lane, MAX_FRAME_BYTES, Protocol, RpcError, RpcStream, enrol};
use crate::testing::{ANY_PORT, DEADLINE, eventually};

/// Answers at once, and then holds the request until the caller lets go.
struct Hold;

impl Protocol for Hold {
    const FORMAT: Format = Format::protocol("holding protocol", *b"HOLD");
    const CALLERS: &'static [Role] = Role::ALL;
    type Request = Bytes;
    type Response = ();
}

struct Stand {
    authority: Authority,
    server: Endpoint,
    address: SocketAddr,
}

impl Stand {
    fn new(limits: QuotaLimits) -> Self {
        let authority = Authority::generate().unwrap();
        let server = Endpoint::server(&authority.issue("master-1", Role::Master).unwrap(), ANY_PORT).unwrap();
        server.services().bounds.set_limits(limits);
        server.serve_streams::<Hold, _>(|_, _, mut stream| async move {
            stream.sender.send(&()).await?;
            stream.sender.closed().await;
            drop(stream);
            Ok(())
        });
        Self { address: server.local_address(), authority, server }
    }

    fn member(&self, name: &str, role: Role) -> Endpoint {
        Endpoint::client(&self.authority.issue(name, role).unwrap(), Some(ANY_PORT.ip())).unwrap()
    }

    async fn hold(&self, from: &Endpoint, bytes: usize) -> Result<RpcStream, RpcError> {
        let mut stream = from.open::<Hold>(self.address, &vec![0; bytes].into()).await?;
        stream.receiver.receive().await.map(|()| stream)
    }

    /// Opens a stream with these bytes in the place of a request.
    async fn open_raw(&self, from: &Endpoint, bytes: &[u8]) -> RpcStream {
        let link = from.link(self.address, Lane::Control).await.unwrap();
        begin(&link, self.address, Hold::FORMAT, bytes.to_vec().into()).await.unwrap()
    }

    async fn await_used(&self, account: QuotaKey, amount: usize) {
        eventually(async || (self.server.services().bounds.used(&account) == amount).then_some(())).await;
    }
}

fn is_busy<T>(outcome: Result<T, RpcError>) -> bool {
    outcome.is_err_and(|error| error.is_transient() && error.to_string().contains("too many"))
}

fn announcing(length: usize) -> Vec<u8> {
    let opening = crate::rpc::request_header::request_header(
        Hold::FORMAT,
        crate::rpc::Release::OWN,
        crate::identity::Date { earliest_ms: 0, latest_ms: 0 },
    );
    [&opening[..], &(length as u32).to_le_bytes()].concat()
}

#[tokio::test]
async fn a_flood_of_streams_shuts_out_only_its_sender_and_only_while_it_lasts() {
    let stand = Stand::new(QuotaLimits { requests_per_member: 3, ..QuotaLimits::default() });
    let (ada, master) = ([(); 2].map(|()| stand.member("ada", Role::User)), stand.member("master-2", Role::Master));
    let mut held = Vec::new();
    for from in [&ada[0], &ada[1], &ada[0], &master, &master, &master, &master] {
        held.push(stand.hold(from, 0).await.unwrap());
    }
    assert!(is_busy(stand.hold(&ada[1], 0).await));
    stand.hold(&stand.member("bob", Role::User), 0).await.unwrap();
    drop(held);
    stand.await_used(QuotaKey::Requests("ada".into()), 0).await;
    stand.hold(&ada[1], 0).await.unwrap();
}

#[tokio::test]
async fn a_flood_of_connections_shuts_out_only_its_sender() {
    let stand = Stand::new(QuotaLimits { connections_per_member: 2, ..QuotaLimits::default() });
    let ada = [(); 3].map(|()| stand.member("ada", Role::User));
    for from in &ada[..2] {
        stand.hold(from, 0).await.unwrap();
    }
    assert!(is_busy(stand.hold(&ada[2], 0).await));
    stand.hold(&stand.member("bob", Role::User), 0).await.unwrap();
    ada[0].close();
    stand.await_used(QuotaKey::Connections("ada".into()), 1).await;
    stand.hold(&ada[2], 0).await.unwrap();
}

#[tokio::test]
async fn a_request_is_refused_by_its_announced_length_before_it_is_read() {
    let stand = Stand::new(QuotaLimits { large_request_bytes_per_member: 100_000, ..QuotaLimits::default() });
    let ada = stand.member("ada", Role::User);
    let oversized = stand.open_raw(&ada, &announcing(MAX_FRAME_BYTES + 1)).await.receiver.receive::<()>().await;
    assert!(matches!(oversized, Err(RpcError::Refused(_))), "{oversized:?}");

    let first = stand.hold(&ada, 60_000).await.unwrap();
    assert!(is_busy(stand.open_raw(&ada, &announcing(60_000)).await.receiver.receive::<()>().await));
    stand.hold(&ada, 100).await.unwrap();
    stand.hold(&stand.member("bob", Role::User), 60_000).await.unwrap();
    drop(first);
    stand.await_used(QuotaKey::RequestBytes("ada".into()), 0).await;
    stand.hold(&ada, 60_000).await.unwrap();
}

#[tokio::test]
async fn only_a_user_is_held_to_a_window_of_unread_bytes() {
    let (stand, piece) = (Stand::new(QuotaLimits::default()), Bytes::from(vec![0; 3 << 20]));
    let send_unread = async |name, role, bytes: u32| {
        let (from, mut held) = (stand.member(name, role), Vec::new());
        for _ in 0..=bytes as usize / piece.len() {
            let mut stream = stand.hold(&from, 0).await.unwrap();
            stream.sender.send_bytes(piece.clone()).await.unwrap();
            held.push(stream);
        }
    };
    tokio::select! {
        () = send_unread("ada", Role::User, USER_WINDOW_BYTES) => panic!("a user has sent more than the window"),
        () = send_unread("node-1", Role::Node, 2 * USER_WINDOW_BYTES) => {}
        () = tokio::time::sleep(DEADLINE) => panic!("a node is held up"),
    }
}

#[tokio::test]
async fn a_request_that_stops_short_is_given_up() {
    let stand = Stand::new(QuotaLimits { request_timeout: Duration::from_millis(50), ..QuotaLimits::default() });
    let (ada, opening) = (stand.member("ada", Role::User), announcing(60_000));
    for sent in [1, Format::HEADER_BYTES, opening.len()] {
        let mut stream = stand.open_raw(&ada, &opening[..sent]).await;
        let ended = tokio::time::timeout(DEADLINE, stream.receiver.receive::<()>()).await.unwrap();
        assert!(matches!(ended, Err(RpcError::Lost { .. })), "{ended:?}");
        stand.await_used(QuotaKey::Requests("ada".into()), 0).await;
    }
    stand.await_used(QuotaKey::RequestBytes("ada".into()), 0).await;
}

#[tokio::test]
async fn callers_that_never_finish_a_handshake_take_a_bounded_share() {
    let limits = QuotaLimits { unproven_handshakes: 2, handshake_timeout: DEADLINE, ..QuotaLimits::default() };
    let stand = Stand::new(limits);
    // This socket passes first packets on to the server, and nothing back.
    let (mute, mut packet) = (UdpSocket::bind(ANY_PORT).await.unwrap(), vec![0; 1 << 16]);
    let (caller, through) = (stand.member("ada", Role::User), mute.local_addr().unwrap());
    let dialling = tokio::spawn(async move {
        loop {
            let _unanswered = caller.link(through, Lane::Control).await;
        }
    });
    loop {
        let (length, from) = mute.recv_from(&mut packet).await.unwrap();
        if from != stand.address {
            mute.send_to(&packet[..length], stand.address).await.unwrap();
        } else if packet[0] & 0xf0 == 0xf0 {
            // A retry packet: the server keeps nothing for this caller until it answers.
            break;
        }
    }
    dialling.abort();
    assert!(stand.server.services().bounds.used(&QuotaKey::Handshakes) <= 2);
    stand.hold(&stand.member("bob", Role::User), 0).await.unwrap();
}

#[test]
fn one_address_cannot_take_all_handshakes() {
    let (bounds, [one, other, third]) = (Quotas::default(), [1, 2, 3].map(|last| IpAddr::from([127, 0, 0, last])));
    bounds.set_limits(QuotaLimits { handshakes: 3, handshakes_per_address: 2, ..QuotaLimits::default() });
    let taken = [one, one, one, other, third].map(|from| bounds.handshake(from));
    assert_eq!(taken.each_ref().map(Option::is_some), [true, true, false, true, false]);
    drop(taken);
    assert!(lock(&bounds.0).used.is_empty());
}

#[tokio::test]
async fn an_address_that_has_had_its_share_cannot_enrol() {
    let stand = Stand::new(QuotaLimits { enrolments_per_address: 1, ..QuotaLimits::default() });
    stand.server.serve_enrolment::<Hold, _>(|_| std::future::ready(Ok(()))).unwrap();
    let (cluster, secret) = (stand.authority.cluster_id(), InvitationSecret::generate());
    let token = JoinToken { cluster, secret, role: Role::Node, masters: vec![stand.address] };
    let bounds = &stand.server.services().bounds;
    let [own, _other] = [ANY_PORT.ip(), [127, 0, 0, 2].into()].map(|from| bounds.enrolment(from).unwrap());
    assert!(enrol::<Hold>(&token, &Bytes::new()).await.is_err());
    drop(own);
    eventually(async || enrol::<Hold>(&token, &Bytes::new()).await.ok()).await;
}
