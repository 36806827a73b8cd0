//! Serves the origin tables of this node's compacted chunks to the leader.

use std::sync::Arc;

use bytes::Bytes;
use chunkmill_common::task::Task;
use chunkmill_dfs_protocol::TableRequest;
use chunkmill_dfs_protocol::origin_table::OriginTable;
use chunkmill_dfs_protocol::transfer::VerifyResult;

use crate::server::LocalPieces;
use crate::store::ReplicaStore;

pub(super) async fn read_table(store: Arc<ReplicaStore>, request: TableRequest) -> Result<Bytes, String> {
    let TableRequest { chunk, start, verify } = request;
    let examined = store.clone();
    if verify && Task::blocking(move || examined.verify_for_client(chunk)).await != VerifyResult::Whole {
        return Err("its replica is damaged".to_owned());
    }
    let read = async |start, end| {
        let piece = LocalPieces::new(store.clone(), chunk, start, end).next().await;
        piece.map(|piece| piece.bytes().clone()).map_err(|fault| format!("it {fault}"))
    };
    let first_block = read(0, OriginTable::HEADER_BYTES).await?;
    let length = OriginTable::length_of(&first_block).map_err(|error| error.to_string())?;
    let mut piece = if start == 0 { first_block } else { read(start, length).await? };
    piece.truncate((length - start) as usize);
    Ok(piece)
}
