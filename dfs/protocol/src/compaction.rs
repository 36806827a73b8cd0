//! Compaction's messages: the leader has a node copy scattered bytes into one chunk, and readers ask where they went.

use std::collections::BTreeMap;

use bytes::Bytes;
use chunkmill_common::codec::Format;
use chunkmill_common::identity::Role;
use chunkmill_common::rpc::{Lane, Protocol};
use chunkmill_dfs_state::{ChunkId, Extent};
use serde::{Deserialize, Serialize};

use crate::ticket::Claim;

/// It needs no fence: it only adds a chunk, which is collected unless the log comes to refer to it.
pub struct RewriteProtocol;

impl Protocol for RewriteProtocol {
    const FORMAT: Format = Format::protocol("rewrite protocol", *b"CMrw");
    const CALLERS: &'static [Role] = &[Role::Master];
    type Request = RewriteCommand;
    type Response = Result<Rewritten, String>;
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
    /// Those that have synced the chunk.
    pub nodes: Vec<String>,
    pub table_length: u32,
}

/// After a restore, the leader reads the origin tables of compacted chunks from the nodes that have them.
pub struct OriginTableProtocol;

impl Protocol for OriginTableProtocol {
    const FORMAT: Format = Format::new("origin table protocol", *b"CMot", 2);
    const CALLERS: &'static [Role] = &[Role::Master];
    const LANE: Lane = Lane::Bulk;
    type Request = TableRequest;
    /// The table from `start` on, or the first part of that.
    type Response = Result<Bytes, String>;
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TableRequest {
    pub chunk: ChunkId,
    pub start: u32,
    /// Fail unless the whole replica is sound.
    pub verify: bool,
}

/// An extent, with the claim to it that a user needs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClaimedExtent {
    pub extent: Extent,
    pub claim: Option<Claim>,
}
