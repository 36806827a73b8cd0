//! A job's files as they were when it was planned, and the parts of them that its tasks read.

use alloc::string::{String, ToString};
use alloc::vec::Vec;

use chunkmill_dfs_state::{Extent, FileDescription, Place};
use chunkmill_state::{Digest, DigestHasher, PagedList};
use serde::{Deserialize, Serialize};

use crate::hold::Pin;

/// The files that a job reads.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inputs {
    pub files: PagedList<JobFile>,
    /// One for each shipped file. An upload's path is its name alone.
    pub shipped: PagedList<JobFile>,
    /// The files and folders that the job's input paths and patterns matched.
    pub roots: PagedList<String>,
}

impl Inputs {
    pub fn count(&self) -> usize {
        self.files.len() + self.shipped.len() + self.roots.len()
    }

    pub fn get(&self, pin: Pin) -> Option<&JobFile> {
        match pin {
            Pin::Input(index) => self.files.get(index as usize),
            Pin::Shipped(index) => self.shipped.get(index as usize),
        }
    }

    /// The shipped files that were in the DFS already, and so were not uploaded.
    pub fn stored_shipped_files(&self) -> impl Iterator<Item = (Pin, &JobFile)> {
        let is_stored = |path: &str| path.starts_with('/') || path.starts_with(Place::HOLD_PREFIX);
        (0..).map(Pin::Shipped).zip(self.shipped.iter()).filter(move |(_, file)| is_stored(&file.path))
    }
}

impl Digest for Inputs {
    fn feed(&self, hasher: &mut DigestHasher) {
        self.files.feed(hasher);
        self.shipped.feed(hasher);
        self.roots.feed(hasher);
    }
}

/// One of a job's files, as it was when the job was planned.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobFile {
    pub path: String,
    pub bytes: u64,
    pub stamp: u128,
    /// Zero, like the number of extents, for a local file.
    pub replicas: u8,
    pub extents: Vec<Extent>,
    /// Under `--each-file`, where in the path the file's name relative to its input starts. Otherwise zero.
    pub name_start: u32,
    /// What pins a file outside the cluster, such as its ETag. Otherwise empty.
    pub version: String,
}

impl From<FileDescription> for JobFile {
    fn from(FileDescription { path, length, stamp, replicas, extents, .. }: FileDescription) -> Self {
        let stamp = u128::from_be_bytes(stamp.to_bytes());
        Self { path: path.to_string(), bytes: length, stamp, replicas, extents, ..Self::default() }
    }
}

impl JobFile {
    pub fn relative_name(&self) -> &str {
        self.path.get(self.name_start as usize..).unwrap_or_default()
    }
}

impl Digest for JobFile {}

/// A range of one of the job's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileRange {
    pub file: u32,
    pub start: u64,
    pub end: u64,
}

impl FileRange {
    pub fn whole(index: usize, file: &JobFile) -> Self {
        Self { file: index as u32, start: 0, end: file.bytes }
    }

    pub fn bytes(self) -> u64 {
        self.end - self.start
    }
}

/// The input of one plan task or map task.
pub type Split = Vec<FileRange>;
