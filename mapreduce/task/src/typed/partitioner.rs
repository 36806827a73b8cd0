//! A job's choice of partitioning, and what that comes to in one map task.

use std::rc::Rc;

use super::Job;
use super::payload::decode_key;
use crate::error::Result;
use crate::protocol::{TaskSpec, Work};
use crate::shuffle::{RangePartitioner, hash_partition};

type PartitionFn<J> = dyn Fn(<J as Job>::Key<'_>, u32) -> u32;

pub(super) enum Partitioning<J: Job> {
    Hash,
    Range,
    InputOrder,
    Custom(Rc<PartitionFn<J>>),
}

pub(super) enum Partitioner<J: Job> {
    Hash,
    Ranges(RangePartitioner),
    Fixed(u32),
    /// With a buffer for the key.
    Custom(Rc<PartitionFn<J>>, Vec<u8>),
}

impl<J: Job> Partitioner<J> {
    pub fn new(partitioning: &Partitioning<J>, spec: &TaskSpec) -> Self {
        let Work::Map(work) = &spec.work else { return Self::Fixed(0) };
        match partitioning {
            Partitioning::Hash => Self::Hash,
            Partitioning::Range => Self::Ranges(RangePartitioner::new(work.boundaries.clone())),
            Partitioning::InputOrder => {
                Self::Fixed((u64::from(spec.number) * u64::from(spec.reducers) / u64::from(spec.maps.max(1))) as u32)
            }
            Partitioning::Custom(choose) => Self::Custom(choose.clone(), Vec::new()),
        }
    }

    #[inline(always)]
    pub fn partition(&mut self, sort: &[u8], group_len: usize, partitions: u32) -> Result<u32> {
        Ok(match self {
            Self::Hash => hash_partition(&sort[..group_len], partitions),
            Self::Ranges(ranges) => ranges.partition(&sort[..group_len]),
            Self::Fixed(partition) => *partition,
            Self::Custom(choose, buffer) => choose(decode_key::<J::Key<'_>>(sort, buffer)?, partitions),
        })
    }
}
