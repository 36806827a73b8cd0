//! A shuffle of many rows in each record, for operators that need equal keys together but not in order.
//!
//! A key's hash chooses a bucket, and each reduce gets some buckets. One is small enough to be worked on in a hash table
//! that stays in the processor's cache, and no row is sorted or merged.

use chunkmill_task::error::Result;
use chunkmill_task::raw::MapSink;
use chunkmill_task::shuffle::ShuffleRecord;

const MIN_BUCKETS: u32 = 512;
const MIN_BUCKETS_PER_REDUCE: u32 = 8;
/// A record's sort bytes start with its bucket's number.
pub const NUMBER_BYTES: usize = size_of::<u32>();

#[derive(Clone, Copy)]
pub struct Buckets {
    per_reduce: u32,
    count: u32,
}

impl Buckets {
    pub fn of(sink: &MapSink) -> Self {
        let per_reduce = MIN_BUCKETS.div_ceil(sink.partitions()).max(MIN_BUCKETS_PER_REDUCE);
        Self { per_reduce, count: per_reduce * sink.partitions() }
    }

    pub fn count(self) -> usize {
        self.count as usize
    }

    #[inline]
    pub fn of_hash(self, hash: u64) -> usize {
        ((u128::from(hash) * u128::from(self.count)) >> 64) as usize
    }

    /// `order` sorts the record among those of its bucket.
    pub fn emit(self, sink: &mut MapSink, bucket: usize, order: &[u8], payload: &[u8]) -> Result {
        let sort = [&(bucket as u32).to_be_bytes(), order].concat();
        sink.emit(bucket as u32 / self.per_reduce, &sort, NUMBER_BYTES, payload)
    }
}

/// Gathers rows by bucket, and emits each bucket's as one record when all of them together reach a limit.
pub struct BucketBlocks {
    buckets: Buckets,
    blocks: Vec<Vec<u8>>,
    bytes: usize,
    limit_bytes: usize,
}

impl BucketBlocks {
    pub fn new(buckets: Buckets, limit_bytes: usize) -> Self {
        Self { buckets, blocks: vec![Vec::new(); buckets.count()], bytes: 0, limit_bytes }
    }

    /// Adds the row that `write` appends.
    #[inline]
    pub fn push(&mut self, sink: &mut MapSink, bucket: usize, write: impl FnOnce(&mut Vec<u8>)) -> Result {
        let block = &mut self.blocks[bucket];
        let before = block.len();
        write(block);
        self.bytes += block.len() - before;
        if self.bytes > self.limit_bytes { self.flush(sink) } else { Ok(()) }
    }

    pub fn flush(&mut self, sink: &mut MapSink) -> Result {
        let kept_bytes = 2 * self.limit_bytes / self.blocks.len();
        for (bucket, block) in self.blocks.iter_mut().enumerate().filter(|(_, block)| !block.is_empty()) {
            self.buckets.emit(sink, bucket, &[], block)?;
            block.clear();
            block.shrink_to(kept_bytes);
        }
        self.bytes = 0;
        Ok(())
    }
}

/// Names a record's group in a report.
pub fn show(record: ShuffleRecord) -> String {
    format!("hash bucket {}", record.sort.first_chunk().copied().map_or(0, u32::from_be_bytes))
}
