//! Tells whether a stored file has the same content as some other bytes.

use std::io::{self, Read};

use bytes::Bytes;
use chunkmill_dfs_state::{FileDescription, Stamp};
use xxhash_rust::xxh3::Xxh3Default;

use crate::{Client, Error, ReadExt};

/// The length, CRC-32 and stamp (content hash) of some content. Equal fingerprints mean equal content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    length: u64,
    checksum: u32,
    stamp: Stamp,
}

impl Fingerprint {
    /// What the master knows of a file.
    pub fn stored(file: &FileDescription) -> Self {
        Self { length: file.length, checksum: file.checksum(), stamp: file.stamp }
    }

    /// What the master would know of a file that was written from `source` at one go.
    pub fn compute(mut source: impl Read) -> io::Result<Self> {
        let mut hasher = FingerprintHasher::default();
        io::copy(&mut source, &mut hasher)?;
        Ok(hasher.finish())
    }

    /// Reads the files, and gives what [`Self::compute`] would for each.
    pub async fn read_each(client: &Client, files: &[FileDescription]) -> Result<Vec<Self>, Error> {
        let (mut reader, mut piece) = (client.read_files(files), Bytes::new());
        let mut fingerprints = Vec::with_capacity(files.len());
        for file in files {
            let mut hasher = FingerprintHasher::default();
            while hasher.length < file.length {
                if piece.is_empty() {
                    piece = reader.next().await?.ok_or(Error::UnexpectedAnswer)?;
                }
                hasher.update(&piece.split_to((file.length - hasher.length).min(piece.len() as u64) as usize));
            }
            fingerprints.push(hasher.finish());
        }
        Ok(fingerprints)
    }

    pub fn length(self) -> u64 {
        self.length
    }

    /// Whether the content is the same, or `None` if only [`Self::read_each`] can tell.
    ///
    /// A CRC proves only a difference: for example, all files of one length that end in their own CRC have equal CRCs.
    /// A stamp proves only equality, since an appended file's or a multipart object's is a hash of its parts' stamps.
    pub fn matches(self, other: Self) -> Option<bool> {
        if (self.length, self.checksum) != (other.length, other.checksum) {
            return Some(false);
        }
        (self.length == 0 || self.stamp == other.stamp).then_some(true)
    }
}

#[derive(Default)]
struct FingerprintHasher {
    length: u64,
    checksum: crc32fast::Hasher,
    stamp: Xxh3Default,
}

impl FingerprintHasher {
    fn update(&mut self, bytes: &[u8]) {
        self.length += bytes.len() as u64;
        self.checksum.update(bytes);
        self.stamp.update(bytes);
    }

    fn finish(self) -> Fingerprint {
        Fingerprint { length: self.length, checksum: self.checksum.finalize(), stamp: self.stamp.digest128().into() }
    }
}

impl io::Write for FingerprintHasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
