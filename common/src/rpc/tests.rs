//! Requests between real endpoints on the loopback interface.

use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::SystemTime;

use bytes::Bytes;

use super::*;
use crate::identity::{Authority, Credentials, MasterAddress, NewKey};
use crate::task::lock;
use crate::testing::{ANY_PORT, DEADLINE, UdpRelay, eventually, rebind};

/// Answers with the caller's name and role, and the request.
struct Echo;

impl Protocol for Echo {
    const FORMAT: Format = Format::protocol("echo protocol", *b"ECHO");
    const CALLERS: &'static [Role] = &[Role::Admin];
    type Request = Bytes;
    type Response = (Identity, Bytes);
}

/// Sends zeros for as long as anyone listens.
struct Flood;

impl Protocol for Flood {
    const FORMAT: Format = Format::protocol("flood protocol", *b"FLOD");
    const CALLERS: &'static [Role] = Role::ALL;
    const LANE: Lane = Lane::Bulk;
    type Request = ();
    type Response = ();
}

struct Pair {
    authority: Authority,
    credentials: Credentials,
    server: Endpoint,
    address: SocketAddr,
    client: Endpoint,
}

fn client(authority: &Authority, role: Role) -> Endpoint {
    Endpoint::client(&authority.issue("ada", role).unwrap(), Some(ANY_PORT.ip())).unwrap()
}

fn serve_echo(server: &Endpoint) {
    server.serve::<Echo, _>(|caller, bytes| async move { (Identity::clone(&caller), bytes) });
}

fn pair() -> Pair {
    let authority = Authority::generate().unwrap();
    let credentials = authority.issue("master-1", Role::Master).unwrap();
    let server = Endpoint::server(&credentials, ANY_PORT).unwrap();
    Pair { address: server.local_address(), client: client(&authority, Role::Admin), authority, credentials, server }
}

fn echoing_pair() -> Pair {
    let pair = pair();
    serve_echo(&pair.server);
    pair
}

async fn echo(client: &Endpoint, address: SocketAddr, length: usize) -> Result<Identity, RpcError> {
    let sent: Bytes = (0..length).map(|index| (index % 251) as u8).collect();
    let (caller, returned) = client.call::<Echo>(address, &sent, DEADLINE).await?;
    assert!(returned == sent);
    Ok(caller)
}

fn masters(client: Endpoint, addresses: &[SocketAddr]) -> Masters {
    Masters::new(
        client,
        addresses.iter().map(|&address| MasterAddress { name: address.to_string(), address }).collect(),
    )
}

#[tokio::test]
async fn a_handler_knows_its_caller_and_other_roles_never_reach_it() {
    let Pair { authority, address, client: admin, server: _server, .. } = echoing_pair();
    assert_eq!(echo(&admin, address, 10).await, Ok(Identity { name: "ada".into(), role: Role::Admin }));
    for role in [Role::User, Role::Node, Role::Master] {
        let error = echo(&client(&authority, role), address, 10).await.unwrap_err();
        assert!(error.to_string().contains("does not allow"), "{error}");
    }
}

#[tokio::test]
async fn members_of_another_cluster_are_refused() {
    let pair = echoing_pair();
    let error = echo(&client(&Authority::generate().unwrap(), Role::Admin), pair.address, 1).await.unwrap_err();
    assert!(error.to_string().contains("not of the same cluster"), "{error}");

    // This caller trusts the server, so it is the server that must turn it away.
    let (folder, other) = (tempfile::tempdir().unwrap(), Authority::generate().unwrap());
    let masters = vec![MasterAddress { name: "master-1".into(), address: pair.address }];
    let credentials = other.issue("eve", Role::Admin).unwrap();
    crate::identity::ClusterFolder { masters, bind: None, credentials }.save(&folder).unwrap();
    pair.authority.save(&folder).unwrap();
    let mixed = crate::identity::ClusterFolder::load(&folder).unwrap().credentials;
    let outcome = echo(&Endpoint::client(&mixed, Some(ANY_PORT.ip())).unwrap(), pair.address, 1).await;
    assert!(matches!(outcome, Err(RpcError::Refused(_))), "{outcome:?}");
}

#[tokio::test]
async fn another_release_is_refused_by_name_in_both_directions() {
    let Pair { address: peer, client, server, .. } = echoing_pair();
    assert_eq!(client.compare_release::<Echo>(peer).await, Ok(None));
    let release = Release::of("7.0.1");
    server.simulate_release(release);
    assert_eq!(client.compare_release::<Flood>(peer).await, Ok(Some(release)));
    let error = echo(&client, peer, 1).await.unwrap_err().to_string();
    assert!(error.contains("runs Chunkmill 7.0.1") && error.contains(&Release::OWN.to_string()), "{error}");

    client.simulate_release(Release::of("7.0.2"));
    assert_eq!(echo(&client, peer, 1).await, Err(RpcError::OtherRelease { peer, release }));
    client.simulate_release(release);
    echo(&client, peer, 1).await.unwrap();
}

#[tokio::test]
async fn the_first_release_is_refused_in_words_that_it_knows_and_is_known_by_its_own_refusal() {
    let Pair { address: peer, client, server: _server, .. } = echoing_pair();
    let (link, request) = (client.link(peer, Lane::Control).await.unwrap(), b"ECHO\x01\x00\x01\x00\x00\x00\x00");
    let mut stream = endpoint::begin(&link, peer, Echo::FORMAT, request[..].into()).await.unwrap();
    assert_eq!(stream.receiver.quic.received_reset().await, Ok(Some(3u32.into())));
    let refusal = error::ResetCode::explain(0x1_0001u32.into(), peer, Echo::FORMAT);
    assert_eq!(refusal, RpcError::OtherRelease { peer, release: Release::of("0.1.0") });
}

#[tokio::test]
async fn a_request_passes_a_minority_of_masters_of_another_release_and_fails_at_a_majority() {
    let pair = pair();
    let start = |name| Endpoint::server(&pair.authority.issue(name, Role::Master).unwrap(), ANY_PORT).unwrap();
    let servers = ["a", "b", "c"].map(start);
    servers.iter().for_each(|server| server.serve_leader::<Flood, _>(|_, _, ()| async { Ok(()) }));
    let call = async || {
        masters(pair.client.clone(), &servers.each_ref().map(Endpoint::local_address)).call::<Flood>(&()).await
    };
    servers[0].simulate_release(Release::of("7.0.1"));
    assert_eq!(call().await, Ok(()));
    servers[1].simulate_release(Release::of("7.0.1"));
    assert!(matches!(call().await, Err(RpcError::OtherRelease { .. })));
}

#[tokio::test]
async fn a_certificate_is_refused_after_its_end_but_not_before_its_start() {
    let (pair, now, day) = (echoing_pair(), SystemTime::now(), Duration::from_secs(86_400));
    let certified = |role, life| {
        let (key, identity) = (NewKey::generate().unwrap(), Identity { name: "ada".into(), role });
        let certificate = pair.authority.sign_for(&identity, key.public(), life).unwrap();
        key.certified(pair.authority.certificate().to_owned(), certificate).unwrap()
    };
    for (life, is_current) in [(now + 40 * day..now + 70 * day, true), (now - 31 * day..now - day, false)] {
        let caller = Endpoint::client(&certified(Role::Admin, life.clone()), Some(ANY_PORT.ip())).unwrap();
        assert_eq!(echo(&caller, pair.address, 1).await.err(), (!is_current).then_some(RpcError::Expired));
        let server = Endpoint::server(&certified(Role::Node, life), ANY_PORT).unwrap();
        serve_echo(&server);
        assert_eq!(echo(&pair.client, server.local_address(), 1).await.is_ok(), is_current);
    }
}

#[test]
fn a_master_that_calls_itself_has_one_vote_on_the_date() {
    let (authority, key) = (Authority::generate().unwrap(), NewKey::generate().unwrap());
    let (now, day) = (SystemTime::now(), Duration::from_secs(86_400));
    let identity = |name: &str| Identity { name: name.into(), role: Role::Master };
    // By its certificate, this machine's clock is 40 days ahead.
    let certificate = authority.sign_for(&identity("own"), key.public(), now - 40 * day..now - 10 * day).unwrap();
    let master = key.certified(authority.certificate().to_owned(), certificate).unwrap();
    master.hear_clock(&identity("own"), master.own_clock());
    assert!(master.date().earliest() < now - 39 * day);
    master.hear_clock(&identity("other"), master.own_clock());
    assert!(master.date().earliest() > now - day);
}

#[tokio::test]
async fn oversized_and_malformed_requests_are_refused() {
    let pair = echoing_pair();
    let huge = Bytes::from(vec![0; MAX_FRAME_BYTES]);
    assert!(matches!(pair.client.call::<Echo>(pair.address, &huge, DEADLINE).await, Err(RpcError::TooLarge { .. })));

    let link = pair.client.link(pair.address, Lane::Control).await.unwrap();
    for body in [&b"\xff\xff\xff\xff"[..], b"\x01\x00\x00\x00\x09"] {
        let opening = [&pair.client.request_header(Echo::FORMAT), body].concat().into();
        let mut stream = endpoint::begin(&link, pair.address, Echo::FORMAT, opening).await.unwrap();
        assert!(matches!(stream.receiver.receive::<()>().await, Err(RpcError::Refused(_))));
    }
    echo(&pair.client, pair.address, 10).await.unwrap();
}

#[tokio::test]
async fn control_requests_pass_bulk_transfers_that_fill_every_window_and_stream() {
    let pair = echoing_pair();
    pair.server.serve_streams::<Flood, _>(|_, (), mut stream| async move {
        stream.receiver.receive::<()>().await?;
        loop {
            stream.sender.send_bytes(vec![0; 1 << 20].into()).await?;
        }
    });
    let mut unread = Vec::new();
    for _ in 0..1024 {
        unread.push(pair.client.open::<Flood>(pair.address, &()).await.unwrap());
    }
    for stream in &mut unread[..4] {
        stream.sender.send(&()).await.unwrap();
        stream.receiver.receive_bytes(1).await.unwrap();
    }
    echo(&pair.client, pair.address, 10).await.unwrap();
}

#[tokio::test]
async fn a_path_that_drops_large_packets_still_works() {
    let pair = echoing_pair();
    let narrow = UdpRelay::to(pair.address).await;
    narrow.drop_packets_over(1400);
    echo(&pair.client, narrow.address, 1 << 20).await.unwrap();

    let narrowing = UdpRelay::to(pair.address).await;
    let connection = pair.client.link(narrowing.address, Lane::Control).await.unwrap().connection;
    eventually(async || (connection.stats().path.current_mtu > 6000).then_some(())).await;
    narrowing.drop_packets_over(1400);
    echo(&pair.client, narrowing.address, 1 << 20).await.unwrap();
}

#[tokio::test]
async fn a_restarted_peer_resets_its_old_connections() {
    let Pair { credentials, server, address, client, .. } = echoing_pair();
    let relay = UdpRelay::to(address).await;
    echo(&client, relay.address, 10).await.unwrap();
    let old = client.link(relay.address, Lane::Control).await.unwrap().connection;

    // With its goodbye lost, a closed endpoint is as good as a killed one.
    relay.drop_packets_over(0);
    server.close();
    drop(server);
    serve_echo(&rebind(&credentials, address).await);
    relay.drop_packets_over(usize::MAX);

    assert!(echo(&client, relay.address, 10).await.unwrap_err().is_transient());
    assert_eq!(old.close_reason(), Some(quinn::ConnectionError::Reset));
    echo(&client, relay.address, 10).await.unwrap();
}

#[tokio::test]
async fn a_receive_that_is_cancelled_loses_nothing() {
    let pair = pair();
    pair.server.serve_streams::<Flood, _>(|_, (), mut stream| async move {
        for number in 0..20u8 {
            stream.sender.send(&Bytes::from(vec![number; 100_000])).await?;
        }
        Ok(())
    });
    let mut stream = pair.client.open::<Flood>(pair.address, &()).await.unwrap();
    let mut received = Vec::new();
    loop {
        match futures_util::FutureExt::now_or_never(stream.receiver.next::<Bytes>()) {
            Some(Ok(None)) => break,
            Some(frame) => received.push(frame.unwrap().unwrap()),
            None => tokio::task::yield_now().await,
        }
    }
    assert!(received == (0..20u8).map(|number| vec![number; 100_000]).collect::<Vec<_>>());
}

#[tokio::test]
async fn retries_follow_redirects_under_one_request_id() {
    let pair = pair();
    let follower = Endpoint::server(&pair.authority.issue("master-2", Role::Master).unwrap(), ANY_PORT).unwrap();
    let seen = Arc::new(Mutex::new(Vec::new()));
    for (server, leads) in [(&follower, false), (&pair.server, true)] {
        let (seen, leader) = (seen.clone(), Some(pair.address));
        server.serve_leader::<Flood, _>(move |_, id, ()| {
            lock(&seen).push((leads, id.session, id.sequence));
            std::future::ready(if leads { Ok(()) } else { Err(NotLeader { leader }) })
        });
    }
    let masters = masters(pair.client, &[follower.local_address()]);
    masters.call::<Flood>(&()).await.unwrap();
    masters.call::<Flood>(&()).await.unwrap();
    let seen = lock(&seen);
    let session = seen[0].1;
    assert_eq!(*seen, [(false, session, 0), (true, session, 0), (true, session, 1)]);
}

#[tokio::test]
async fn a_request_leaves_a_master_that_hangs_as_soon_as_another_leads() {
    let pair = pair();
    pair.server.serve_leader::<Flood, _>(|_, _, ()| std::future::pending());
    let successor = Endpoint::server(&pair.authority.issue("master-2", Role::Master).unwrap(), ANY_PORT).unwrap();
    successor.serve::<AwaitLeading, _>(|_, ()| async {});
    successor.serve_leader::<Flood, _>(|_, _, ()| async { Ok(()) });
    let masters = masters(pair.client, &[pair.address, successor.local_address()]);
    assert_eq!(masters.call::<Flood>(&()).await, Ok(()));
    assert_eq!(masters.leader(), Some(successor.local_address()));
}

#[test]
fn the_packet_limit_is_read_as_people_write_it() {
    let limit = |text: &str| transport::datagram_limit(Some(text.into()));
    assert_eq!((limit(" 1452\r"), limit("")), (Ok(1452), transport::datagram_limit(None)));
    for bad in ["1199", "32701", "large"] {
        assert!(limit(bad).unwrap_err().to_string().contains("CHUNKMILL_MAX_PACKET"));
    }
}

/// Connects through a relay, and sends a megabyte each way once the ends have found packets of at least these sizes.
/// Returns the sizes that they use after that.
async fn packet_sizes(client_limit: u16, server_limit: u16, path_limit: usize, at_least: [u16; 2]) -> [u16; 2] {
    let credentials = pair().credentials;
    let server = transport::open_limited(&credentials, ANY_PORT, true, server_limit).unwrap();
    let client = transport::open_limited(&credentials, ANY_PORT, false, client_limit).unwrap();
    let relay = UdpRelay::to(server.local_addr().unwrap()).await;
    relay.drop_packets_over(path_limit);
    let dialling = client.connect(relay.address, crate::identity::SERVER_NAME).unwrap();
    let (dialled, accepted) = tokio::join!(dialling, async { server.accept().await.unwrap().await });
    let ends = [dialled.unwrap(), accepted.unwrap()];
    let sizes = || ends.each_ref().map(|end| end.stats().path.current_mtu);
    eventually(async || (sizes()[0] >= at_least[0] && sizes()[1] >= at_least[1]).then_some(())).await;

    let sent = Vec::from_iter((0..1 << 20).map(|index| (index % 251) as u8));
    let (mut request, mut response) = ends[0].open_bi().await.unwrap();
    request.write_all(&sent).await.unwrap();
    request.finish().unwrap();
    let (mut answer, mut asked) = ends[1].accept_bi().await.unwrap();
    answer.write_all(&asked.read_to_end(sent.len()).await.unwrap()).await.unwrap();
    answer.finish().unwrap();
    assert!(response.read_to_end(sent.len()).await.unwrap() == sent);
    sizes()
}

#[tokio::test]
async fn large_packets_cross_an_ethernet_in_fragments() {
    packet_sizes(1452, 1452, 1452, [5700; 2]).await;
}

#[tokio::test]
async fn packets_stay_whole_on_a_path_that_is_too_narrow_for_the_fragments() {
    assert!(packet_sizes(1452, 1452, 1400, [1350; 2]).await.iter().all(|&size| size <= 1400));
}

#[tokio::test]
async fn a_packet_limit_holds_in_both_directions() {
    // The server would send any packet whole, and its first probe would be for 3,486 bytes.
    let [_, of_server] = packet_sizes(1452, 32_700, usize::MAX, [5700, 1400]).await;
    assert!(of_server <= 1452);
}

#[tokio::test]
async fn a_cluster_that_is_not_running_is_reported_as_that() {
    let silent = std::net::UdpSocket::bind(ANY_PORT).unwrap();
    let masters = masters(pair().client, &[silent.local_addr().unwrap()]);
    assert!(matches!(masters.call::<Flood>(&()).await, Err(RpcError::NoCluster { .. })));
}
