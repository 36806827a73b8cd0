//! Small files that are written together, and so share their chunks.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::Commit;
use crate::{DfsPath, Stamp};

/// The most files in one pack.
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
