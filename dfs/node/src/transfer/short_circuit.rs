//! Lets a client in the node's own process read and write the node's replicas without the network.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use chunkmill_common::rpc::Endpoint;
use chunkmill_dfs_protocol::short_circuit::LocalStore;
use chunkmill_dfs_protocol::ticket::Ticket;
use chunkmill_dfs_protocol::transfer::{ChainFault, ChunkPiece, ReadFault};
use chunkmill_dfs_state::{ChunkId, NodeAddress};
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt};

use super::replica_reader::ReplicaReader;
use super::write_chain::ChunkReceiver;
use crate::store::ReplicaStore;

impl LocalStore for ReplicaStore {
    fn read_pieces(
        self: Arc<Self>,
        chunk: ChunkId,
        range: Range<u32>,
    ) -> BoxStream<'static, Result<ChunkPiece, ReadFault>> {
        let pieces = ReplicaReader::new(self, chunk, range.start, range.end);
        stream::unfold(pieces, |mut pieces| async move { Some((pieces.next().await, pieces)) }).boxed()
    }

    fn write_pieces<'a>(
        self: Arc<Self>,
        endpoint: &'a Endpoint,
        chunk: ChunkId,
        ticket: &'a Ticket,
        rest: &'a [NodeAddress],
        timeout: Duration,
        mut pieces: BoxStream<'a, ChunkPiece>,
    ) -> BoxFuture<'a, Result<(), ChainFault>> {
        Box::pin(async move {
            let mut chunk_receiver = ChunkReceiver::open(self, endpoint, chunk, ticket, rest, timeout).await?;
            while let Some(piece) = pieces.next().await {
                chunk_receiver = chunk_receiver.push(piece).await?;
            }
            chunk_receiver.finish().await
        })
    }
}
