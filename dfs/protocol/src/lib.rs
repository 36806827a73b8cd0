//! What clients and nodes say to the master. The encoding does not describe itself: change these types only by
//! adding variants at the end, or by raising a protocol's version.
//!
//! This crate is internal to Chunkmill, and its API may change with any release.

mod compaction;
pub mod disk_space;
mod heartbeat;
mod limits;
mod maintenance;
mod membership;
mod metadata;
mod metadata_copy;
pub mod origin_table;
pub mod pattern;
mod replica_reporter;
pub mod scheme;
pub mod short_circuit;
pub mod status;
pub mod ticket;
pub mod transfer;

pub use compaction::*;
pub use heartbeat::*;
pub use limits::TooLong;
pub use maintenance::*;
pub use membership::*;
pub use metadata::*;
pub use metadata_copy::*;
pub use replica_reporter::ReplicaReporter;
