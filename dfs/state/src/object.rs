//! The file system as S3 sees it: a bucket is a top-level folder, and an object is a file or a folder below one.
//!
//! These types are sent and logged: add variants only at the end.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{DfsPath, FileDescription, HoldId, Mark, Place, Timestamp};

/// The most entries in one page of objects, uploads or parts.
pub const PAGE_LIMIT: usize = 1000;
pub const MAX_PARTS: u16 = 10_000;
/// The most that [`Terms::headers`] may take, which leaves room among a file's attributes for its tag.
pub const MAX_HEADER_BYTES: usize = 7 << 10;
pub const MAX_KEYS_PER_MEMBER: usize = 1000;
/// An upload that is not completed in this time is dropped, with its parts.
pub const UPLOAD_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

/// Names an object. A folder's key ends in a slash, so `d` and `d/` are different keys for one path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    pub path: DfsPath,
    pub is_folder: bool,
}

impl Key {
    pub fn file(path: &DfsPath) -> Self {
        Self { path: path.clone(), is_folder: false }
    }
}

/// An entity tag: the MD5 of the content if `parts` is zero, and otherwise only something that changes with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tag {
    pub digest: [u8; 16],
    pub parts: u16,
}

impl Tag {
    /// The MD5 of no bytes.
    pub const EMPTY: Self = Self { digest: 0xd41d8cd98f00b204e9800998ecf8427e_u128.to_be_bytes(), parts: 0 };

    pub fn parse(text: &str) -> Option<Self> {
        let (digest, parts) = text.split_once('-').unwrap_or((text, "0"));
        let tag = Self { digest: u128::from_str_radix(digest, 16).ok()?.to_be_bytes(), parts: parts.parse().ok()? };
        tag.to_string().eq_ignore_ascii_case(text).then_some(tag)
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.digest))?;
        if self.parts > 0 { write!(f, "-{}", self.parts) } else { Ok(()) }
    }
}

/// What must be at a key when a change is applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Condition {
    None,
    Absent,
    Present,
    Tagged(Tag),
}

/// What a commit needs in order to make an object, or a part of one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Terms {
    pub condition: Condition,
    pub tag: Tag,
    /// The gateway's own record, which the master keeps and does not read.
    #[serde(with = "serde_bytes")]
    pub headers: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    pub size: u64,
    pub modified: Timestamp,
    pub tag: Tag,
    /// Left out of listings of a bucket.
    #[serde(with = "serde_bytes")]
    pub headers: Vec<u8>,
}

/// A multipart upload: a hold whose files are the parts, and the path at which they will be joined.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Upload {
    pub path: DfsPath,
    pub hold: HoldId,
}

impl Upload {
    /// Later uploads have ids that sort later, as S3's have.
    pub fn id(&self) -> String {
        format!("{:016x}{:016x}", self.hold.0.serial, self.hold.0.era)
    }

    pub fn with_id(path: DfsPath, id: &str) -> Option<Self> {
        let bits = u128::from_str_radix(id, 16).ok()?;
        Some(Self { path, hold: HoldId(Mark { serial: (bits >> 64) as u64, era: bits as u64 }) })
    }

    pub fn part(&self, number: u16) -> Place {
        Place::in_hold(self.hold, DfsPath::root().child(&format!("{number:05}")))
    }
}

/// Asks for the keys in a bucket that start with `prefix` and sort after `after`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Query {
    pub bucket: DfsPath,
    pub prefix: String,
    pub after: String,
    /// Whether keys with a slash past the prefix are rolled up to that slash.
    pub delimited: bool,
    pub limit: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing<T> {
    pub items: Vec<T>,
    pub has_more: bool,
}

impl<T> Listing<T> {
    pub(crate) fn first(limit: usize, mut all: impl Iterator<Item = T>) -> Self {
        Self { items: all.by_ref().take(limit.min(PAGE_LIMIT)).collect(), has_more: all.next().is_some() }
    }
}

/// A key within its bucket, and its object unless it stands for all the keys that start so.
pub type Listed = (String, Option<Object>);

/// What may be shown of an access key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AccessKey {
    pub id: String,
    pub owner: String,
    pub created: Timestamp,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ObjectChange {
    MakeBucket(DfsPath),
    RemoveBucket(DfsPath),
    /// Makes a folder that is a key of its own.
    Mark {
        path: DfsPath,
        condition: Condition,
    },
    /// Shares the chunks of `from`, which must still have the tag. With `headers` it replaces the source's.
    Copy {
        from: DfsPath,
        tag: Tag,
        to: DfsPath,
        condition: Condition,
        headers: Option<Vec<u8>>,
    },
    /// A key that does not exist is removed already.
    Remove {
        key: Key,
        condition: Condition,
    },
    /// Answers with the upload's hold.
    BeginUpload {
        path: DfsPath,
        headers: Vec<u8>,
    },
    /// Joins the parts, which ascend, into an object with this tag.
    CompleteUpload {
        upload: Upload,
        parts: Vec<(u16, Tag)>,
        tag: Tag,
        condition: Condition,
    },
    AbortUpload(Upload),
    /// The owner is the caller, unless an administrator names another.
    AddAccessKey {
        id: String,
        secret: Secret,
        owner: Option<String>,
    },
    RemoveAccessKey(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ObjectRead {
    Buckets {
        after: String,
    },
    Bucket(DfsPath),
    Object(Key),
    /// A file's object, and the extents of the same version.
    Content(DfsPath),
    /// Whether a file could be written there now, so that a doomed upload sends no data.
    MayPut {
        path: DfsPath,
        condition: Condition,
    },
    Objects(Query),
    /// Never rolled up. Those at `after` itself count too if their hold comes after `after_hold`.
    Uploads {
        query: Query,
        after_hold: Option<HoldId>,
    },
    Parts {
        upload: Upload,
        after: u16,
        limit: usize,
    },
    AccessKeys {
        after: Option<AccessKey>,
    },
    Secret(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ObjectAnswer {
    Yes(()),
    Buckets(Listing<(String, Timestamp)>),
    Object(Object),
    Content((Object, FileDescription)),
    Objects(Listing<Listed>),
    Uploads(Listing<(Upload, Timestamp)>),
    Parts(Listing<(u16, Object)>),
    AccessKeys(Listing<AccessKey>),
    Secret((AccessKey, Secret)),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum ObjectRefusal {
    #[error("there is no folder {0}; make the bucket first")]
    NoSuchBucket(DfsPath),
    #[error("{0} is not empty; remove what it holds first")]
    BucketNotEmpty(DfsPath),
    #[error("there is no object at {0}")]
    NoSuchKey(DfsPath),
    #[error("what is at {0} does not meet the request's condition")]
    ConditionFailed(DfsPath),
    #[error("{0} changed while it was being read; try again")]
    SourceChanged(DfsPath),
    #[error("no such upload to {0} is under way: it was completed or aborted, has expired, or is another member's")]
    NoSuchUpload(DfsPath),
    #[error("part {0} has not been uploaded, or has another ETag; upload it again")]
    NoSuchPart(u16),
    #[error("the parts must be listed in ascending order, each once")]
    PartsOutOfOrder,
    #[error("there is no access key {0:?} that you may use; see \"chunkmill s3 keys\"")]
    NoSuchAccessKey(String),
    #[error("{0} has {MAX_KEYS_PER_MEMBER} access keys already; remove some with \"chunkmill s3 remove-key\"")]
    TooManyAccessKeys(String),
    #[error("{0} is a master or a node, and only users and administrators have access keys")]
    NotAPerson(String),
}
