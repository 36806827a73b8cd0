//! Writes many small files at the cost of one: they share a write, its chunks and its commit.

use std::io::{self, Read};

use chunkmill_dfs_protocol::MetadataRequest;
use chunkmill_dfs_state::{DfsPath, HoldId, PACK_FILES, PackCommit, PackedFile, Place};
use xxhash_rust::xxh3::xxh3_128;

use crate::{Client, Error, WriteOptions, ask};

/// Small files, gathered in memory. Those that will be read together are best added in the order of their paths.
#[derive(Debug, Default)]
pub struct Pack {
    bytes: Vec<u8>,
    /// Each file's path, and the offset at which its bytes end.
    files: Vec<(DfsPath, usize)>,
}

impl Pack {
    /// A file of this length or more is better written alone.
    pub const SMALL_FILE_BYTES: u64 = 1 << 20;
    pub const MAX_FILES: usize = PACK_FILES;
    /// The most that the paths of one pack may add up to.
    pub const MAX_PATH_BYTES: usize = 4 << 20;

    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), files: Vec::new() }
    }

    /// Adds a file with all that `content` yields. After an error the pack is as it was.
    pub fn add(&mut self, path: DfsPath, mut content: impl Read) -> io::Result<()> {
        let start = self.bytes.len();
        content.read_to_end(&mut self.bytes).inspect_err(|_| self.bytes.truncate(start))?;
        self.files.push((path, self.bytes.len()));
        Ok(())
    }

    /// Makes all the files of a pack, or none, in a hold or in the main tree.
    pub async fn write(self, client: &Client, hold: Option<HoldId>, options: WriteOptions) -> Result<(), Error> {
        let Some((first, _)) = self.files.first() else { return Ok(()) };
        let mut writer = client.create(Place::new(hold, first.clone()), options).await?;
        writer.skip_quota_checks();
        writer.write(&self.bytes).await?;
        let files = self.describe(writer.chunk_size() as usize);
        let commit = |commit| async {
            ask!(client, MetadataRequest::CommitPack(PackCommit { commit, files }), Changed).map(drop)
        };
        writer.finish_with(commit).await.map(drop)
    }

    fn describe(self, chunk_size: usize) -> Vec<PackedFile> {
        let mut offset = 0;
        let describe = |(path, end): (DfsPath, usize)| {
            let (stamp, mut parts) = (xxh3_128(&self.bytes[offset..end]).into(), Vec::with_capacity(1));
            while offset < end {
                let part = &self.bytes[offset..end.min((offset + 1).next_multiple_of(chunk_size))];
                parts.push((part.len() as u32, crc32fast::hash(part)));
                offset += part.len();
            }
            PackedFile { path, stamp, parts }
        };
        self.files.into_iter().map(describe).collect()
    }
}
