//! The records of files and folders. A file of one extent takes 56 bytes and no allocation.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use chunkmill_state::{Digest, DigestHasher};
use serde::{Deserialize, Serialize};

use crate::{DfsPath, Extent, FileDescription, Stamp, Timestamp, Usage};

pub(crate) type Attributes = BTreeMap<String, Vec<u8>>;

/// Lists the parts of a file that a multipart upload has made. It grows with the file, as the list of extents does, so
/// it does not count towards the limit on attributes.
pub(crate) const PART_TABLE_ATTRIBUTE: &str = "s3.part-table";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FolderId(pub(super) u64);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Inode {
    File(FileInode),
    Folder(FolderId),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct FolderInode {
    pub modified: Timestamp,
    /// When an entry was last added or a file last grew, at any depth.
    pub last_arrival: Timestamp,
    pub contents: Usage,
    pub reach: PathBounds,
    pub attributes: Attributes,
    pub origin: FolderOrigin,
}

/// Why a folder exists, which decides how S3 clients see it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum FolderOrigin {
    /// It was created as a parent, and is removed when its last object is deleted through S3.
    #[default]
    Implied,
    /// It was created by name, and stays when it is empty.
    Made,
    /// An S3 client put it as a key that ends in a slash. It is listed as a key even while it is not empty.
    Marked,
}

/// Upper bounds on the paths under a folder, relative to it, so that a move can check the limits on paths without
/// walking the tree. They do not shrink until the folder is empty.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct PathBounds {
    pub depth: usize,
    pub bytes: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FileInode {
    pub modified: Timestamp,
    pub stamp: Stamp,
    body: Body,
}

#[derive(Clone, Serialize, Deserialize)]
enum Body {
    Inline { traits: FileFlags, extent: Extent },
    Boxed { traits: FileFlags, boxed: Arc<Boxed> },
}

/// Small fields that fit beside the enum tag of a [`Body`].
#[derive(Clone, Copy, Serialize, Deserialize)]
struct FileFlags {
    replicas: u8,
    appended: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Boxed {
    length: u64,
    extents: Vec<Extent>,
    attributes: Attributes,
}

impl Body {
    fn new(traits: FileFlags, extents: Vec<Extent>, attributes: Attributes) -> Self {
        match extents[..] {
            [extent] if attributes.is_empty() => Self::Inline { traits, extent },
            _ => {
                let length = Extent::length_of(&extents);
                Self::Boxed { traits, boxed: Arc::new(Boxed { length, extents, attributes }) }
            }
        }
    }
}

impl FileInode {
    pub fn new(modified: Timestamp, stamp: Stamp, replicas: u8, extents: Vec<Extent>, attributes: Attributes) -> Self {
        Self { modified, stamp, body: Body::new(FileFlags { replicas, appended: false }, extents, attributes) }
    }

    fn traits(&self) -> FileFlags {
        let (Body::Inline { traits, .. } | Body::Boxed { traits, .. }) = self.body;
        traits
    }

    fn traits_mut(&mut self) -> &mut FileFlags {
        let (Body::Inline { traits, .. } | Body::Boxed { traits, .. }) = &mut self.body;
        traits
    }

    pub fn replicas(&self) -> u8 {
        self.traits().replicas
    }

    pub fn set_replicas(&mut self, count: u8) {
        self.traits_mut().replicas = count;
    }

    pub fn set_attributes(&mut self, attributes: Attributes) {
        self.body = Body::new(self.traits(), self.extents().to_vec(), attributes);
    }

    /// `stamp` is that of the record alone.
    pub fn append(&mut self, record: &[Extent], stamp: Stamp, now: Timestamp) {
        let end = self.extents().len();
        self.splice(end..end, record);
        (self.modified, self.stamp) = (now, self.stamp.followed_by(stamp));
        self.traits_mut().appended = true;
    }

    /// Replaces some of the extents. A long list is edited where it is, unless a copy or a snapshot shares it.
    pub fn splice(&mut self, range: Range<usize>, new: &[Extent]) {
        match &mut self.body {
            Body::Boxed { boxed, .. } if range.len() < boxed.extents.len() => {
                let Boxed { length, extents, .. } = Arc::make_mut(boxed);
                *length = *length + Extent::length_of(new) - Extent::length_of(&extents[range.clone()]);
                extents.splice(range, new.iter().copied());
                extents.shrink_to(2 * extents.len());
            }
            _ => {
                let extents = [&self.extents()[..range.start], new, &self.extents()[range.end..]].concat();
                self.body = Body::new(self.traits(), extents, self.attributes().clone());
            }
        }
    }

    pub fn length(&self) -> u64 {
        match &self.body {
            Body::Inline { extent, .. } => extent.length.into(),
            Body::Boxed { boxed, .. } => boxed.length,
        }
    }

    pub fn extents(&self) -> &[Extent] {
        match &self.body {
            Body::Inline { extent, .. } => core::slice::from_ref(extent),
            Body::Boxed { boxed, .. } => &boxed.extents,
        }
    }

    pub fn attributes(&self) -> &Attributes {
        static NONE: Attributes = Attributes::new();
        match &self.body {
            Body::Inline { .. } => &NONE,
            Body::Boxed { boxed, .. } => &boxed.attributes,
        }
    }

    /// The table of its parts, after the stamp with which it starts, unless the content has changed since.
    pub fn part_table(&self) -> Option<&[u8]> {
        self.attributes().get(PART_TABLE_ATTRIBUTE)?.strip_prefix(&self.stamp.to_bytes())
    }

    pub fn describe(&self, path: DfsPath) -> FileDescription {
        FileDescription {
            path,
            length: self.length(),
            modified: self.modified,
            replicas: self.replicas(),
            stamp: self.stamp,
            extents: self.extents().to_vec(),
            appended: self.traits().appended,
            capabilities: None,
        }
    }
}

impl Digest for FolderInode {}

impl Digest for Inode {
    /// Hashes only a file's first and last extents, so that an append stays cheap. The chunk table's digest covers
    /// those in between.
    fn feed(&self, hasher: &mut DigestHasher) {
        match self {
            Self::File(file @ FileInode { body: Body::Boxed { traits, boxed }, .. }) => {
                let Boxed { length, extents, attributes } = &**boxed;
                let ends = (extents.len(), extents.first(), extents.last());
                hasher.add(&(file.modified, file.stamp, traits, length, ends, attributes))
            }
            small => hasher.add(small),
        };
    }
}

impl Inode {
    /// The cost of copying or freeing this inode, without its children.
    pub fn weight(&self) -> usize {
        match self {
            Self::File(file) => file.extents().len().max(1),
            Self::Folder(_) => 1,
        }
    }
}
