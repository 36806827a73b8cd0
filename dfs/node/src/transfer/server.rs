//! The chunk protocol's serving side. Nothing is read, written or checked without a ticket.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use chunkmill_common::identity::Role;
use chunkmill_common::rpc::{Caller, Endpoint, RpcError, RpcReceiver, RpcSender, RpcStream};
use chunkmill_common::task::OwnedTask;
use chunkmill_dfs_protocol::ErrorText;
use chunkmill_dfs_protocol::ticket::{BadTicket, Ticket, TicketChecker};
use chunkmill_dfs_protocol::transfer::{
    ChainFault, ChunkFrame, ChunkPiece, ChunkProtocol, ChunkRequest, LinkError, ReadFault, StoreError,
    UnavailableCause, VerifyResult,
};
use chunkmill_dfs_state::{ChunkId, MAX_REPLICAS, NodeAddress};

use super::replica_reader::ReplicaReader;
use super::ticket_key::NodeTicketKey;
use super::write_chain::ChunkReceiver;
use crate::store::ReplicaStore;

pub(crate) fn serve(endpoint: &Endpoint, store: Arc<ReplicaStore>, ticket_key: NodeTicketKey) {
    let own = endpoint.clone();
    endpoint.serve_streams::<ChunkProtocol, _>(move |caller, request, RpcStream { mut sender, mut receiver }| {
        let (endpoint, store, ticket_key) = (own.clone(), store.clone(), ticket_key.clone());
        async move {
            let checker = ticket_key.checker().await;
            match request {
                ChunkRequest::Write { chunk, chain, timeout, ticket } => {
                    let write = WriteRequest { endpoint, store, caller, chunk, chain, timeout, ticket };
                    sender.send(&write.run(checker, &mut receiver).await).await
                }
                ChunkRequest::Read { chunk, start, end, ticket } => {
                    let checker = checker.ok_or(ReadFault::Unavailable(UnavailableCause::NoTicketKey));
                    match checker
                        .and_then(|checker| checker.readable(&ticket, &caller, chunk).map_err(ReadFault::Refused))
                    {
                        Ok(shown) => read(ReplicaReader::new(store, chunk, start, end), shown, &mut sender).await,
                        Err(fault) => sender.send(&ChunkFrame::Unreadable(fault)).await,
                    }
                }
                ChunkRequest::Verify { chunk, ticket } => {
                    let may_ask = checker.is_some_and(|checker| checker.readable(&ticket, &caller, chunk).is_ok());
                    let result = if may_ask { verify_for_client(store, chunk).await } else { VerifyResult::Bad };
                    sender.send(&result).await
                }
            }
        }
    });
}

async fn verify_for_client(store: Arc<ReplicaStore>, chunk: ChunkId) -> VerifyResult {
    let own = store.clone();
    store
        .unless_hung(Some(chunk), OwnedTask::blocking(move || own.verify_for_client(chunk)))
        .await
        .unwrap_or(VerifyResult::Bad)
}

struct WriteRequest {
    endpoint: Endpoint,
    store: Arc<ReplicaStore>,
    caller: Caller,
    chunk: ChunkId,
    chain: Vec<NodeAddress>,
    timeout: Duration,
    ticket: Ticket,
}

impl WriteRequest {
    /// The next piece may be long in coming, as from a pipe. The wait ends with the sender's connection.
    async fn run(self, checker: Option<TicketChecker>, receiver: &mut RpcReceiver) -> Result<(), ChainFault> {
        let name = &self.endpoint.identity().name;
        let rest = match self.chain.split_first() {
            Some((first, rest)) if first.name == *name && rest.len() < MAX_REPLICAS.into() => rest,
            _ => return Err(self.link_fault(LinkError::WrongNode(name.clone()))),
        };
        let checker = checker.ok_or_else(|| ChainFault::Node { node: name.clone(), cause: StoreError::NoTicketKey })?;
        let permission = checker.writable(&self.ticket, &self.caller, self.chunk, &self.chain);
        permission.map_err(|why| ChainFault::Refused { node: name.clone(), why })?;
        let mut chunk_receiver =
            ChunkReceiver::open(self.store.clone(), &self.endpoint, self.chunk, &self.ticket, rest, self.timeout)
                .await?;
        loop {
            let piece = match receiver.receive().await.map_err(|error| self.network_fault(error))? {
                ChunkFrame::Piece { length, crcs } => ChunkPiece::receive(receiver, length, &crcs).await,
                ChunkFrame::End => return chunk_receiver.finish().await,
                ChunkFrame::Unreadable(fault) => return Err(self.link_fault(LinkError::Unreadable(fault))),
            };
            let piece = piece.map_err(|error| self.network_fault(error))?;
            chunk_receiver =
                chunk_receiver.push(piece.ok_or_else(|| self.link_fault(LinkError::ChecksumMismatch))?).await?;
        }
    }

    fn network_fault(&self, error: RpcError) -> ChainFault {
        self.link_fault(LinkError::Network(ErrorText::of(error)))
    }

    fn link_fault(&self, cause: LinkError) -> ChainFault {
        let from = (self.caller.role == Role::Node).then(|| self.caller.name.clone());
        let to = self.chain.first().map_or(&self.endpoint.identity().name, |first| &first.name).clone();
        ChainFault::Link { from, to, cause }
    }
}

async fn read(mut pieces: ReplicaReader, shown: &[Range<u32>], sender: &mut RpcSender) -> Result<(), RpcError> {
    // A reader that has forgotten its claims must not take zeros for its data.
    if !shown.iter().any(|range| range.contains(&pieces.end.saturating_sub(1))) {
        return sender.send(&ChunkFrame::Unreadable(ReadFault::Refused(BadTicket::OutOfScope))).await;
    }
    while !pieces.is_done() {
        let start = pieces.next;
        match pieces.next().await {
            Ok(piece) => piece.showing(start, shown).send(sender).await?,
            Err(fault) => return sender.send(&ChunkFrame::Unreadable(fault)).await,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
