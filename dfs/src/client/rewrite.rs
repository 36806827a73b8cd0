//! A node's part in compaction: copying extents into a new chunk.

use bytes::Bytes;
use tokio::sync::mpsc;

use super::{Client, upload::Upload};
use crate::{
    Extent,
    protocol::RewriteOrder,
    transfer::{Buffer, MAX_CHUNK_BYTES, PIECE_BYTES, Piece},
};

impl Client {
    /// Returns the nodes that have synced the new chunk.
    pub(crate) async fn rewrite(&self, order: RewriteOrder) -> Result<Vec<String>, String> {
        let RewriteOrder { chunk, replicas, sources } = order;
        let pieces = self.copy_out(sources).await?;
        let most_bytes = pieces.iter().map(Piece::length).sum();
        let (_, incoming) = mpsc::unbounded_channel();
        Upload { client: self.clone(), chunk, replicas, most_bytes, incoming, pieces }.run(None).await
    }

    /// The new blocks need new checksums. They stand in for the writers' own only because the bytes that they are
    /// computed from still match those.
    async fn copy_out(&self, sources: Vec<Extent>) -> Result<Vec<Piece>, String> {
        let expected = Extent::checksum_of(&sources);
        let mut reader = self.read_extents("the extents to compact", sources);
        let length = reader.length() as usize;
        if !(1..=MAX_CHUNK_BYTES as usize).contains(&length) {
            return Err(format!("a chunk cannot have {length} bytes"));
        }
        let (mut pieces, mut crc, mut arrived) = (Vec::new(), crc32fast::Hasher::new(), Bytes::new());
        for start in (0..length).step_by(PIECE_BYTES) {
            let (mut buffer, mut filled) = (Buffer::new(PIECE_BYTES.min(length - start)), 0);
            while filled < buffer.len() {
                if arrived.is_empty() {
                    arrived =
                        reader.next().await.map_err(|error| error.to_string())?.ok_or("the extents ended early")?;
                }
                let bytes = arrived.split_to(arrived.len().min(buffer.len() - filled));
                buffer[filled..][..bytes.len()].copy_from_slice(&bytes);
                filled += bytes.len();
            }
            let piece = Piece::written(buffer.freeze(filled));
            crc.update(piece.bytes());
            pieces.push(piece);
        }
        if crc.finalize() == expected { Ok(pieces) } else { Err("the bytes do not match their checksums".to_owned()) }
    }
}
