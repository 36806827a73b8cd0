//! Chunkmill's replicated file system: master, node and client.

mod client;
mod error;
mod file;
mod id;
#[doc(hidden)]
pub mod master;
mod member;
#[doc(hidden)]
pub mod node;
#[doc(hidden)]
pub mod object;
mod path;
#[doc(hidden)]
pub mod pattern;
#[doc(hidden)]
pub mod protocol;
mod settings;
mod status;
mod task;
mod ticket;
mod time;
mod transfer;

#[doc(hidden)]
pub use client::Pack;
pub use client::{Client, Reader, WriteOptions, Writer};
pub use error::{Error, Refusal};
pub use file::{Entry, EntryKind, Extent, FileDescription, Hidden, IfExists, Page, Removal, Stamp, TrashEntry, Usage};
pub use id::{ChunkId, HoldId, NotAChunkId};
#[doc(hidden)]
pub use member::{Grants, Member};
pub use path::{DfsPath, PathError, Place, is_hidden};
pub use settings::{MAX_REPLICAS, SettingError, Settings};
pub use status::{
    ChunkLocation, ClusterStatus, DiskState, DiskStatus, FsckReport, Health, KeptChunk, LocatedExtent, MasterStatus,
    NodeAddress, NodeState, NodeStatus, Space,
};
pub use time::Timestamp;

/// Has the manual's example compiled.
#[cfg(doctest)]
#[doc = include_str!("../../docs/storage.md")]
struct Manual;
