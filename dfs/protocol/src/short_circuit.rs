//! Short-circuit access: how code in a node's own process reads and writes its replicas without the network.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use chunkmill_common::rpc::Endpoint;
use chunkmill_dfs_state::{ChunkId, NodeAddress};
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use crate::ticket::Ticket;
use crate::transfer::{ChainFault, ChunkPiece, ReadFault};

/// An open replica whose header and checksums are sound. Its data is still to be checked against them.
#[derive(Debug)]
pub struct LocalReplica {
    pub file: File,
    /// Where in the file the chunk's first byte lies.
    pub data_offset: u64,
    pub length: u32,
    /// One for each [`BLOCK_BYTES`](crate::transfer::BLOCK_BYTES) from the chunk's start.
    pub crcs: Vec<u32>,
}

/// A node's replica store, as a client in the same process reads and writes it.
pub trait LocalStore: Send + Sync {
    /// The verified pieces, from the block that holds the range's start. Reading past the range's end is a fault.
    fn read_pieces(
        self: Arc<Self>,
        chunk: ChunkId,
        range: Range<u32>,
    ) -> BoxStream<'static, Result<ChunkPiece, ReadFault>>;

    /// Stores a chunk here and on the `rest` of its chain, and returns once all have synced it.
    fn write_pieces<'a>(
        self: Arc<Self>,
        endpoint: &'a Endpoint,
        chunk: ChunkId,
        ticket: &'a Ticket,
        rest: &'a [NodeAddress],
        timeout: Duration,
        pieces: BoxStream<'a, ChunkPiece>,
    ) -> BoxFuture<'a, Result<(), ChainFault>>;
}

/// A node's replica files, for a reader on the same machine that checks the blocks itself.
pub trait LocalReplicas: Send + Sync {
    /// Opens this node's replica of a chunk, if it has a good one.
    fn open_local(&self, chunk: ChunkId) -> BoxFuture<'_, Option<LocalReplica>>;

    /// Has a replica re-read in the background, and put in quarantine if it is damaged.
    fn suspect(&self, chunk: ChunkId);
}
