//! A block of segments on its way between workers. It travels compressed if a sample shows that it compresses well.

use bytes::Bytes;
use chunkmill_common::rpc::{RpcError, RpcReceiver, RpcSender};
use chunkmill_mapreduce_protocol::services::BlockHeader;

/// How much is read, sent or written at once.
pub const BLOCK_BYTES: usize = 512 << 10;
/// Compressing this much costs a few percent of compressing a block.
const SAMPLE_BYTES: usize = 16 << 10;
/// A block that fits a few packets gains too little.
const MIN_COMPRESSED_BYTES: usize = 4 << 10;

pub struct WireBlock {
    header: BlockHeader,
    body: Bytes,
}

impl WireBlock {
    pub fn new(block: Vec<u8>) -> Self {
        let shrink = |bytes: &[u8]| Some(lz4_flex::compress(bytes)).filter(|lz4| lz4.len() <= bytes.len() / 4 * 3);
        let sample = || &block[block.len().saturating_sub(SAMPLE_BYTES) / 2..][..SAMPLE_BYTES];
        let is_promising = match block.len() {
            ..MIN_COMPRESSED_BYTES => false,
            MIN_COMPRESSED_BYTES..=SAMPLE_BYTES => true,
            _ => shrink(sample()).is_some(),
        };
        let (bytes, body) = (block.len() as u32, is_promising.then(|| shrink(&block)).flatten().unwrap_or(block));
        Self { header: BlockHeader { bytes, sent_bytes: body.len() as u32 }, body: body.into() }
    }

    pub async fn send(self, sender: &mut RpcSender) -> Result<(), RpcError> {
        sender.send(&self.header).await?;
        sender.send_bytes(self.body).await
    }
}

/// The buffers of one transfer, which serve for all its blocks.
#[derive(Default)]
pub struct ReceivedBlock {
    bytes: usize,
    body: Vec<u8>,
    unpacked: Vec<u8>,
}

impl ReceivedBlock {
    /// Returns false if the block is empty or longer than `most_bytes`.
    pub async fn receive(&mut self, receiver: &mut RpcReceiver, most_bytes: u64) -> Result<bool, RpcError> {
        let BlockHeader { bytes, sent_bytes } = receiver.receive().await?;
        if !(1..=bytes).contains(&sent_bytes) || u64::from(bytes) > most_bytes.min(BLOCK_BYTES as u64) {
            return Ok(false);
        }
        self.bytes = bytes as usize;
        self.body.resize(sent_bytes as usize, 0);
        receiver.receive_into(&mut self.body).await.map(|()| true)
    }

    /// Returns `None` if the block cannot be decompressed.
    pub fn unpack(&mut self) -> Option<&[u8]> {
        if self.body.len() == self.bytes {
            return Some(&self.body);
        }
        self.unpacked.resize(self.bytes, 0);
        let length = lz4_flex::decompress_into(&self.body, &mut self.unpacked).ok()?;
        (length == self.bytes).then_some(&self.unpacked)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_compresses_well_is_sent_compressed() {
        let text = (0..).flat_map(|page| format!("https://example.org/wiki/{page}\n").into_bytes());
        let noise = std::iter::repeat_with(|| fastrand::u8(..));
        for length in [5000, SAMPLE_BYTES, SAMPLE_BYTES + 1, BLOCK_BYTES] {
            let (text, noise) = (Vec::from_iter(text.clone().take(length)), Vec::from_iter(noise.take(length)));
            for (block, sizes) in [(text, 1..=length / 2), (noise, length..=length)] {
                let sent = WireBlock::new(block.clone());
                assert!(sizes.contains(&sent.body.len()), "{} of {length}", sent.body.len());
                let mut received = ReceivedBlock { bytes: length, body: sent.body.into(), unpacked: Vec::new() };
                assert_eq!(received.unpack(), Some(&block[..]));
            }
        }
    }
}
