//! The data transfer protocol. Chunks travel in pieces of whole blocks, and each block has its writer's checksum.
//!
//! A write is a [`ChunkRequest::Write`], then a [`ChunkFrame::Piece`] and its bytes for each piece, then
//! [`ChunkFrame::End`]. Its one answer is a `Result<(), ChainFault>`, which is `Ok` only once every node of the chain
//! has synced the chunk.
//!
//! A read is answered by pieces, until the range is covered or a frame says why it cannot be.

mod buffer;
mod downstream;
mod faults;
mod piece;

use std::time::Duration;

use chunkmill_common::codec::Format;
use chunkmill_common::identity::Role;
use chunkmill_common::rpc::{Lane, Protocol};
use chunkmill_dfs_state::{ChunkId, NodeAddress};
use serde::{Deserialize, Serialize};

use crate::ticket::Ticket;

pub use buffer::PieceBuffer;
pub use downstream::{Downstream, SYNC_TIMEOUT_FACTOR};
pub use faults::{ChainFault, LinkError, ReadFault, StoreError, UnavailableCause};
pub use piece::ChunkPiece;

/// The bytes that one checksum covers.
pub const BLOCK_BYTES: usize = 64 << 10;
/// The most bytes that are read, sent or written in one step.
pub const PIECE_BYTES: usize = 16 * BLOCK_BYTES;
pub const MAX_CHUNK_BYTES: u32 = 64 << 20;

/// Reads, writes and verifies chunks. Every node serves it.
pub struct ChunkProtocol;

impl Protocol for ChunkProtocol {
    const FORMAT: Format = Format::protocol("chunk protocol", *b"CMch");
    const CALLERS: &'static [Role] = Role::ALL;
    const LANE: Lane = Lane::Bulk;
    type Request = ChunkRequest;
    type Response = VerifyResult;
}

/// The answer to [`ChunkRequest::Verify`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum VerifyResult {
    Whole,
    /// Damaged, vanished, or not to be checked with this ticket.
    Bad,
    /// The node already knew that it has no replica, as it does once the replica has been moved.
    NotHeld,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ChunkRequest {
    /// Stores a chunk on each node of the chain, which starts with the one that is asked.
    Write {
        chunk: ChunkId,
        chain: Vec<NodeAddress>,
        timeout: Duration,
        ticket: Ticket,
    },
    /// Sends the blocks that hold the bytes from `start` up to `end`, with zeros for those that the ticket does not
    /// cover.
    Read {
        chunk: ChunkId,
        start: u32,
        end: u32,
        ticket: Ticket,
    },
    Verify {
        chunk: ChunkId,
        ticket: Ticket,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ChunkFrame {
    /// `length` raw bytes follow.
    Piece {
        length: u32,
        crcs: Vec<u32>,
    },
    /// The chunk is complete. A stream that merely stops seals nothing.
    End,
    Unreadable(ReadFault),
}
