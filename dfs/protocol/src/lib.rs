//! The messages that the file system's clients, masters and nodes exchange, and the code that both ends of an exchange
//! must share. Members talk only to their own release, so a message may change with any release unless its
//! documentation says that it is stored.
//!
//! This crate is internal to Chunkmill, and its API may change with any release.

mod backup;
mod cached_replica;
mod chain_order;
mod compaction;
pub mod disk_space;
mod error_text;
pub mod health;
mod heartbeat;
mod limits;
mod maintenance;
mod membership;
mod metadata;
mod metadata_copy;
pub mod origin_table;
pub mod pattern;
mod ping;
mod replica_list;
mod replica_reporter;
pub mod short_circuit;
pub mod status;
pub mod ticket;
pub mod transfer;
pub mod uri;

pub use backup::*;
pub use cached_replica::caching_node;
pub use compaction::*;
pub use error_text::ErrorText;
pub use heartbeat::*;
pub use limits::TooLong;
pub use maintenance::*;
pub use membership::*;
pub use metadata::*;
pub use metadata_copy::*;
pub use ping::PingProtocol;
pub use replica_list::ReplicaState;
pub use replica_reporter::ReplicaReporter;
pub use ticket::ClaimedExtent;
