//! A run of blocks that are known to match their checksums.

use bytes::Bytes;
use chunkmill_common::rpc::{Receiver, RpcError, Sender};

use super::{BLOCK_BYTES, Buffer, Frame, PIECE_BYTES};

/// From 1 to [`PIECE_BYTES`] bytes of a chunk, starting at a block. Only a chunk's last block may be short.
#[derive(Clone, Debug)]
pub(crate) struct Piece {
    bytes: Bytes,
    crcs: Vec<u32>,
}

impl Piece {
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

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn crcs(&self) -> &[u32] {
        &self.crcs
    }

    pub fn length(&self) -> u32 {
        self.bytes.len() as u32
    }

    pub async fn send(&self, sender: &mut Sender) -> Result<(), RpcError> {
        sender.send(&Frame::Piece { length: self.length(), crcs: self.crcs.clone() }).await?;
        sender.send_bytes(self.bytes.clone()).await
    }

    /// Receives the bytes that a [`Frame::Piece`] announced. Returns nothing unless they all match it.
    pub async fn receive(receiver: &mut Receiver, length: u32, crcs: &[u32]) -> Result<Option<Self>, RpcError> {
        let length = length as usize;
        if length > PIECE_BYTES {
            return Ok(None);
        }
        let mut buffer = Buffer::new(length);
        receiver.receive_into(&mut buffer).await?;
        Ok(Self::good_start(buffer.freeze(length), crcs).filter(|piece| piece.bytes.len() == length))
    }
}
