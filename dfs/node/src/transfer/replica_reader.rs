//! Reads a range of one of this node's replicas piece by piece, checking each against its checksums.

use std::sync::Arc;

use chunkmill_common::task::OwnedTask;
use chunkmill_dfs_protocol::transfer::{BLOCK_BYTES, ChunkPiece, ReadFault, UnavailableCause};
use chunkmill_dfs_state::ChunkId;

use crate::disk::watchdog::hanging;
use crate::store::{OpenReplica, ReplicaStore};

/// The verified pieces of a range of one of this node's replicas.
pub(crate) struct ReplicaReader {
    store: Arc<ReplicaStore>,
    chunk: ChunkId,
    replica: Option<OpenReplica>,
    pub next: u32,
    pub end: u32,
}

impl ReplicaReader {
    pub fn new(store: Arc<ReplicaStore>, chunk: ChunkId, start: u32, end: u32) -> Self {
        Self { store, chunk, replica: None, next: start - start % BLOCK_BYTES as u32, end }
    }

    pub fn is_done(&self) -> bool {
        self.next >= self.end
    }

    pub async fn next(&mut self) -> Result<ChunkPiece, ReadFault> {
        let (store, opened) = (self.store.clone(), self.replica.take());
        let Self { chunk, next, end, .. } = *self;
        let read = move || {
            let replica = opened.map_or_else(|| store.open_any(chunk), Ok)?;
            // A request that is out of range must not get a good replica quarantined.
            if next >= end || end > replica.length {
                return Err(ReadFault::Unavailable(UnavailableCause::OutOfRange { length: replica.length, end }));
            }
            Ok((store.read(chunk, &replica, next, end)?, replica))
        };
        let read = self.store.unless_hung(Some(chunk), OwnedTask::blocking(read)).await;
        let (piece, replica) = read.ok_or_else(|| ReadFault::disk(hanging()))??;
        self.replica = Some(replica);
        self.next += piece.length();
        Ok(piece)
    }
}
