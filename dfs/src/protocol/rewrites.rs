//! Compaction's messages: the leader has a node copy scattered bytes into one chunk, and readers ask where they went.

use chunkmill_common::{codec::Format, identity::Role, rpc::Protocol};
use serde::{Deserialize, Serialize};

use crate::{ChunkId, Extent, ticket::Claim};

/// It needs no fence: it only adds a chunk, which is collected unless the log comes to refer to it.
pub struct Rewrites;

impl Protocol for Rewrites {
    const FORMAT: Format = Format::protocol("rewrite protocol", *b"CMrw");
    const CALLERS: &'static [Role] = &[Role::Master];
    type Request = RewriteOrder;
    /// The nodes that have synced the chunk, or why too few could.
    type Response = Result<Vec<String>, String>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RewriteOrder {
    pub chunk: ChunkId,
    pub replicas: u8,
    /// The chunk is these, end to end.
    pub sources: Vec<Extent>,
}

/// An extent, with the claim to it that a user needs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cited {
    pub extent: Extent,
    pub claim: Option<Claim>,
}
