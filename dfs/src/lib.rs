//! The client of Chunkmill's replicated file system. Start with [`Client::connect`].
//!
//! What these pages show keeps working in later releases. The exceptions are for Chunkmill's own servers: items that
//! name an internal type, and the `new` functions of the master's answers, such as [`ClusterStatus`].

#[doc(inline)]
pub use chunkmill_dfs_client::{Client, Error, Reader, WriteOptions, Writer};
#[doc(inline)]
pub use chunkmill_dfs_protocol::status::{
    ChunkLocation, ClusterStatus, DiskState, DiskStatus, DiskUsage, FsckReport, Health, KeptChunk, LocatedExtent,
    MasterStatus, MetadataCopy, NodeState, NodeStatus, OtherRelease, ScratchHolder, ScratchPurpose,
};
#[doc(inline)]
pub use chunkmill_dfs_state::{
    ChunkId, DfsPath, Entry, EntryKind, Extent, FileDescription, Hidden, HoldId, IfExists, MAX_REPLICAS, NodeAddress,
    NotAChunkId, Page, PathError, Place, Refusal, Removal, SettingError, Settings, Space, Stamp, Timestamp, TrashEntry,
    Usage,
};

/// Compiles the manual's example as a doc test.
#[cfg(doctest)]
#[doc = include_str!("../../docs/storage.md")]
struct Manual;
