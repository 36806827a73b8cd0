//! The file that holds one replica. All numbers are little-endian.
//!
//! | part    | holds                                                                                    |
//! |---------|------------------------------------------------------------------------------------------|
//! | header  | magic, version, the data's offset (16 bits), the chunk's id (128 bits), zeros up to there |
//! | data    | the chunk's bytes, in one run, so that a task can read them through a descriptor         |
//! | trailer | a CRC-32 for each block, the data's length, and a CRC-32 of the header and all of this    |

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use chunkmill_common::codec::Format;
use chunkmill_common::durable::{DIRECT_ALIGNMENT, DurableFile};
use chunkmill_dfs_protocol::disk_space::{ENDING_BYTES, HEADER_BYTES};
use chunkmill_dfs_protocol::short_circuit::LocalReplica;
use chunkmill_dfs_protocol::transfer::{BLOCK_BYTES, ChunkPiece, MAX_CHUNK_BYTES, PIECE_BYTES, PieceBuffer};
use chunkmill_dfs_state::ChunkId;

const FORMAT: Format = Format::new("replica file", *b"CMrp", 1);

fn header(chunk: ChunkId, data_offset: u16) -> Vec<u8> {
    let mut header = [&FORMAT.header()[..], &data_offset.to_le_bytes(), &chunk.to_u128().to_le_bytes()].concat();
    header.resize(data_offset.max(HEADER_BYTES).into(), 0);
    header
}

fn trailer(header: &[u8], crcs: &[u32], length: u32) -> Vec<u8> {
    let mut trailer: Vec<u8> = crcs.iter().chain([&length]).flat_map(|number| number.to_le_bytes()).collect();
    trailer.extend(crc32fast::hash(&[header, &trailer].concat()).to_le_bytes());
    trailer
}

fn invalid(reason: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}

/// Whether an error in reading a replica says that it is damaged, rather than that the machine is short of something.
pub(crate) fn is_damage(error: &io::Error) -> bool {
    use rustix::io::Errno;
    matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof)
        || matches!(Errno::from_io_error(error), Some(Errno::IO | Errno::BADMSG | Errno::UCLEAN))
}

/// Whether a new replica is left in the page cache. That costs a copy of it, so only the one that will be read is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Caching {
    Keep,
    Bypass,
}

/// Lays out a new replica file. Each step takes it by value, so that nothing can be tried again after an error.
pub(crate) struct ReplicaWriter {
    file: Box<dyn DurableFile>,
    chunk: ChunkId,
    caching: Caching,
    header: Vec<u8>,
    crcs: Vec<u32>,
    length: u32,
}

impl ReplicaWriter {
    pub fn new(file: Box<dyn DurableFile>, chunk: ChunkId, caching: Caching) -> Self {
        Self { file, chunk, caching, header: Vec::new(), crcs: Vec::new(), length: 0 }
    }

    /// Only full pieces can bypass the page cache.
    pub fn append(mut self, piece: &ChunkPiece) -> io::Result<Self> {
        if !(self.length as usize).is_multiple_of(BLOCK_BYTES) || self.length + piece.length() > MAX_CHUNK_BYTES {
            return Err(invalid("the chunk goes on past its end"));
        }
        let is_full = piece.bytes().len() == PIECE_BYTES;
        if self.header.is_empty() {
            self.header = header(self.chunk, if is_full { DIRECT_ALIGNMENT as u16 } else { HEADER_BYTES });
            self.file.write_all(&self.header)?;
        }
        let is_direct = is_full && self.caching == Caching::Bypass;
        if is_direct { self.file.write_uncached(piece.bytes()) } else { self.file.write_all(piece.bytes()) }?;
        self.crcs.extend(piece.crcs());
        self.length += piece.length();
        Ok(self)
    }

    /// Completes and syncs the file.
    pub fn finish(mut self) -> io::Result<()> {
        if self.length == 0 {
            return Err(invalid("the chunk is empty"));
        }
        self.file.write_all(&trailer(&self.header, &self.crcs, self.length))?;
        self.file.sync()
    }
}

#[easy_ext::ext(ReadReplica)]
pub impl LocalReplica
where
    Self: Sized,
{
    fn read_layout(file: File, chunk: ChunkId) -> io::Result<Self> {
        let read = |offset: u64, length: u64| {
            let mut bytes = vec![0; length as usize];
            file.read_exact_at(&mut bytes, offset).map(|()| bytes)
        };
        let number = |bytes: &[u8]| u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]);
        let size = file.metadata()?.len();
        let opening = read(0, HEADER_BYTES.into())?;
        FORMAT.check(&opening)?;
        let header = header(chunk, u16::from_le_bytes([opening[6], opening[7]]));
        let data_offset = header.len() as u64;
        let length = number(&read(size.saturating_sub(ENDING_BYTES), 4)?);
        let blocks = (length as usize).div_ceil(BLOCK_BYTES);
        let (trailer_offset, trailer_bytes) = (data_offset + u64::from(length), 4 * blocks as u64 + ENDING_BYTES);
        if trailer_offset + trailer_bytes != size {
            return Err(invalid("its length is wrong"));
        }
        let found = read(trailer_offset, trailer_bytes)?;
        let crcs: Vec<u32> = found.chunks(4).take(blocks).map(number).collect();
        if read(0, data_offset)? != header || found != trailer(&header, &crcs, length) {
            return Err(invalid("its header or its list of checksums is damaged"));
        }
        Ok(Self { file, data_offset, length, crcs })
    }

    fn open(path: &Path, chunk: ChunkId) -> io::Result<Self> {
        Self::read_layout(File::open(path)?, chunk)
    }

    /// Reads good blocks from the one that holds `start`, up to the one that holds the byte before `end`, a piece's
    /// worth, or a damaged one. It fails only if the first is damaged.
    fn read(&self, start: u32, end: u32) -> io::Result<ChunkPiece> {
        let first = start as usize / BLOCK_BYTES;
        let start = first * BLOCK_BYTES;
        let end = (end as usize).next_multiple_of(BLOCK_BYTES).min(self.length as usize).min(start + PIECE_BYTES);
        let length = end.saturating_sub(start);
        let mut buffer = PieceBuffer::new(length);
        let offset = self.data_offset + start as u64;
        let length = match self.file.read_exact_at(&mut buffer, offset) {
            // A bad sector further on must not hide this block.
            Err(_) if length > BLOCK_BYTES => {
                self.file.read_exact_at(&mut buffer[..BLOCK_BYTES], offset).map(|()| BLOCK_BYTES)?
            }
            other => other.map(|()| length)?,
        };
        ChunkPiece::good_start(buffer.freeze(length), self.crcs.get(first..).unwrap_or_default())
            .ok_or_else(|| invalid(&format!("the block at byte {start} fails its checksum")))
    }

    /// Whether `other` has the same bytes, leaving out this one's damaged blocks. Equal checksums do not show that.
    fn agrees_with(&self, other: &Self, mut after_each_piece: impl FnMut()) -> io::Result<bool> {
        if (self.length, &self.crcs) != (other.length, &other.crcs) {
            return Ok(false);
        }
        let mut offset = 0;
        while offset < self.length {
            offset += match self.read(offset, self.length) {
                Ok(own) if own.bytes() == other.read(offset, offset + own.length())?.bytes() => own.length(),
                Ok(_) => return Ok(false),
                Err(error) if is_damage(&error) => BLOCK_BYTES as u32,
                Err(error) => return Err(error),
            };
            after_each_piece();
        }
        Ok(true)
    }

    /// Checks every block as the disk has it, not as it may be cached, and leaves none of them in the cache.
    fn verify(&self, mut after_each_piece: impl FnMut()) -> io::Result<()> {
        let uncache = || rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed);
        uncache()?;
        let mut offset = 0;
        while offset < self.length {
            offset += self.read(offset, self.length)?.length();
            after_each_piece();
        }
        Ok(uncache()?)
    }
}

#[cfg(test)]
mod fuzz {
    use chunkmill_common::durable::{Disk, RealDisk};
    use chunkmill_fuzz::Fuzz;

    use super::*;

    #[test]
    fn a_replica_file_gives_its_own_bytes_or_counts_as_damaged() {
        let (folder, chunk) = (tempfile::tempdir().unwrap(), ChunkId::from_u128(u128::MAX / 7));
        for length in [5, BLOCK_BYTES + 5] {
            let (path, data) = (folder.path().join(length.to_string()), vec![b'x'; length]);
            let writer = ReplicaWriter::new(RealDisk.create(&path).unwrap(), chunk, Caching::Bypass);
            writer.append(&ChunkPiece::written(data.clone().into())).and_then(ReplicaWriter::finish).unwrap();
            Fuzz::cases(300).bytes(&[std::fs::read(path).unwrap()], |bytes| {
                let mut file = tempfile::tempfile().unwrap();
                file.write_all(bytes).unwrap();
                let read = LocalReplica::read_layout(file, chunk).and_then(|replica| replica.read(0, replica.length));
                match &read {
                    Ok(piece) => assert!(data.starts_with(piece.bytes())),
                    Err(error) => assert!(is_damage(error), "{error}"),
                }
                read.is_ok()
            });
        }
    }
}
