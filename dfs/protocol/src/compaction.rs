//! Compaction's messages: the leader has a node copy scattered bytes into one chunk, and readers ask where they went.

use std::collections::BTreeMap;

use bytes::Bytes;
use chunkmill_common::codec::Format;
use chunkmill_common::identity::Role;
use chunkmill_common::rpc::{Lane, Protocol};
use chunkmill_dfs_state::{ChunkId, Extent};
use serde::{Deserialize, Serialize};

use crate::ErrorText;
use crate::transfer::ReadFault;

/// The leader has a node write a compacted chunk. The command needs no fence, because it only adds a chunk, which is
/// garbage collected unless the log comes to refer to it.
pub struct RewriteProtocol;

impl Protocol for RewriteProtocol {
    const FORMAT: Format = Format::protocol("rewrite protocol", *b"CMrw");
    const CALLERS: &'static [Role] = &[Role::Master];
    type Request = RewriteCommand;
    type Response = Result<Rewritten, RewriteError>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RewriteCommand {
    pub chunk: ChunkId,
    pub replicas: u8,
    /// The chunk is an origin table and then these, end to end.
    pub sources: Vec<Extent>,
    /// The lengths of the origin tables of the sources' chunks, where they have one.
    pub tables: BTreeMap<ChunkId, u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rewritten {
    /// The nodes that have synced the chunk.
    pub nodes: Vec<String>,
    pub table_length: u32,
}

/// Why a node could not write a compacted chunk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum RewriteError {
    #[error("a chunk cannot have {0} bytes")]
    BadLength(u64),
    /// The client's error from reading the source extents or their origin tables.
    #[error(transparent)]
    Read(ErrorText),
    #[error("cannot read the origin table of {chunk}: {cause}")]
    MalformedOriginTable { chunk: ChunkId, cause: ErrorText },
    #[error("the extents ended early")]
    EndedEarly,
    #[error("the bytes do not match their checksums")]
    ChecksumMismatch,
    /// The client's error from storing the new chunk.
    #[error(transparent)]
    Upload(ErrorText),
}

/// After a restore, the leader reads the origin tables of compacted chunks from the nodes that have them.
pub struct OriginTableProtocol;

impl Protocol for OriginTableProtocol {
    const FORMAT: Format = Format::new("origin table protocol", *b"CMot", 2);
    const CALLERS: &'static [Role] = &[Role::Master];
    const LANE: Lane = Lane::Bulk;
    type Request = TableRequest;
    /// The table from `start` on, or the first part of that.
    type Response = Result<Bytes, OriginTableError>;
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TableRequest {
    pub chunk: ChunkId,
    pub start: u32,
    /// Fail unless the whole replica is sound.
    pub verify: bool,
}

/// Why a node could not serve an origin table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum OriginTableError {
    #[error("its replica is damaged")]
    Damaged,
    #[error("it {0}")]
    Unreadable(#[from] ReadFault),
    #[error(transparent)]
    Malformed(ErrorText),
}
