//! Copies extents into a new chunk, after an origin table that says where they came from.

use std::collections::BTreeMap;

use bytes::Bytes;
use chunkmill_common::task::OwnedTask;
use chunkmill_dfs_client::{Client, ReadExt, upload_chunk};
use chunkmill_dfs_protocol::origin_table::OriginTable;
use chunkmill_dfs_protocol::transfer::{ChunkPiece, MAX_CHUNK_BYTES, PIECE_BYTES, PieceBuffer};
use chunkmill_dfs_protocol::{ErrorText, RewriteCommand, RewriteError, Rewritten};
use chunkmill_dfs_state::{ChunkId, Extent};

pub async fn rewrite(client: &Client, command: RewriteCommand) -> Result<Rewritten, RewriteError> {
    let RewriteCommand { chunk, replicas, sources, tables } = command;
    check_length(Extent::length_of(&sources))?;
    let (inherited, listed) = (read_tables(client, tables).await?, sources.clone());
    let table = OwnedTask::blocking(move || OriginTable::new(&listed, &inherited).encode()).await;
    let table_length = table.len() as u32;
    let pieces = copy_out(client, table.into(), sources).await?;
    let nodes = upload_chunk(client, chunk, replicas, pieces)
        .await
        .map_err(|error| RewriteError::Upload(ErrorText::of(error)))?;
    Ok(Rewritten { nodes, table_length })
}

async fn read_tables(
    client: &Client,
    lengths: BTreeMap<ChunkId, u32>,
) -> Result<BTreeMap<ChunkId, (u32, OriginTable)>, RewriteError> {
    let openings = lengths.iter().map(|(&chunk, &length)| Extent::new(chunk, 0, length, 0)).collect();
    let (mut reader, mut all) = (client.read_extents("the origin tables to carry over", openings), Vec::new());
    while let Some(bytes) = reader.next().await.map_err(unreadable)? {
        all.extend_from_slice(&bytes);
    }
    let mut rest = &all[..];
    let decode = |(chunk, length)| {
        let table = OriginTable::decode(rest.split_off(..length as usize).unwrap_or_default());
        Ok((chunk, table.map_err(|error| RewriteError::MalformedOriginTable { chunk, cause: ErrorText::of(error) })?))
    };
    lengths.into_iter().map(decode).collect()
}

/// The new blocks need new checksums. They stand in for the writers' own only because the bytes that they are
/// computed from still match those.
async fn copy_out(client: &Client, table: Bytes, sources: Vec<Extent>) -> Result<Vec<ChunkPiece>, RewriteError> {
    let opening = Extent::new(sources[0].chunk, 0, table.len() as u32, crc32fast::hash(&table));
    let expected = Extent::checksum_of(&[&[opening], &sources[..]].concat());
    let mut reader = client.read_extents("the extents to compact", sources);
    let length = check_length(table.len() as u64 + reader.length())?;
    let (mut pieces, mut crc, mut arrived) = (Vec::new(), crc32fast::Hasher::new(), table);
    for start in (0..length).step_by(PIECE_BYTES) {
        let (mut buffer, mut filled) = (PieceBuffer::new(PIECE_BYTES.min(length - start)), 0);
        while filled < buffer.len() {
            if arrived.is_empty() {
                arrived = reader.next().await.map_err(unreadable)?.ok_or(RewriteError::EndedEarly)?;
            }
            let bytes = arrived.split_to(arrived.len().min(buffer.len() - filled));
            buffer[filled..][..bytes.len()].copy_from_slice(&bytes);
            filled += bytes.len();
        }
        let piece = ChunkPiece::written(buffer.freeze(filled));
        crc.update(piece.bytes());
        pieces.push(piece);
    }
    if crc.finalize() == expected { Ok(pieces) } else { Err(RewriteError::ChecksumMismatch) }
}

fn check_length(length: u64) -> Result<usize, RewriteError> {
    let fits = (1..=u64::from(MAX_CHUNK_BYTES)).contains(&length);
    fits.then_some(length as usize).ok_or(RewriteError::BadLength(length))
}

fn unreadable(error: chunkmill_dfs_client::Error) -> RewriteError {
    RewriteError::Read(ErrorText::of(error))
}
