//! From emitted records to merged ones: sorting, spilling and merging, on bytes alone.

mod buffer;
mod merge;
mod merged;
mod partition;
mod radix;
mod record;
mod run;
mod sink;
mod sort;
mod sorter;
mod table;

pub use buffer::SortedRun;
pub use merged::Merged;
pub(crate) use partition::Ranges;
pub use partition::hash_partition;
pub use record::Shuffled;
pub(crate) use run::Run;
pub use sink::{MapSink, RunCombiner};
pub(crate) use sorter::Sorter;
pub(crate) use table::Table;
