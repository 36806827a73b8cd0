//! A node on a socket of its own, and tickets made here in a master's place.

use chunkmill_common::identity::Authority;
use chunkmill_common::testing::{ANY_PORT, DEADLINE};
use chunkmill_dfs_protocol::ticket::{TICKET_LIFE, TicketIssuer, TicketKey};
use chunkmill_dfs_state::Uptime;

use super::*;
use crate::store::tests::Fixture;

const CHUNK: u128 = 1;

struct ServerFixture {
    store: Fixture,
    authority: Authority,
    secret: TicketKey,
    node: NodeAddress,
}

const NOW: Uptime = Uptime(2 * TICKET_LIFE.as_millis() as u64);

async fn finish(mut stream: RpcStream, bytes: &[u8]) -> Result<(), ChainFault> {
    // The node may have refused already.
    let _ = ChunkPiece::written(bytes.to_vec().into()).send(&mut stream.sender).await;
    let _ = stream.sender.send(&ChunkFrame::End).await;
    stream.receiver.receive().await.unwrap()
}

impl ServerFixture {
    fn new() -> Self {
        let (store, authority, secret) = (Fixture::new(), Authority::generate().unwrap(), TicketKey::random());
        let endpoint = Endpoint::server(&authority.issue("node-1", Role::Node).unwrap(), ANY_PORT).unwrap();
        let ticket_key = NodeTicketKey::default();
        ticket_key.learn(TicketChecker { key: secret.of_node("node-1"), now: NOW });
        serve(&endpoint, store.open(), ticket_key);
        Self { store, authority, secret, node: NodeAddress::new("node-1", "rack", endpoint.local_address()) }
    }

    fn issuer(&self, bearer: &'static str) -> TicketIssuer<'static> {
        TicketIssuer { secret: self.secret, bearer, now: NOW }
    }

    fn member(&self, name: &str, role: Role) -> Endpoint {
        Endpoint::client(&self.authority.issue(name, role).unwrap(), Some(ANY_PORT.ip())).unwrap()
    }

    fn write_ticket(&self, issuer: TicketIssuer) -> Ticket {
        issuer.writing(ChunkId::from_u128(CHUNK).write(), vec![self.node.clone()]).ticket
    }

    fn read_ticket(&self, issuer: TicketIssuer, ranges: &[(u32, u32)]) -> Ticket {
        issuer.reading(ChunkId::from_u128(CHUNK), ranges.iter().map(|&(start, end)| start..end).collect(), [&self.node])
    }

    async fn begin(&self, from: &Endpoint, chain: Vec<NodeAddress>, ticket: Ticket) -> RpcStream {
        let request = ChunkRequest::Write { chunk: ChunkId::from_u128(CHUNK), chain, timeout: DEADLINE, ticket };
        from.open::<ChunkProtocol>(self.node.address, &request).await.unwrap()
    }

    async fn write(
        &self,
        from: &Endpoint,
        chain: Vec<NodeAddress>,
        ticket: Ticket,
        bytes: &[u8],
    ) -> Result<(), ChainFault> {
        finish(self.begin(from, chain, ticket).await, bytes).await
    }

    async fn read(&self, from: &Endpoint, ticket: Ticket, range: Range<u32>) -> Result<Vec<u8>, ReadFault> {
        let request =
            ChunkRequest::Read { chunk: ChunkId::from_u128(CHUNK), start: range.start, end: range.end, ticket };
        let mut receiver = from.open::<ChunkProtocol>(self.node.address, &request).await.unwrap().receiver;
        match receiver.receive().await.unwrap() {
            ChunkFrame::Piece { length, crcs } => {
                Ok(ChunkPiece::receive(&mut receiver, length, &crcs).await.unwrap().unwrap().bytes().to_vec())
            }
            ChunkFrame::Unreadable(fault) => Err(fault),
            ChunkFrame::End => panic!("a read has no end frame"),
        }
    }
}

#[tokio::test]
async fn a_chunk_is_sealed_only_if_it_matches_its_writers_checksums_and_is_ended() {
    let fixture = ServerFixture::new();
    let writer = fixture.member("ada", Role::User);
    for (sent, is_ended, is_sealed) in [("dada", true, false), ("data", false, false), ("data", true, true)] {
        let mut stream =
            fixture.begin(&writer, vec![fixture.node.clone()], fixture.write_ticket(fixture.issuer("ada"))).await;
        stream.sender.send(&ChunkFrame::Piece { length: 4, crcs: vec![crc32fast::hash(b"data")] }).await.unwrap();
        stream.sender.send_bytes(sent.into()).await.unwrap();
        if is_ended {
            // The node may have refused the piece already.
            let _ = stream.sender.send(&ChunkFrame::End).await;
        }
        stream.sender.finish();
        let permission: Result<(), ChainFault> = stream.receiver.receive().await.unwrap();
        assert_eq!(
            (permission.is_ok(), fixture.store.count("chunks")),
            (is_sealed, is_sealed.into()),
            "{sent}, {is_ended}"
        );
    }
}

#[tokio::test]
async fn no_role_writes_without_a_ticket_of_its_own_for_this_write_and_chain() {
    let fixture = ServerFixture::new();
    let (ada, here) = (|| fixture.issuer("ada"), || vec![fixture.node.clone()]);
    let other_node = NodeAddress::new("node-0", "rack", fixture.node.address);
    let (write, other_write) = (ChunkId::from_u128(CHUNK).write(), ChunkId::from_u128(1 << 40).write());
    let second_in_chain = || ada().writing(write, vec![other_node.clone(), fixture.node.clone()]).ticket;
    for &role in Role::ALL {
        let caller = fixture.member("ada", role);
        for (chain, ticket, why) in [
            (here(), fixture.write_ticket(TicketIssuer { secret: TicketKey::random(), ..ada() }), BadTicket::Unsealed),
            (here(), ada().writing(write, vec![other_node.clone()]).ticket, BadTicket::Unsealed),
            (here(), fixture.write_ticket(TicketIssuer { now: Uptime(0), ..ada() }), BadTicket::Expired),
            (here(), fixture.write_ticket(fixture.issuer("bob")), BadTicket::OtherBearer),
            (here(), second_in_chain(), BadTicket::OtherBearer),
            (here(), ada().writing(other_write, here()).ticket, BadTicket::OutOfScope),
            (here(), fixture.read_ticket(ada(), &[(0, 4)]), BadTicket::OutOfScope),
            (vec![fixture.node.clone(), other_node.clone()], fixture.write_ticket(ada()), BadTicket::OutOfScope),
        ] {
            let refusal = ChainFault::Refused { node: "node-1".into(), why };
            assert_eq!(fixture.write(&caller, chain, ticket, b"data").await, Err(refusal), "{role}");
        }
    }
    assert_eq!(fixture.store.count("chunks"), 0);
    assert_eq!(fixture.write(&fixture.member("node-0", Role::Node), here(), second_in_chain(), b"data").await, Ok(()));
}

#[tokio::test]
async fn a_reader_sees_only_the_bytes_that_its_ticket_covers() {
    let fixture = ServerFixture::new();
    let (ada, writer) = (|| fixture.issuer("ada"), fixture.member("ada", Role::User));
    fixture.write(&writer, vec![fixture.node.clone()], fixture.write_ticket(ada()), b"0123456789").await.unwrap();

    for &role in Role::ALL {
        let caller = fixture.member("ada", role);
        let parts = fixture.read_ticket(ada(), &[(7, 9), (2, 3), (3, 4)]);
        assert_eq!(fixture.read(&caller, parts, 2..9).await.unwrap(), b"\0\x0023\0\0\x0078\0");
        assert_eq!(fixture.read(&caller, fixture.read_ticket(ada(), &[(0, 10)]), 0..10).await.unwrap(), b"0123456789");
        let other_chunk =
            ada().reading(ChunkId::from_u128(CHUNK + 1), std::iter::once(0..10).collect(), [&fixture.node]);
        for (ticket, why) in [
            (
                fixture.read_ticket(TicketIssuer { secret: TicketKey::random(), ..ada() }, &[(0, 10)]),
                BadTicket::Unsealed,
            ),
            (fixture.read_ticket(TicketIssuer { now: NOW + 2 * TICKET_LIFE, ..ada() }, &[(0, 10)]), BadTicket::Expired),
            (fixture.read_ticket(TicketIssuer { now: Uptime(0), ..ada() }, &[(0, 10)]), BadTicket::Expired),
            (fixture.read_ticket(fixture.issuer("bob"), &[(0, 10)]), BadTicket::OtherBearer),
            (other_chunk, BadTicket::OutOfScope),
            (fixture.write_ticket(ada()), BadTicket::OutOfScope),
        ] {
            assert_eq!(fixture.read(&caller, ticket.clone(), 0..10).await, Err(ReadFault::Refused(why)), "{role}");
            let verify = ChunkRequest::Verify { chunk: ChunkId::from_u128(CHUNK), ticket };
            assert_eq!(
                caller.call::<ChunkProtocol>(fixture.node.address, &verify, DEADLINE).await,
                Ok(VerifyResult::Bad)
            );
        }
        let no_bytes = fixture.read_ticket(ada(), &[]);
        assert_eq!(
            fixture.read(&caller, no_bytes.clone(), 0..10).await,
            Err(ReadFault::Refused(BadTicket::OutOfScope))
        );
        let verify = ChunkRequest::Verify { chunk: ChunkId::from_u128(CHUNK), ticket: no_bytes };
        assert_eq!(
            caller.call::<ChunkProtocol>(fixture.node.address, &verify, DEADLINE).await,
            Ok(VerifyResult::Whole)
        );
        let chunk = ChunkId::from_u128(CHUNK + 1);
        let verify = ChunkRequest::Verify { chunk, ticket: ada().reading(chunk, Vec::new(), [&fixture.node]) };
        assert_eq!(
            caller.call::<ChunkProtocol>(fixture.node.address, &verify, DEADLINE).await,
            Ok(VerifyResult::NotHeld)
        );
    }
}

#[tokio::test]
async fn only_a_node_writes_a_chunk_that_passes_for_a_compacted_one() {
    let fixture = ServerFixture::new();
    let chunk = ChunkId::from_u128(CHUNK).write().compacted_chunk();
    for &role in Role::ALL {
        let (chain, ticket) = (vec![fixture.node.clone()], fixture.write_ticket(fixture.issuer("ada")));
        let (writer, request) =
            (fixture.member("ada", role), ChunkRequest::Write { chunk, chain, timeout: DEADLINE, ticket });
        let stream = writer.open::<ChunkProtocol>(fixture.node.address, &request).await.unwrap();
        let refusal = ChainFault::Refused { node: "node-1".into(), why: BadTicket::OutOfScope };
        assert_eq!(finish(stream, b"data").await.err(), Some(refusal).filter(|_| role != Role::Node), "{role}");
    }
}
