//! How much disk space a replica takes, and how much of a disk stays free. The leader and the nodes must agree on both.

use chunkmill_common::durable::DIRECT_ALIGNMENT;

use crate::transfer::{BLOCK_BYTES, PIECE_BYTES};

/// The start of a replica's file, without its padding.
pub const HEADER_BYTES: u16 = 24;
/// The end of a replica's file: the data's length and the last checksum.
pub const ENDING_BYTES: u64 = 8;
const RESERVE_BYTES: u64 = 1 << 30;

/// The length of the file that holds a chunk.
pub fn file_bytes(length: u32) -> u64 {
    let length = length as usize;
    let header = if length >= PIECE_BYTES { DIRECT_ALIGNMENT } else { HEADER_BYTES.into() };
    (header + length + 4 * length.div_ceil(BLOCK_BYTES)) as u64 + ENDING_BYTES
}

/// What replicas and tasks leave free on a disk of this size, so that the daemons on it can go on.
pub fn reserve_bytes(total_bytes: u64) -> u64 {
    RESERVE_BYTES.min(total_bytes / 20)
}
