//! The engine's limits, and the sizes of its buffers for a given amount of memory.

/// The longest input record: 256 MiB. An emitted key and value may be twice as long together.
pub const MAX_RECORD_BYTES: usize = 256 << 20;

pub(crate) const MAX_EMITTED_BYTES: usize = 2 * MAX_RECORD_BYTES;

pub(crate) const MAX_COUNTERS: usize = 1000;

/// How a task spends its memory. Everything scales down, so that tests reach every path with little data.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MemoryBudget {
    /// For records that wait to be sorted, or for the blocks of a merge.
    pub bytes: usize,
    /// Read or written at once: large enough to hide the system call, small enough to stay in the cache.
    pub io_bytes: usize,
    pub block_bytes: usize,
    /// The most runs in one merge. Each may hold a descriptor, and its number must fit in a byte, where
    /// 255 is reserved.
    pub fan_in: usize,
}

impl MemoryBudget {
    pub fn new(memory_bytes: u64) -> Self {
        // The sort addresses records with 32 bits.
        let bytes = memory_bytes.min(3 << 30) as usize;
        let block_bytes = (bytes / 64).clamp(32, 64 << 10);
        Self {
            bytes,
            io_bytes: (bytes / 64).clamp(8, 256 << 10),
            block_bytes,
            fan_in: (bytes / (16 * block_bytes)).clamp(2, 255),
        }
    }

    pub fn half(self) -> Self {
        Self { bytes: self.bytes / 2, ..self }
    }
}
