//! A file with the digest of the state after the latest entry. Each entry carries only the digest of the state before
//! it, so without this file a replay could not check its last entry.
//!
//! The file is written before an entry is answered, and is never synced: an older record is still true, and a torn one
//! is ignored.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use chunkmill_common::codec::Format;

use crate::applier::ApplyError;

const FILE_NAME: &str = "applied";
/// The state machine's format, the entry's index, the digest, and a CRC-32 of these.
const RECORD_BYTES: usize = Format::HEADER_BYTES + 8 + 8 + 4;

pub(super) struct LastDigest {
    /// Absent if the disk was too full to make it.
    file: Option<File>,
    machine: Format,
    /// The index and the digest that the file held at startup. They are kept until the replay reaches that index.
    expected: Option<(u64, u64)>,
}

impl LastDigest {
    pub fn open(folder: &Path, machine: Format) -> Self {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(folder.join(FILE_NAME));
        let mut applied = Self { file: file.ok(), machine, expected: None };
        applied.expected = applied.read();
        applied
    }

    /// Whether the replay has yet to reach the last entry that this master applied before it stopped.
    pub fn is_replaying(&self, index: u64) -> bool {
        self.expected.is_some_and(|(expected, _)| index < expected)
    }

    pub fn note(&mut self, index: u64, digest: Option<u64>) -> Result<(), ApplyError> {
        if self.is_replaying(index) {
            return Ok(());
        }
        if self.expected.take().is_some_and(|(at, expected)| at == index && digest != Some(expected)) {
            return Err(ApplyError::Diverged);
        }
        if let Some((file, digest)) = self.file.as_ref().zip(digest) {
            let _the_older_stays: io::Result<()> = file.write_all_at(&self.record(index, digest), 0);
        }
        Ok(())
    }

    fn record(&self, index: u64, digest: u64) -> Vec<u8> {
        let mut bytes = [&self.machine.header()[..], &index.to_le_bytes(), &digest.to_le_bytes()].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    fn read(&self) -> Option<(u64, u64)> {
        let mut bytes = [0; RECORD_BYTES];
        self.file.as_ref()?.read_exact_at(&mut bytes, 0).ok()?;
        let ([index, digest], _) = bytes[Format::HEADER_BYTES..].as_chunks() else { return None };
        let (index, digest) = (u64::from_le_bytes(*index), u64::from_le_bytes(*digest));
        (self.record(index, digest) == bytes).then_some((index, digest))
    }
}
