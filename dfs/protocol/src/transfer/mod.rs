//! How chunks travel between clients and nodes: in pieces of whole blocks, each block with the writer's checksum.
//!
//! A write is a [`ChunkRequest::Write`], then a [`ChunkFrame::Piece`] and its bytes for each piece, then [`ChunkFrame::End`]. Its one
//! answer is a `Result<(), ChainFault>`, which is `Ok` only once every node of the chain has synced the chunk.
//! A read is answered by pieces, until the range is covered or a frame says why it cannot be.

mod buffer;
mod downstream;
mod piece;

use std::time::Duration;

use chunkmill_common::codec::Format;
use chunkmill_common::identity::Role;
use chunkmill_common::rpc::{Lane, Protocol};
use chunkmill_dfs_state::{ChunkId, NodeAddress};
use serde::{Deserialize, Serialize};

use crate::ticket::{BadTicket, Ticket};
pub use buffer::PieceBuffer;
pub use downstream::{Downstream, SYNC_TIMEOUT_FACTOR};
pub use piece::ChunkPiece;

/// The bytes that one checksum covers.
pub const BLOCK_BYTES: usize = 64 << 10;
/// The most bytes that are read, sent or written in one step.
pub const PIECE_BYTES: usize = 16 * BLOCK_BYTES;
pub const MAX_CHUNK_BYTES: u32 = 64 << 20;

/// What every node serves.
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
    /// The node knew already that it has none, as it does once the replica has been moved.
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
    /// Sends the blocks that hold the bytes from `start` up to `end`, with zeros for those that the ticket does not cover.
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

/// Why a replica yields no more bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum ReadFault {
    #[error("has no replica")]
    Missing,
    #[error("has a damaged replica")]
    Damaged,
    /// Nothing is known against the replica itself.
    #[error("could not be read ({0})")]
    Unavailable(String),
    #[error("refused the ticket ({0})")]
    Refused(BadTicket),
}

/// Where a chain broke.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum ChainFault {
    #[error("{node} could not store it: {reason}")]
    Node { node: String, reason: String },
    #[error("{node} could not store it: {reason}")]
    Full { node: String, reason: String },
    #[error("{node} refused the ticket: {why}")]
    Refused { node: String, why: BadTicket },
    /// Either end may be the cause. With no `from`, the sender was the client.
    #[error("{} could not send it to {to}: {reason}", from.as_deref().unwrap_or("this client"))]
    Link {
        from: Option<String>,
        to: String,
        reason: String,
        /// The receiver ended it rather than fell silent: most likely the connection was to its previous run.
        was_reset: bool,
    },
}

impl ChainFault {
    pub fn full_node(&self) -> Option<&String> {
        if let Self::Full { node, .. } = self { Some(node) } else { None }
    }
}
