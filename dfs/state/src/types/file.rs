//! What the master says about files and folders.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::{ChunkId, DfsPath, HoldId, Timestamp};

/// The most copies that a file may ask for.
pub const MAX_REPLICAS: u8 = 16;

/// A run of a file's bytes that lies in one chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Extent {
    pub chunk: ChunkId,
    /// Where the run starts in the chunk.
    pub offset: u32,
    pub length: u32,
    /// CRC-32 of the run.
    pub crc: u32,
}

impl Extent {
    /// The most extents in one file: 16 TiB of 64 MiB chunks.
    pub const MAX_PER_FILE: usize = 1 << 18;

    pub fn new(chunk: ChunkId, offset: u32, length: u32, crc: u32) -> Self {
        Self { chunk, offset, length, crc }
    }

    pub fn in_chunk(&self) -> core::ops::Range<u32> {
        self.offset..self.end()
    }

    pub fn end(&self) -> u32 {
        self.offset.saturating_add(self.length)
    }

    pub fn length_of(extents: &[Self]) -> u64 {
        extents.iter().map(|extent| u64::from(extent.length)).sum()
    }

    /// CRC-32 of the extents' bytes, end to end.
    pub fn checksum_of(extents: &[Self]) -> u32 {
        let Some((first, rest)) = extents.split_first() else { return 0 };
        let hasher = |extent: &Self| crc32fast::Hasher::new_with_initial_len(extent.crc, extent.length.into());
        let mut whole = hasher(first);
        rest.iter().for_each(|extent| whole.combine(&hasher(extent)));
        whole.finalize()
    }
}

/// A hash of a file's content. The writer computes it, and copying, moving or compacting the file keeps it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp([u8; 16]);

impl Stamp {
    pub fn to_bytes(self) -> [u8; 16] {
        self.0
    }

    /// The stamp of this content with the content of `next` appended.
    pub(crate) fn followed_by(self, next: Self) -> Self {
        xxhash_rust::xxh3::xxh3_128([self.0, next.0].as_flattened()).into()
    }
}

impl From<u128> for Stamp {
    fn from(hash: u128) -> Self {
        Self(hash.to_be_bytes())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EntryKind {
    File,
    Folder,
}

/// A file or a folder, as a listing shows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry {
    pub path: DfsPath,
    pub kind: EntryKind,
    /// Zero for a folder.
    pub size: u64,
    /// For a folder, when an entry was last added or removed.
    pub modified: Timestamp,
    /// The number of replicas asked for; zero for a folder.
    pub replicas: u8,
}

impl Entry {
    pub fn is_folder(&self) -> bool {
        self.kind == EntryKind::Folder
    }
}

/// One version of a file: all that is needed to find and check its bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FileDescription {
    pub path: DfsPath,
    pub length: u64,
    pub modified: Timestamp,
    pub replicas: u8,
    pub stamp: Stamp,
    pub extents: Vec<Extent>,
    /// Whether it has grown since it was first written.
    pub appended: bool,
    #[serde(rename = "vouchers")]
    pub capabilities: Option<ReadCapabilities>,
}

impl FileDescription {
    /// CRC-32 of the whole file, as zlib computes it, from the extents' checksums.
    pub fn checksum(&self) -> u32 {
        Extent::checksum_of(&self.extents)
    }

    /// Each extent, with the offset in the file at which it starts.
    pub fn extents_with_offsets(&self) -> impl Iterator<Item = (u64, &Extent)> {
        self.extents.iter().scan(0, |next, extent| {
            let start = *next;
            *next += u64::from(extent.length);
            Some((start, extent))
        })
    }
}

/// The totals of a tree, its top included. Bytes count one copy of each file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    pub files: u64,
    pub folders: u64,
    pub bytes: u64,
}

impl core::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.files = self.files.saturating_add(other.files);
        self.folders = self.folders.saturating_add(other.folders);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

impl core::ops::SubAssign for Usage {
    fn sub_assign(&mut self, other: Self) {
        self.files = self.files.saturating_sub(other.files);
        self.folders = self.folders.saturating_sub(other.folders);
        self.bytes = self.bytes.saturating_sub(other.bytes);
    }
}

/// What to do when the target exists. Whatever is replaced in the main tree goes to the trash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum IfExists {
    #[default]
    Refuse,
    /// A file may replace a file.
    ReplaceFile,
    /// Anything may replace anything, whole folders included.
    ReplaceAnything,
    /// A write adds its bytes to the end of a file, whole and once, however many others do so at the same time. The
    /// file keeps its number of copies. Anything but a write refuses.
    Append,
}

/// How to remove. The default takes one file, to the trash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Removal {
    pub recursive: bool,
    pub skip_trash: bool,
    pub unchanged_since: Option<Timestamp>,
}

impl Removal {
    /// Whether a folder may be removed, with all in it.
    pub fn recursive(self, recursive: bool) -> Self {
        Self { recursive, ..self }
    }

    pub fn skip_trash(self, skip_trash: bool) -> Self {
        Self { skip_trash, ..self }
    }

    /// Refuses a file written at or after this time, and a folder that has gained an entry since, at any depth.
    pub fn unchanged_since(self, time: impl Into<Option<Timestamp>>) -> Self {
        Self { unchanged_since: time.into(), ..self }
    }
}

/// Whether a walk enters and shows hidden names: those that start with `.`, or start with `_` and hold no `=`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hidden {
    Include,
    Skip,
}

/// Part of a listing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The cursor to ask with for the rest, if there may be more.
    pub next: Option<DfsPath>,
}

impl<T> Page<T> {
    pub fn new(items: Vec<T>, next: Option<DfsPath>) -> Self {
        Self { items, next }
    }
}

/// Something removed or overwritten that can still be brought back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TrashEntry {
    /// Where it was.
    pub path: DfsPath,
    pub kind: EntryKind,
    pub usage: Usage,
    pub removed: Timestamp,
    pub expires: Timestamp,
    /// The hold in which it lies, under its last name.
    pub hold: HoldId,
}

/// A message authentication code: a keyed hash, which only a holder of the key can make.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mac(pub u128);

/// Comes with each file that is described to a user, who exchanges it for tickets to that version. It works even after
/// the file has been moved or replaced, for as long as the user may read the place where it was.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadCapabilities {
    pub hold: Option<HoldId>,
    /// One for each extent.
    pub macs: Vec<Mac>,
}
