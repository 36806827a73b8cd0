//! Serves the origin tables of this node's compacted chunks to the leader.

use std::sync::Arc;

use bytes::Bytes;
use chunkmill_common::task::OwnedTask;
use chunkmill_dfs_protocol::origin_table::OriginTable;
use chunkmill_dfs_protocol::transfer::VerifyResult;
use chunkmill_dfs_protocol::{ErrorText, OriginTableError, TableRequest};

use crate::store::ReplicaStore;
use crate::transfer::replica_reader::ReplicaReader;

pub(crate) async fn read_table(store: Arc<ReplicaStore>, request: TableRequest) -> Result<Bytes, OriginTableError> {
    let TableRequest { chunk, start, verify } = request;
    let own = store.clone();
    if verify && OwnedTask::blocking(move || own.verify_for_client(chunk)).await != VerifyResult::Whole {
        return Err(OriginTableError::Damaged);
    }
    let read = async |start, end| {
        let piece = ReplicaReader::new(store.clone(), chunk, start, end).next().await;
        piece.map(|piece| piece.bytes().clone())
    };
    let first_block = read(0, OriginTable::HEADER_BYTES).await?;
    let length =
        OriginTable::length_of(&first_block).map_err(|error| OriginTableError::Malformed(ErrorText::of(error)))?;
    let mut piece = if start == 0 { first_block } else { read(start, length).await? };
    piece.truncate((length - start) as usize);
    Ok(piece)
}
