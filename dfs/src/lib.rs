//! Chunkmill's replicated file system: master, node and client.

mod client;
mod error;
#[doc(hidden)]
pub mod master;
#[doc(hidden)]
pub mod node;
#[doc(hidden)]
pub mod origins;
#[doc(hidden)]
pub mod object {
    //! The file system as S3 sees it.

    pub use chunkmill_dfs_state::object::*;

    pub use crate::client::Objects;
}
#[doc(hidden)]
pub mod pattern;
#[doc(hidden)]
pub mod protocol;
#[doc(hidden)]
pub mod scheme;
mod status;
mod task;
mod ticket;
mod transfer;

#[doc(inline)]
pub use chunkmill_dfs_state::{
    ChunkId, DfsPath, Entry, EntryKind, Extent, FileDescription, Hidden, HoldId, IfExists, MAX_REPLICAS, NodeAddress,
    NotAChunkId, Page, PathError, Place, Refusal, Removal, SettingError, Settings, Space, Stamp, Timestamp, TrashEntry,
    Usage,
};
#[doc(hidden)]
pub use chunkmill_dfs_state::{Grants, Member, Uptime, is_hidden};
pub use client::{Client, Reader, WriteOptions, Writer};
#[doc(hidden)]
pub use client::{Fingerprint, Pack};
pub use error::Error;
pub use status::{
    ChunkLocation, ClusterStatus, DiskState, DiskStatus, DiskUsage, FsckReport, Health, KeptChunk, LocatedExtent,
    MasterStatus, MetadataCopy, NodeState, NodeStatus, OtherRelease, ScratchHolder, ScratchPurpose,
};

/// Has the manual's example compiled.
#[cfg(doctest)]
#[doc = include_str!("../../docs/storage.md")]
struct Manual;
