//! What others must know of a node's replicas: the space that they take, and how code in the node's own process reaches
//! them without the network.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use chunkmill_common::durable::DIRECT_ALIGNMENT;
use chunkmill_common::rpc::Endpoint;
use chunkmill_dfs_state::{ChunkId, NodeAddress};
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use crate::ticket::Ticket;
use crate::transfer::{BLOCK_BYTES, ChainFault, PIECE_BYTES, Piece, ReadFault};

/// The start of a replica's file, without its padding.
pub const HEADER_BYTES: u16 = 24;
/// The end of a replica's file: the data's length and the last checksum.
pub const ENDING_BYTES: u64 = 8;
const RESERVE_BYTES: u64 = 1 << 30;

/// The length of the file that holds a chunk.
pub fn file_bytes(length: u32) -> u64 {
    let length = length as usize;
    let header = if length >= PIECE_BYTES { DIRECT_ALIGNMENT } else { HEADER_BYTES.into() };
    (header + length + 4 * length.div_ceil(BLOCK_BYTES)) as u64 + ENDING_BYTES
}

/// What replicas and tasks leave free on a disk of this size, so that the daemons on it can go on.
pub fn reserve_bytes(total_bytes: u64) -> u64 {
    RESERVE_BYTES.min(total_bytes / 20)
}

/// An open replica whose header and checksums are sound. Its data is still to be checked against them.
#[derive(Debug)]
pub struct LocalReplica {
    pub file: File,
    /// Where in the file the chunk's first byte lies.
    pub data_offset: u64,
    pub length: u32,
    /// One for each [`BLOCK_BYTES`] from the chunk's start.
    pub crcs: Vec<u32>,
}

/// A node's store, as a client in the same process reads and writes it.
pub trait LocalStore: Send + Sync {
    /// The verified pieces, from the block that holds the range's start. Reading past the range's end is a fault.
    fn read_pieces(self: Arc<Self>, chunk: ChunkId, range: Range<u32>) -> BoxStream<'static, Result<Piece, ReadFault>>;

    /// Stores a chunk here and on the `rest` of its chain, and returns once all have synced it.
    fn write_pieces<'a>(
        self: Arc<Self>,
        endpoint: &'a Endpoint,
        chunk: ChunkId,
        ticket: &'a Ticket,
        rest: &'a [NodeAddress],
        patience: Duration,
        pieces: BoxStream<'a, Piece>,
    ) -> BoxFuture<'a, Result<(), ChainFault>>;
}

/// A node's replica files, for a reader on the same machine that checks the blocks itself.
pub trait LocalReplicas: Send + Sync {
    /// Opens this node's replica of a chunk, if it has a good one.
    fn open_local(&self, chunk: ChunkId) -> BoxFuture<'_, Option<LocalReplica>>;

    /// Has a replica re-read in the background, and put in quarantine if it is damaged.
    fn suspect(&self, chunk: ChunkId);
}
