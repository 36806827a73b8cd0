//! What a client sends to open and commit a write, and the outcome of any change.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{DfsPath, HoldId, IfExists, Place, Stamp, WriteId};

/// A write that is not renewed for this long expires, and its chunks are collected.
pub const WRITE_LEASE: Duration = Duration::from_secs(60);
/// The most paths in a request that lists them.
pub const BATCH_PATHS: usize = 2048;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CopyProgress {
    pub hold: HoldId,
    pub after: DfsPath,
}

/// The result of a change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChangeOutcome {
    Done,
    /// The change is unfinished. Repeat the request to continue.
    More,
    /// The change is unfinished. Repeat the request with this cursor to continue.
    MoreAfter(DfsPath),
    Copying(CopyProgress),
    Hold(HoldId),
    Write(WriteId),
}

/// Where a new file will appear. Missing parent folders are made with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WriteTarget {
    pub place: Place,
    pub if_exists: IfExists,
    /// `None` takes the cluster's setting.
    pub replicas: Option<u8>,
}

/// What the cluster's settings ask of a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WriteSettings {
    pub chunk_size: u32,
    pub replicas: u8,
    /// The fewest copies with which a chunk counts as written.
    pub required: u8,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commit {
    pub write: WriteId,
    pub target: WriteTarget,
    pub stamp: Stamp,
    /// In file order.
    pub chunks: Vec<WrittenChunk>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WrittenChunk {
    /// What [`WriteId::chunk`] was given.
    pub number: u32,
    pub length: u32,
    pub crc: u32,
    /// The nodes that have just acknowledged it. For an older chunk it is empty, and only the nodes' own reports count.
    pub nodes: Vec<String>,
}

/// The most files in one pack, which is a group of small files that are written together and share their chunks.
pub const PACK_FILES: usize = 4096;

/// Closes a write whose bytes are several files, end to end. They all appear, or none does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PackCommit {
    /// Its target gives the hold and the options of every file.
    pub commit: Commit,
    pub files: Vec<PackedFile>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PackedFile {
    pub path: DfsPath,
    pub stamp: Stamp,
    /// The length and the CRC-32 of its part of each chunk that it touches.
    pub parts: Vec<(u32, u32)>,
}
