//! The map outputs on a worker's disks.
//!
//! A map leaves one file, with a segment for each reducer. With many reducers the segments are tiny, and a disk would
//! seek for each. So the worker merges such files, as Riffle does (EuroSys 2018): the merged file has all segments of
//! one reducer side by side. A segment is copied as it is and keeps its map's name, so nothing outside the worker knows
//! of a merge, and none can change a job's result.

pub mod catalogue;
mod file;
mod kept;
mod merge;
mod store;
#[cfg(test)]
mod tests;

pub(crate) use self::file::is_output_damaged;
pub(crate) use self::kept::trim_kept;
pub(crate) use self::store::{MapOutputStore, StoredSegment};
