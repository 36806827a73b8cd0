//! The sending end of one link of a chain, whether a client's or a node's.

use std::time::Duration;

use chunkmill_common::rpc::{self, Endpoint, RpcError, Stream};
use chunkmill_dfs_state::{ChunkId, NodeAddress};

use super::{ChainFault, Chunks, Frame, Piece, Request};
use crate::ticket::Ticket;

/// The end of a chunk waits for a sync, which may take this many times as long as a piece.
pub const SYNC_PATIENCE: u32 = 3;

/// The rest of a chain, as its sender sees it.
pub struct Downstream {
    stream: Stream,
    ends: Ends,
    patience: Duration,
}

struct Ends {
    from: Option<String>,
    to: String,
}

impl Ends {
    fn fault(&self, error: RpcError) -> ChainFault {
        let was_reset = matches!(error, RpcError::Lost { .. });
        ChainFault::Link { from: self.from.clone(), to: self.to.clone(), reason: error.to_string(), was_reset }
    }
}

impl Downstream {
    /// Starts a write at `next`, which passes it on to `rest`. The last link may take `patience` over a piece. Each link
    /// before it waits longer, so that a stall is reported by the node next to it and not blamed on the first.
    pub async fn open(
        endpoint: &Endpoint,
        from: Option<&str>,
        chunk: ChunkId,
        ticket: &Ticket,
        (next, rest): (&NodeAddress, &[NodeAddress]),
        patience: Duration,
    ) -> Result<Self, ChainFault> {
        let ends = Ends { from: from.map(str::to_owned), to: next.name.clone() };
        let chain = std::iter::once(next).chain(rest).cloned().collect();
        let request = Request::Write { chunk, chain, patience, ticket: ticket.clone() };
        let patience = patience.saturating_add((patience / 2).saturating_mul(rest.len() as u32));
        let opening =
            rpc::within(patience.saturating_add(rpc::CONNECT_TIMEOUT), endpoint.open::<Chunks>(next.address, &request));
        Ok(Self { stream: opening.await.map_err(|error| ends.fault(error))?, ends, patience })
    }

    pub async fn push(&mut self, piece: &Piece) -> Result<(), ChainFault> {
        let sent = rpc::within(self.patience, piece.send(&mut self.stream.sender)).await;
        self.explain(sent).await
    }

    /// Ends the chunk and waits until every node from here on has synced it.
    pub async fn finish(mut self) -> Result<(), ChainFault> {
        let sent = rpc::within(self.patience, self.stream.sender.send(&Frame::End)).await;
        self.explain(sent).await?;
        self.verdict(self.patience.saturating_mul(SYNC_PATIENCE)).await
    }

    /// A node that gives up stops listening, and says why.
    async fn explain(&mut self, sent: Result<(), RpcError>) -> Result<(), ChainFault> {
        match sent {
            Ok(()) => Ok(()),
            Err(RpcError::TimedOut) => Err(self.ends.fault(RpcError::TimedOut)),
            Err(error) => self.verdict(self.patience).await.and_then(|()| Err(self.ends.fault(error))),
        }
    }

    async fn verdict(&mut self, patience: Duration) -> Result<(), ChainFault> {
        rpc::within(patience, self.stream.receiver.receive()).await.map_err(|error| self.ends.fault(error))?
    }
}
