//! The chunk protocol's serving side.

use std::sync::Arc;
use std::time::Duration;

use chunkmill_common::identity::Role;
use chunkmill_common::rpc::{Caller, Endpoint, Receiver, RpcError, Sender, Stream};

use super::chain::Relay;
use super::replica::LocalReplica;
use super::store::Store;
use crate::task::Task;
use crate::transfer::{BLOCK_BYTES, ChainFault, Chunks, Frame, Piece, ReadFault, Request};
use crate::{ChunkId, MAX_REPLICAS, NodeAddress};

pub(super) fn serve(endpoint: &Endpoint, store: Arc<Store>) {
    let own = endpoint.clone();
    endpoint.serve_streams::<Chunks, _>(move |caller, request, Stream { mut sender, mut receiver }| {
        let (endpoint, store) = (own.clone(), store.clone());
        async move {
            match request {
                Request::Write { chunk, chain, patience } => {
                    let write = Write { endpoint, store, caller, chunk, chain, patience };
                    sender.send(&write.run(&mut receiver).await).await
                }
                Request::Read { chunk, start, end } => read(store, chunk, start, end, &mut sender).await,
                Request::Verify { chunk } => sender.send(&Task::blocking(move || store.verify(chunk)).await).await,
            }
        }
    });
}

struct Write {
    endpoint: Endpoint,
    store: Arc<Store>,
    caller: Caller,
    chunk: ChunkId,
    chain: Vec<NodeAddress>,
    patience: Duration,
}

impl Write {
    /// The next piece may be long in coming, as from a pipe. The wait ends with the sender's connection.
    async fn run(self, receiver: &mut Receiver) -> Result<(), ChainFault> {
        let name = &self.endpoint.identity().name;
        let rest = match self.chain.split_first() {
            Some((first, rest)) if first.name == *name && rest.len() < MAX_REPLICAS.into() => rest,
            _ => return Err(self.link_fault(format_args!("its address now belongs to {name}"))),
        };
        let mut relay = Relay::open(self.store.clone(), &self.endpoint, self.chunk, rest, self.patience).await?;
        loop {
            let piece = match receiver.receive().await.map_err(|error| self.link_fault(error))? {
                Frame::Piece { length, crcs } => Piece::receive(receiver, length, &crcs).await,
                Frame::End => return relay.finish().await,
                Frame::Unreadable(fault) => return Err(self.link_fault(fault)),
            };
            let piece = piece.map_err(|error| self.link_fault(error))?;
            relay = relay.push(piece.ok_or_else(|| self.link_fault("a block failed its checksum"))?).await?;
        }
    }

    fn link_fault(&self, reason: impl ToString) -> ChainFault {
        let from = (self.caller.role == Role::Node).then(|| self.caller.name.clone());
        let to = self.chain.first().map_or(&self.endpoint.identity().name, |first| &first.name).clone();
        ChainFault::Link { from, to, reason: reason.to_string(), was_reset: false }
    }
}

async fn read(store: Arc<Store>, chunk: ChunkId, start: u32, end: u32, sender: &mut Sender) -> Result<(), RpcError> {
    let mut pieces = LocalPieces::new(store, chunk, start, end);
    while !pieces.is_done() {
        match pieces.next().await {
            Ok(piece) => piece.send(sender).await?,
            Err(fault) => return sender.send(&Frame::Unreadable(fault)).await,
        }
    }
    Ok(())
}

/// The verified pieces of a range of one of this node's replicas.
pub(crate) struct LocalPieces {
    store: Arc<Store>,
    chunk: ChunkId,
    replica: Option<LocalReplica>,
    next: u32,
    end: u32,
}

impl LocalPieces {
    pub fn new(store: Arc<Store>, chunk: ChunkId, start: u32, end: u32) -> Self {
        Self { store, chunk, replica: None, next: start - start % BLOCK_BYTES as u32, end }
    }

    fn is_done(&self) -> bool {
        self.next >= self.end
    }

    pub async fn next(&mut self) -> Result<Piece, ReadFault> {
        let (store, opened) = (self.store.clone(), self.replica.take());
        let Self { chunk, next, end, .. } = *self;
        let read = move || {
            let replica = opened.map_or_else(|| store.open_any(chunk), Ok)?;
            // A request that is out of range must not get a good replica condemned.
            if next >= end || end > replica.length {
                return Err(ReadFault::Unavailable(format!("the chunk has {} bytes, not {end}", replica.length)));
            }
            Ok((store.read(chunk, &replica, next, end)?, replica))
        };
        let (piece, replica) = Task::blocking(read).await?;
        self.replica = Some(replica);
        self.next += piece.length();
        Ok(piece)
    }
}

#[cfg(test)]
mod tests {
    use chunkmill_common::identity::Authority;
    use chunkmill_common::testing::{ANY_PORT, DEADLINE};

    use super::*;
    use crate::node::tests::Bench;

    #[tokio::test]
    async fn a_chunk_is_sealed_only_if_it_matches_its_writers_checksums_and_is_ended() {
        let (bench, authority) = (Bench::new(), Authority::generate().unwrap());
        let node = Endpoint::server(&authority.issue("node-1", Role::Node).unwrap(), ANY_PORT).unwrap();
        serve(&node, bench.open());
        let writer = Endpoint::client(&authority.issue("ada", Role::User).unwrap(), Some(ANY_PORT.ip())).unwrap();
        let chain = vec![NodeAddress::new("node-1", "rack", node.local_address())];
        let request = Request::Write { chunk: ChunkId::from_u128(1), chain, patience: DEADLINE };

        for (sent, is_ended, is_sealed) in [("dada", true, false), ("data", false, false), ("data", true, true)] {
            let mut stream = writer.open::<Chunks>(node.local_address(), &request).await.unwrap();
            stream.sender.send(&Frame::Piece { length: 4, crcs: vec![crc32fast::hash(b"data")] }).await.unwrap();
            stream.sender.send_bytes(sent.into()).await.unwrap();
            if is_ended {
                // The node may have refused the piece already.
                let _ = stream.sender.send(&Frame::End).await;
            }
            stream.sender.finish();
            let verdict: Result<(), ChainFault> = stream.receiver.receive().await.unwrap();
            assert_eq!((verdict.is_ok(), bench.count("chunks")), (is_sealed, is_sealed.into()), "{sent}, {is_ended}");
        }
    }
}
