//! The sending end of one link of a chain, whether a client's or a node's.

use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use chunkmill_common::rpc::{self, Endpoint, RpcError, RpcStream};
use chunkmill_dfs_state::{ChunkId, NodeAddress};
use futures_util::future::{Either, select};

use super::{ChainFault, ChunkFrame, ChunkPiece, ChunkProtocol, ChunkRequest, LinkError};
use crate::ErrorText;
use crate::ticket::Ticket;

/// The end of a chunk waits for a sync, which may take this many times as long as a piece.
pub const SYNC_TIMEOUT_FACTOR: u32 = 3;

/// The rest of a chain, as its sender sees it.
pub struct Downstream {
    stream: RpcStream,
    ends: Ends,
    timeout: Duration,
}

struct Ends {
    from: Option<String>,
    to: String,
    endpoint: Endpoint,
    address: SocketAddr,
}

impl Ends {
    /// Waits for one step of the transfer, but not for a receiver whose process has ended.
    async fn within<T>(
        &self,
        timeout: Duration,
        step: impl Future<Output = Result<T, RpcError>>,
    ) -> Result<Result<T, RpcError>, ChainFault> {
        let (step, stopped) = (pin!(rpc::within(timeout, step)), pin!(self.endpoint.await_stopped(self.address)));
        match select(step, stopped).await {
            Either::Left((outcome, _)) => Ok(outcome),
            Either::Right(_) => Err(self.link_fault(LinkError::NotRunning)),
        }
    }

    fn link_fault(&self, cause: LinkError) -> ChainFault {
        ChainFault::Link { from: self.from.clone(), to: self.to.clone(), cause }
    }

    fn fault(&self, error: RpcError) -> ChainFault {
        self.link_fault(match error {
            RpcError::Lost { .. } => LinkError::Reset(ErrorText::of(error)),
            _ => LinkError::Network(ErrorText::of(error)),
        })
    }
}

impl Downstream {
    /// Starts a write at `next`, which passes it on to `rest`. The last link may take `timeout` over a piece. Each link
    /// before it waits longer, so that a stall is reported by the node next to it and not attributed to the first node.
    pub async fn open(
        endpoint: &Endpoint,
        from: Option<&str>,
        chunk: ChunkId,
        ticket: &Ticket,
        (next, rest): (&NodeAddress, &[NodeAddress]),
        timeout: Duration,
    ) -> Result<Self, ChainFault> {
        let (from, to) = (from.map(str::to_owned), next.name.clone());
        let ends = Ends { from, to, endpoint: endpoint.clone(), address: next.address };
        let chain = std::iter::once(next).chain(rest).cloned().collect();
        let request = ChunkRequest::Write { chunk, chain, timeout, ticket: ticket.clone() };
        let timeout = timeout.saturating_add((timeout / 2).saturating_mul(rest.len() as u32));
        let opening = endpoint.open::<ChunkProtocol>(next.address, &request);
        let opened = ends.within(timeout.saturating_add(rpc::CONNECT_TIMEOUT), opening).await?;
        Ok(Self { stream: opened.map_err(|error| ends.fault(error))?, ends, timeout })
    }

    pub async fn push(&mut self, piece: &ChunkPiece) -> Result<(), ChainFault> {
        let sent = self.ends.within(self.timeout, piece.send(&mut self.stream.sender)).await?;
        self.explain(sent).await
    }

    /// Ends the chunk and waits until every node from here on has synced it.
    pub async fn finish(mut self) -> Result<(), ChainFault> {
        let sent = self.ends.within(self.timeout, self.stream.sender.send(&ChunkFrame::End)).await?;
        self.explain(sent).await?;
        self.await_result(self.timeout.saturating_mul(SYNC_TIMEOUT_FACTOR)).await
    }

    /// If sending failed, finds out why: a node that fails stops reading, and sends its fault.
    async fn explain(&mut self, sent: Result<(), RpcError>) -> Result<(), ChainFault> {
        match sent {
            Ok(()) => Ok(()),
            Err(RpcError::TimedOut) => Err(self.ends.fault(RpcError::TimedOut)),
            Err(error) => self.await_result(self.timeout).await.and_then(|()| Err(self.ends.fault(error))),
        }
    }

    async fn await_result(&mut self, timeout: Duration) -> Result<(), ChainFault> {
        self.ends.within(timeout, self.stream.receiver.receive()).await?.map_err(|error| self.ends.fault(error))?
    }
}
