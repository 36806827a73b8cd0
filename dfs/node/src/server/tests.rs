//! A node on a socket of its own, and tickets made here in a master's place.

use chunkmill_common::identity::Authority;
use chunkmill_common::testing::{ANY_PORT, DEADLINE};
use chunkmill_dfs_protocol::ticket::{Issuer, Key, TICKET_LIFE};
use chunkmill_dfs_state::Uptime;

use super::*;
use crate::tests::Bench;

const CHUNK: u128 = 1;

struct Stand {
    bench: Bench,
    authority: Authority,
    secret: Key,
    node: NodeAddress,
}

const NOW: Uptime = Uptime(2 * TICKET_LIFE.as_millis() as u64);

async fn finish(mut stream: Stream, bytes: &[u8]) -> Result<(), ChainFault> {
    // The node may have refused already.
    let _ = Piece::written(bytes.to_vec().into()).send(&mut stream.sender).await;
    let _ = stream.sender.send(&Frame::End).await;
    stream.receiver.receive().await.unwrap()
}

impl Stand {
    fn new() -> Self {
        let (bench, authority, secret) = (Bench::new(), Authority::generate().unwrap(), Key::random());
        let endpoint = Endpoint::server(&authority.issue("node-1", Role::Node).unwrap(), ANY_PORT).unwrap();
        let gate = Gate::default();
        gate.learn(Checker { key: secret.of_node("node-1"), now: NOW });
        serve(&endpoint, bench.open(), gate);
        Self { bench, authority, secret, node: NodeAddress::new("node-1", "rack", endpoint.local_address()) }
    }

    fn issuer(&self, bearer: &'static str) -> Issuer<'static> {
        Issuer { secret: self.secret, bearer, now: NOW }
    }

    fn member(&self, name: &str, role: Role) -> Endpoint {
        Endpoint::client(&self.authority.issue(name, role).unwrap(), Some(ANY_PORT.ip())).unwrap()
    }

    fn write_ticket(&self, issuer: Issuer) -> Ticket {
        issuer.writing(ChunkId::from_u128(CHUNK).write(), vec![self.node.clone()]).ticket
    }

    fn read_ticket(&self, issuer: Issuer, ranges: &[(u32, u32)]) -> Ticket {
        issuer.reading(ChunkId::from_u128(CHUNK), ranges.iter().map(|&(start, end)| start..end).collect(), [&self.node])
    }

    async fn begin(&self, from: &Endpoint, chain: Vec<NodeAddress>, ticket: Ticket) -> Stream {
        let request = Request::Write { chunk: ChunkId::from_u128(CHUNK), chain, patience: DEADLINE, ticket };
        from.open::<Chunks>(self.node.address, &request).await.unwrap()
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
        let request = Request::Read { chunk: ChunkId::from_u128(CHUNK), start: range.start, end: range.end, ticket };
        let mut receiver = from.open::<Chunks>(self.node.address, &request).await.unwrap().receiver;
        match receiver.receive().await.unwrap() {
            Frame::Piece { length, crcs } => {
                Ok(Piece::receive(&mut receiver, length, &crcs).await.unwrap().unwrap().bytes().to_vec())
            }
            Frame::Unreadable(fault) => Err(fault),
            Frame::End => panic!("a read has no end frame"),
        }
    }
}

#[tokio::test]
async fn a_chunk_is_sealed_only_if_it_matches_its_writers_checksums_and_is_ended() {
    let stand = Stand::new();
    let writer = stand.member("ada", Role::User);
    for (sent, is_ended, is_sealed) in [("dada", true, false), ("data", false, false), ("data", true, true)] {
        let mut stream = stand.begin(&writer, vec![stand.node.clone()], stand.write_ticket(stand.issuer("ada"))).await;
        stream.sender.send(&Frame::Piece { length: 4, crcs: vec![crc32fast::hash(b"data")] }).await.unwrap();
        stream.sender.send_bytes(sent.into()).await.unwrap();
        if is_ended {
            // The node may have refused the piece already.
            let _ = stream.sender.send(&Frame::End).await;
        }
        stream.sender.finish();
        let verdict: Result<(), ChainFault> = stream.receiver.receive().await.unwrap();
        assert_eq!((verdict.is_ok(), stand.bench.count("chunks")), (is_sealed, is_sealed.into()), "{sent}, {is_ended}");
    }
}

#[tokio::test]
async fn no_role_writes_without_a_ticket_of_its_own_for_this_write_and_chain() {
    let stand = Stand::new();
    let (ada, here) = (|| stand.issuer("ada"), || vec![stand.node.clone()]);
    let other_node = NodeAddress::new("node-2", "rack", stand.node.address);
    let (write, other_write) = (ChunkId::from_u128(CHUNK).write(), ChunkId::from_u128(1 << 40).write());
    let second_in_chain = || ada().writing(write, vec![other_node.clone(), stand.node.clone()]).ticket;
    for &role in Role::ALL {
        let caller = stand.member("ada", role);
        for (chain, ticket, why) in [
            (here(), stand.write_ticket(Issuer { secret: Key::random(), ..ada() }), BadTicket::Unsealed),
            (here(), ada().writing(write, vec![other_node.clone()]).ticket, BadTicket::Unsealed),
            (here(), stand.write_ticket(Issuer { now: Uptime(0), ..ada() }), BadTicket::Expired),
            (here(), stand.write_ticket(stand.issuer("bob")), BadTicket::OtherBearer),
            (here(), second_in_chain(), BadTicket::OtherBearer),
            (here(), ada().writing(other_write, here()).ticket, BadTicket::OutOfScope),
            (here(), stand.read_ticket(ada(), &[(0, 4)]), BadTicket::OutOfScope),
            (vec![stand.node.clone(), other_node.clone()], stand.write_ticket(ada()), BadTicket::OutOfScope),
        ] {
            let refusal = ChainFault::Refused { node: "node-1".into(), why };
            assert_eq!(stand.write(&caller, chain, ticket, b"data").await, Err(refusal), "{role}");
        }
    }
    assert_eq!(stand.bench.count("chunks"), 0);
    assert_eq!(stand.write(&stand.member("node-2", Role::Node), here(), second_in_chain(), b"data").await, Ok(()));
}

#[tokio::test]
async fn a_reader_sees_only_the_bytes_that_its_ticket_covers() {
    let stand = Stand::new();
    let (ada, writer) = (|| stand.issuer("ada"), stand.member("ada", Role::User));
    stand.write(&writer, vec![stand.node.clone()], stand.write_ticket(ada()), b"0123456789").await.unwrap();

    for &role in Role::ALL {
        let caller = stand.member("ada", role);
        let parts = stand.read_ticket(ada(), &[(7, 9), (2, 3), (3, 4)]);
        assert_eq!(stand.read(&caller, parts, 2..9).await.unwrap(), b"\0\x0023\0\0\x0078\0");
        assert_eq!(stand.read(&caller, stand.read_ticket(ada(), &[(0, 10)]), 0..10).await.unwrap(), b"0123456789");
        let other_chunk = ada().reading(ChunkId::from_u128(CHUNK + 1), std::iter::once(0..10).collect(), [&stand.node]);
        for (ticket, why) in [
            (stand.read_ticket(Issuer { secret: Key::random(), ..ada() }, &[(0, 10)]), BadTicket::Unsealed),
            (stand.read_ticket(Issuer { now: NOW + 2 * TICKET_LIFE, ..ada() }, &[(0, 10)]), BadTicket::Expired),
            (stand.read_ticket(Issuer { now: Uptime(0), ..ada() }, &[(0, 10)]), BadTicket::Expired),
            (stand.read_ticket(stand.issuer("bob"), &[(0, 10)]), BadTicket::OtherBearer),
            (other_chunk, BadTicket::OutOfScope),
            (stand.write_ticket(ada()), BadTicket::OutOfScope),
        ] {
            assert_eq!(stand.read(&caller, ticket.clone(), 0..10).await, Err(ReadFault::Refused(why)), "{role}");
            let verify = Request::Verify { chunk: ChunkId::from_u128(CHUNK), ticket };
            assert_eq!(caller.call::<Chunks>(stand.node.address, &verify, DEADLINE).await, Ok(Finding::Bad));
        }
        let no_bytes = stand.read_ticket(ada(), &[]);
        assert_eq!(stand.read(&caller, no_bytes.clone(), 0..10).await, Err(ReadFault::Refused(BadTicket::OutOfScope)));
        let verify = Request::Verify { chunk: ChunkId::from_u128(CHUNK), ticket: no_bytes };
        assert_eq!(caller.call::<Chunks>(stand.node.address, &verify, DEADLINE).await, Ok(Finding::Whole));
        let chunk = ChunkId::from_u128(CHUNK + 1);
        let verify = Request::Verify { chunk, ticket: ada().reading(chunk, Vec::new(), [&stand.node]) };
        assert_eq!(caller.call::<Chunks>(stand.node.address, &verify, DEADLINE).await, Ok(Finding::NotHeld));
    }
}

#[tokio::test]
async fn only_a_node_writes_a_chunk_that_passes_for_a_compacted_one() {
    let stand = Stand::new();
    let chunk = ChunkId::from_u128(CHUNK).write().compacted_chunk();
    for &role in Role::ALL {
        let (chain, ticket) = (vec![stand.node.clone()], stand.write_ticket(stand.issuer("ada")));
        let (writer, request) =
            (stand.member("ada", role), Request::Write { chunk, chain, patience: DEADLINE, ticket });
        let stream = writer.open::<Chunks>(stand.node.address, &request).await.unwrap();
        let refusal = ChainFault::Refused { node: "node-1".into(), why: BadTicket::OutOfScope };
        assert_eq!(finish(stream, b"data").await.err(), Some(refusal).filter(|_| role != Role::Node), "{role}");
    }
}
