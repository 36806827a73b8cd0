//! From emitted records to merged ones: sorting, spilling and merging, on bytes alone.

mod buffer;
mod combine_table;
mod group_key;
mod merge;
mod partition;
mod radix;
mod record;
mod reduce_input;
mod run;
mod run_cursor;
mod sort;
mod sorter;

pub use buffer::SortedRun;
pub(crate) use combine_table::CombineTable;
pub(crate) use partition::RangePartitioner;
pub use partition::hash_partition;
pub use record::ShuffleRecord;
pub use reduce_input::ReduceInput;
pub(crate) use run::Run;
pub(crate) use sorter::Sorter;
