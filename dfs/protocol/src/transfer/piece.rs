//! A run of blocks that are known to match their checksums.

use std::ops::Range;

use bytes::Bytes;
use chunkmill_common::rpc::{RpcError, RpcReceiver, RpcSender};

use super::{BLOCK_BYTES, ChunkFrame, PIECE_BYTES, PieceBuffer};

/// From 1 to [`PIECE_BYTES`] bytes of a chunk, starting at a block. Only a chunk's last block may be short.
#[derive(Clone, Debug)]
pub struct ChunkPiece {
    bytes: Bytes,
    crcs: Vec<u32>,
}

impl ChunkPiece {
    /// Computes the checksums, which only a chunk's writer may do.
    pub fn written(bytes: Bytes) -> Self {
        Self { crcs: bytes.chunks(BLOCK_BYTES).map(crc32fast::hash).collect(), bytes }
    }

    /// The blocks ahead of the first that fails its checksum, if there are any.
    pub fn good_start(bytes: Bytes, crcs: &[u32]) -> Option<Self> {
        let good =
            bytes.chunks(BLOCK_BYTES).zip(crcs).take_while(|&(block, &crc)| crc32fast::hash(block) == crc).count();
        (good > 0)
            .then(|| Self { bytes: bytes.slice(..bytes.len().min(good * BLOCK_BYTES)), crcs: crcs[..good].to_vec() })
    }

    /// Zeroes the bytes outside `shown`, whose ranges ascend and count from the chunk's start, as `start` does. This is
    /// the only case in which the checksums are not the writer's, so such a piece is sent only to readers.
    pub fn showing(self, start: u32, shown: &[Range<u32>]) -> Self {
        let end = start + self.length();
        let shown = &shown[shown.partition_point(|range| range.end <= start)..];
        if shown.first().is_some_and(|range| range.start <= start && end <= range.end) {
            return self;
        }
        let mut blanked = vec![0; self.bytes.len()];
        for range in shown.iter().take_while(|range| range.start < end) {
            let here = range.start.saturating_sub(start) as usize..(range.end.min(end) - start) as usize;
            blanked[here.clone()].copy_from_slice(&self.bytes[here]);
        }
        Self::written(blanked.into())
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn crcs(&self) -> &[u32] {
        &self.crcs
    }

    pub fn length(&self) -> u32 {
        self.bytes.len() as u32
    }

    pub async fn send(&self, sender: &mut RpcSender) -> Result<(), RpcError> {
        sender.send(&ChunkFrame::Piece { length: self.length(), crcs: self.crcs.clone() }).await?;
        sender.send_bytes(self.bytes.clone()).await
    }

    /// Receives the bytes that a [`ChunkFrame::Piece`] announced. Returns nothing unless they all match it.
    pub async fn receive(receiver: &mut RpcReceiver, length: u32, crcs: &[u32]) -> Result<Option<Self>, RpcError> {
        let length = length as usize;
        if length > PIECE_BYTES {
            return Ok(None);
        }
        let mut buffer = PieceBuffer::new(length);
        receiver.receive_into(&mut buffer).await?;
        Ok(Self::good_start(buffer.freeze(length), crcs).filter(|piece| piece.bytes.len() == length))
    }
}
