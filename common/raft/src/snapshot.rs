//! The snapshot file, which is also the backup file: a header, the log position, the state, and a CRC-32 of it all.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use chunkmill_common::codec::Format;
use chunkmill_common::durable::{self, Disk};
use raft_log::codeq::{Decode, Encode};

use crate::applier::StateWriter;
use crate::invalid_data;
use crate::log_store::Framed;
use crate::raft::SnapshotMeta;

const FORMAT: Format = Format::new("metadata snapshot", *b"CMSN", 1);
const CRC_BYTES: u64 = 4;

/// Replaces the file at `path`, atomically and durably.
pub(super) fn write(disk: &dyn Disk, path: &Path, meta: &SnapshotMeta, state: StateWriter) -> io::Result<()> {
    durable::stream_atomically(disk, path, |file| {
        let mut summed = ChecksumWriter { inner: file, crc: crc32fast::Hasher::new() };
        summed.write_all(&FORMAT.header())?;
        Framed(meta.clone()).encode(&mut summed)?;
        state(&mut summed)?;
        summed.inner.write_all(&summed.crc.finalize().to_le_bytes())
    })
}

/// Reads the log position, and leaves the file at the start of the state.
pub(super) fn read_meta(mut file: &File) -> io::Result<SnapshotMeta> {
    check_header(file)?;
    Ok(Framed::decode(&mut file)?.0)
}

/// Checks the whole file and returns its CRC.
pub(super) fn verify(mut file: &File) -> io::Result<u32> {
    check_header(file)?;
    let length = file.metadata()?.len() - CRC_BYTES;
    let mut stored = [0; CRC_BYTES as usize];
    file.read_exact_at(&mut stored, length)?;
    file.rewind()?;
    let mut summed = ChecksumWriter { inner: io::sink(), crc: crc32fast::Hasher::new() };
    io::copy(&mut BufReader::with_capacity(1 << 20, file.take(length)), &mut summed)?;
    let crc = summed.crc.finalize();
    if crc.to_le_bytes() == stored {
        Ok(crc)
    } else {
        Err(invalid_data("the snapshot is cut short or fails its checksum"))
    }
}

fn check_header(mut file: &File) -> io::Result<()> {
    let mut header = Vec::new();
    file.rewind()?;
    file.take(Format::HEADER_BYTES as u64).read_to_end(&mut header)?;
    FORMAT.check(&header)?;
    Ok(())
}

struct ChecksumWriter<W> {
    inner: W,
    crc: crc32fast::Hasher,
}

impl<W: Write> Write for ChecksumWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.crc.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
