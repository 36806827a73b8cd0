//! The file format of a metadata copy: a header, then records, each preceded by its length and a CRC-32 of both.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use bytes::{Buf, Bytes};
use chunkmill_common::codec::{self, CodecError, Format};
use chunkmill_common::rpc::MAX_FRAME_BYTES;
use chunkmill_dfs_protocol::{MetadataCopyPosition, MetadataCopyRecord};
use chunkmill_raft::{FeedReplay, StateBackup};
use chunkmill_state::Machine;

pub(crate) const FORMAT: Format = Format::new("copy of the metadata", *b"CMmc", 1);

pub(crate) fn encode(record: &MetadataCopyRecord) -> Vec<u8> {
    let body = codec::encode(record);
    let length = (body.len() as u32).to_le_bytes();
    [&length[..], &checksum(length, &body), &body].concat()
}

fn checksum(length: [u8; 4], body: &[u8]) -> [u8; 4] {
    let mut crc = crc32fast::Hasher::new();
    crc.update(&length);
    crc.update(body);
    crc.finalize().to_le_bytes()
}

/// The records of a file, up to the first that is torn or damaged.
struct CopyRecords(BufReader<File>);

impl CopyRecords {
    /// A later release's file is an error, so that it is not taken for a damaged one and replaced.
    fn open(path: &Path) -> io::Result<Option<Self>> {
        let mut file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => BufReader::with_capacity(256 << 10, other?),
        };
        match FORMAT.check(&read_up_to(&mut file, Format::HEADER_BYTES)?) {
            Err(error @ CodecError::NewerVersion { .. }) => Err(error.into()),
            checked => Ok(checked.ok().map(|_| Self(file))),
        }
    }

    fn next(&mut self) -> io::Result<Option<MetadataCopyRecord>> {
        let head = read_up_to(&mut self.0, 8)?;
        let (&[length, crc], _) = head.as_chunks() else { return Ok(None) };
        let body = read_up_to(&mut self.0, MAX_FRAME_BYTES.min(u32::from_le_bytes(length) as usize))?;
        Ok((checksum(length, &body) == crc).then(|| codec::decode(&body)).transpose()?)
    }
}

fn read_up_to(file: &mut impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(length as u64).read_to_end(&mut bytes).map(|_| bytes)
}

/// Checks the whole file, and returns the last position up to which it is sound.
pub(crate) fn position(path: &Path) -> io::Result<Option<MetadataCopyPosition>> {
    let Some(mut records) = CopyRecords::open(path)? else { return Ok(None) };
    let mut last = None;
    while let Some(record) = records.next()? {
        if let MetadataCopyRecord::Reached(position) = record {
            last = Some(position);
        }
    }
    Ok(last)
}

/// The state in a copy's file.
pub struct Rebuilt<M: Machine> {
    pub state: StateBackup<M>,
    pub position: MetadataCopyPosition,
    /// Why later records that pass their checksums have been left out.
    pub fault: Option<io::Error>,
}

/// Rebuilds the latest state that the file holds whole.
pub fn rebuild<M: Machine>(path: &Path) -> io::Result<Rebuilt<M>> {
    let damaged = || io::Error::new(io::ErrorKind::InvalidData, "it is cut short or fails its checksums");
    let (last, mut sound) = (position(path)?.ok_or_else(damaged)?, None);
    let replay_to = |end: MetadataCopyPosition, sound: &mut Option<MetadataCopyPosition>| {
        let records = CopyRecords::open(path)?.ok_or_else(damaged)?;
        let mut snapshot = Snapshot { records, piece: Bytes::new(), after: None };
        let mut replay = FeedReplay::from_snapshot(&mut snapshot)?;
        while *sound != Some(end) {
            match snapshot.after.take().map_or_else(|| snapshot.records.next(), |record| Ok(Some(record)))? {
                Some(MetadataCopyRecord::Changes(piece)) => replay.apply(&piece)?,
                Some(MetadataCopyRecord::Reached(position)) => *sound = Some(position),
                Some(MetadataCopyRecord::Snapshot(_)) | None => return Err(damaged()),
            }
        }
        Ok(replay.finish())
    };
    match (replay_to(last, &mut sound), sound) {
        (Ok(state), _) => Ok(Rebuilt { state, position: last, fault: None }),
        (Err(fault), Some(position)) => {
            Ok(Rebuilt { state: replay_to(position, &mut None)?, position, fault: Some(fault) })
        }
        (Err(fault), None) => Err(fault),
    }
}

/// The bytes of the snapshot with which a file opens.
struct Snapshot {
    records: CopyRecords,
    piece: Bytes,
    /// The record that has ended it.
    after: Option<MetadataCopyRecord>,
}

impl Read for Snapshot {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.is_empty() && self.after.is_none() {
            match self.records.next()? {
                Some(MetadataCopyRecord::Snapshot(piece)) => self.piece = piece,
                None => break,
                other => self.after = other,
            }
        }
        (&mut self.piece).reader().read(buffer)
    }
}
