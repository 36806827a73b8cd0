//! The keys, objects, listings and access keys that the S3 gateway and the master exchange.
//!
//! These types are sent and logged: add variants only at the end.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt;
use core::ops::Range;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{DfsPath, HoldId, LogPosition, Place, Timestamp};

/// The most entries in one page of objects, uploads or parts.
pub const PAGE_LIMIT: usize = 1000;
pub const MAX_PARTS: u16 = 10_000;
/// The most that [`PutOptions::headers`] may take, which leaves space among a file's attributes for its ETag.
pub const MAX_HEADER_BYTES: usize = (7 << 10) + 256;
/// The stored header that holds an object's tags. It is the only one that stays when the file is appended to.
pub const TAGS_HEADER: &str = "x-amz-tagging";
/// The most that a part's checksum may take, and so may the name of its algorithm.
pub const MAX_CHECKSUM_BYTES: usize = 32;
/// An upload that is not completed in this time is dropped, with its parts.
pub const UPLOAD_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

/// Names an object. A folder's key ends in a slash, so `d` and `d/` are different keys for one path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObjectKey {
    pub path: DfsPath,
    pub is_folder: bool,
}

impl ObjectKey {
    pub fn file(path: &DfsPath) -> Self {
        Self { path: path.clone(), is_folder: false }
    }
}

/// An entity tag: the MD5 of the content if `parts` is zero, and otherwise only something that changes with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EntityTag {
    pub digest: [u8; 16],
    pub parts: u16,
}

impl EntityTag {
    /// The MD5 of no bytes.
    pub const EMPTY: Self = Self { digest: 0xd41d8cd98f00b204e9800998ecf8427e_u128.to_be_bytes(), parts: 0 };

    pub fn parse(text: &str) -> Option<Self> {
        let (digest, parts) = text.split_once('-').unwrap_or((text, "0"));
        let tag = Self { digest: u128::from_str_radix(digest, 16).ok()?.to_be_bytes(), parts: parts.parse().ok()? };
        tag.to_string().eq_ignore_ascii_case(text).then_some(tag)
    }
}

impl fmt::Display for EntityTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.digest))?;
        if self.parts > 0 { write!(f, "-{}", self.parts) } else { Ok(()) }
    }
}

/// What must be at a key when a change is applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Precondition {
    None,
    Absent,
    Present,
    Tagged(EntityTag),
}

/// What a commit needs in order to make an object, or a part of one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PutOptions {
    pub condition: Precondition,
    pub tag: EntityTag,
    /// Lines of `name:value`. The master stores them, and knows only [`TAGS_HEADER`].
    #[serde(with = "serde_bytes")]
    pub headers: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    pub size: u64,
    pub modified: Timestamp,
    pub tag: EntityTag,
    /// Left out of listings of a bucket.
    #[serde(with = "serde_bytes")]
    pub headers: Vec<u8>,
}

/// A multipart upload: a hold whose files are the parts, and the path at which they will be joined.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MultipartUpload {
    pub path: DfsPath,
    pub hold: HoldId,
}

impl MultipartUpload {
    /// Later uploads have ids that sort later, as S3's have.
    pub fn id(&self) -> String {
        format!("{:016x}{:016x}", self.hold.0.serial, self.hold.0.era)
    }

    pub fn with_id(path: DfsPath, id: &str) -> Option<Self> {
        let bits = u128::from_str_radix(id, 16).ok()?;
        Some(Self { path, hold: HoldId(LogPosition { serial: (bits >> 64) as u64, era: bits as u64 }) })
    }

    pub fn part(&self, number: u16) -> Place {
        Place::in_hold(self.hold, DfsPath::root().child(&format!("{number:05}")))
    }
}

/// What a completed upload's object gets besides its content and its ETag.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UploadMetadata {
    /// They replace the headers with which the upload began.
    #[serde(with = "serde_bytes")]
    pub headers: Vec<u8>,
    /// Names the algorithm of `part_checksums`. The master does not read it.
    pub algorithm: String,
    /// One checksum for each part, all of one length, end to end. Empty if the upload has none.
    #[serde(with = "serde_bytes")]
    pub part_checksums: Vec<u8>,
}

/// Some of the parts that an object was joined from. They are numbered from 1, whatever their numbers in the upload.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObjectParts {
    pub total: u16,
    pub algorithm: String,
    pub page: ListPage<ObjectPart>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObjectPart {
    pub number: u16,
    /// Where it lies in the object.
    pub range: Range<u64>,
    #[serde(with = "serde_bytes")]
    pub checksum: Vec<u8>,
}

/// Asks for the keys in a bucket that start with `prefix` and sort after `after`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListQuery {
    pub bucket: DfsPath,
    pub prefix: String,
    pub after: String,
    /// Unless it is empty, keys that have it after the prefix are grouped into common prefixes, which end with it.
    pub delimiter: String,
    pub limit: usize,
}

impl ListQuery {
    /// The common prefix that is listed in place of this key, if there is one.
    pub fn common_prefix<'a>(&self, key: &'a str) -> Option<&'a str> {
        let rest = key.strip_prefix(&self.prefix).filter(|_| !self.delimiter.is_empty())?;
        Some(&key[..self.prefix.len() + rest.find(&self.delimiter)? + self.delimiter.len()])
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListPage<T> {
    pub items: Vec<T>,
    pub has_more: bool,
}

impl<T> ListPage<T> {
    pub(crate) fn first(limit: usize, mut all: impl Iterator<Item = T>) -> Self {
        Self { items: all.by_ref().take(limit.min(PAGE_LIMIT)).collect(), has_more: all.next().is_some() }
    }
}

/// A key within its bucket and its object, or a common prefix and `None`.
pub type ListedKey = (String, Option<Object>);

/// An access key without its secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AccessKey {
    pub id: String,
    pub owner: String,
    pub created: Timestamp,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretAccessKey(pub String);

impl fmt::Debug for SecretAccessKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
