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

/// Names a record's group in a report.
pub fn show(record: ShuffleRecord) -> String {
    format!("hash bucket {}", record.sort.first_chunk().copied().map_or(0, u32::from_be_bytes))
}
