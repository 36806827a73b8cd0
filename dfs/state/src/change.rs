//! The changes to files that clients ask for, as the log holds them. Add variants only at the end.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::object::ObjectChange;
use crate::{DfsPath, Grants, HoldId, IfExists, Member, Place, Removal, Settings, Stamp, WriteId};

/// A write that is not renewed for this long expires, and its chunks are collected.
pub const WRITE_LEASE: Duration = Duration::from_secs(60);
/// The most paths in a request that lists them.
pub const BATCH_PATHS: usize = 2048;

/// A mutation that goes into the log as it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    MakeFolder {
        place: Place,
        parents: bool,
    },
    Rename {
        from: Place,
        to: Place,
        if_exists: IfExists,
    },
    Remove {
        place: Place,
        removal: Removal,
    },
    /// Copies a file or a small tree at once. Of a large tree it copies a step into a new hold, and answers `Copying`.
    Copy {
        from: Place,
        to: Place,
        if_exists: IfExists,
    },
    CopyMore {
        from: Place,
        to: Place,
        if_exists: IfExists,
        progress: CopyProgress,
    },
    SetReplicas {
        place: Place,
        replicas: u8,
        after: Option<DfsPath>,
    },
    SetAttribute {
        place: Place,
        key: String,
        value: Option<Vec<u8>>,
    },
    Undelete(DfsPath),
    /// Drops some of the trash, and answers whether more remains.
    EmptyTrash,
    CreateHold {
        lifetime: Duration,
    },
    RenewHold {
        hold: HoldId,
        lifetime: Duration,
    },
    DropHold(HoldId),
    SetSettings(Settings),
    /// Leaves safe mode.
    Release,
    Enroll(Member),
    SetGrants {
        name: String,
        grants: Grants,
    },
    Revoke(String),
    /// Moves each path out of the hold, to the same path in the main tree. They all move, or none does.
    Publish {
        hold: HoldId,
        paths: Vec<DfsPath>,
        if_exists: IfExists,
    },
    Object(ObjectChange),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CopyProgress {
    pub hold: HoldId,
    pub after: DfsPath,
}

/// What came of a mutation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Done,
    /// The same request will do more.
    More,
    /// The same request, from this cursor, will do more.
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
