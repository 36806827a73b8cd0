//! Identifiers. Each joins the random era of the leader that issued it to a serial number from the log, so a master
//! started from an old copy never issues one twice, and can tell which ones it did not issue.

use alloc::string::ToString;
use core::cmp::Ordering;
use core::fmt;
use core::str::FromStr;

use serde::{Deserialize, Serialize};

/// A position in the log's history: an era and a serial number. Every other id is made from one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LogPosition {
    pub serial: u64,
    pub era: u64,
}

/// Names a hidden folder; see [`Place`](crate::Place).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HoldId(pub(crate) LogPosition);

/// Names an open write, which is a hold that keeps chunks instead of files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WriteId(pub LogPosition);

/// Names a chunk by the write that made it and its number there, so that starting a chunk needs no log entry.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
// Loosely aligned, which saves the master 12 bytes or more for each file.
#[repr(C, packed(4))]
pub struct ChunkId {
    serial_and_number: u64,
    era: u64,
}

const NUMBER_BITS: u32 = 20;

impl Ord for ChunkId {
    /// By field, in one comparison, which unlike the derived two needs no branch.
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let key = |id: &Self| u128::from(id.serial_and_number) << 64 | u128::from(id.era);
        key(self).cmp(&key(other))
    }
}

impl PartialOrd for ChunkId {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl WriteId {
    /// How many chunk ids one write has.
    pub const CHUNK_IDS: u32 = 1 << NUMBER_BITS;

    /// The id of this write's chunk `number`, or `None` from [`Self::CHUNK_IDS`] on.
    pub fn chunk(self, number: u32) -> Option<ChunkId> {
        let serial_and_number = self.0.serial << NUMBER_BITS | u64::from(number);
        (number < Self::CHUNK_IDS).then_some(ChunkId { serial_and_number, era: self.0.era })
    }

    /// Picks this write's chunks from ids that ascend from [`Self::first_chunk`]. Those of another history's write with
    /// the same serial number lie between them.
    pub fn chunks_among(self, ids: impl Iterator<Item = ChunkId>) -> impl Iterator<Item = ChunkId> {
        ids.take_while(move |id| id.write().0.serial == self.0.serial).filter(move |id| id.write() == self)
    }

    /// No chunk of this write sorts before this id.
    pub fn first_chunk(self) -> ChunkId {
        ChunkId { serial_and_number: self.0.serial << NUMBER_BITS, era: self.0.era }
    }

    /// The id with the last number, which is reserved for compaction. Only a node may write such a chunk, which starts
    /// with an origin table.
    pub fn compacted_chunk(self) -> ChunkId {
        ChunkId { serial_and_number: self.0.serial << NUMBER_BITS | u64::from(Self::CHUNK_IDS - 1), era: self.0.era }
    }

    /// The hold that keeps this write open.
    pub fn hold(self) -> HoldId {
        HoldId(self.0)
    }
}

impl ChunkId {
    #[inline]
    pub fn write(self) -> WriteId {
        WriteId(LogPosition { serial: self.serial_and_number >> NUMBER_BITS, era: self.era })
    }

    pub fn is_compacted(self) -> bool {
        self == self.write().compacted_chunk()
    }

    /// The number that `Display` prints in hexadecimal.
    pub fn to_u128(self) -> u128 {
        u128::from(self.era) << 64 | u128::from(self.serial_and_number)
    }

    pub fn from_u128(bits: u128) -> Self {
        Self { serial_and_number: bits as u64, era: (bits >> 64) as u64 }
    }
}

impl fmt::Display for ChunkId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.to_u128())
    }
}

impl fmt::Debug for ChunkId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The text was not a chunk id.
#[derive(Debug, thiserror::Error)]
#[error("a chunk id is 32 lower-case hexadecimal digits")]
#[non_exhaustive]
pub struct NotAChunkId;

impl FromStr for ChunkId {
    type Err = NotAChunkId;

    fn from_str(text: &str) -> Result<Self, NotAChunkId> {
        let id = u128::from_str_radix(text, 16).map(Self::from_u128).map_err(|_| NotAChunkId)?;
        // Replica files are named by id, so one id must have one spelling.
        if id.to_string() == text { Ok(id) } else { Err(NotAChunkId) }
    }
}

impl HoldId {
    /// Reads what `Display` prints, and no other spelling.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (era, serial) = text.split_once('-')?;
        let id = Self(LogPosition { era: u64::from_str_radix(era, 16).ok()?, serial: serial.parse().ok()? });
        (id.to_string() == text).then_some(id)
    }
}

impl fmt::Display for HoldId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{}", self.0.era, self.0.serial)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_id_names_its_write_and_has_one_spelling() {
        let write = WriteId(LogPosition { serial: 77, era: 0xabc });
        let chunk = write.chunk(WriteId::CHUNK_IDS - 1).unwrap();
        assert_eq!(chunk.write(), write);
        assert_eq!(write.chunk(WriteId::CHUNK_IDS), None);
        assert_eq!(chunk.to_string().parse::<ChunkId>().unwrap(), chunk);
        assert!(chunk.to_string().to_uppercase().parse::<ChunkId>().is_err());
        assert!("abc".parse::<ChunkId>().is_err());
    }
}
