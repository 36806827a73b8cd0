//! The records of files and folders. A file of one extent takes 56 bytes and no allocation.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{DfsPath, Extent, FileDescription, Stamp, Timestamp, Usage};

pub(super) type Attributes = BTreeMap<String, Vec<u8>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct FolderId(pub u64);

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Inode {
    File(File),
    Folder(FolderId),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Folder {
    pub modified: Timestamp,
    /// When a name last came, at any depth.
    pub last_arrival: Timestamp,
    pub contents: Usage,
    pub reach: Reach,
    pub attributes: Attributes,
}

/// Bounds on what any path under a folder adds to the folder's own, so that a move can keep to the limits on paths
/// without walking the tree. They do not shrink until the folder is empty.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Reach {
    pub depth: usize,
    pub bytes: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct File {
    pub modified: Timestamp,
    pub stamp: Stamp,
    body: Body,
}

#[derive(Clone, Serialize, Deserialize)]
enum Body {
    Inline { replicas: u8, extent: Extent },
    Boxed { replicas: u8, boxed: Arc<Boxed> },
}

#[derive(Serialize, Deserialize)]
struct Boxed {
    length: u64,
    extents: Vec<Extent>,
    attributes: Attributes,
}

impl File {
    pub fn new(modified: Timestamp, stamp: Stamp, replicas: u8, extents: Vec<Extent>, attributes: Attributes) -> Self {
        let body = match extents[..] {
            [extent] if attributes.is_empty() => Body::Inline { replicas, extent },
            _ => {
                let length = extents.iter().map(|extent| u64::from(extent.length)).sum();
                Body::Boxed { replicas, boxed: Arc::new(Boxed { length, extents, attributes }) }
            }
        };
        Self { modified, stamp, body }
    }

    pub fn replicas(&self) -> u8 {
        let (Body::Inline { replicas, .. } | Body::Boxed { replicas, .. }) = self.body;
        replicas
    }

    pub fn set_replicas(&mut self, count: u8) {
        let (Body::Inline { replicas, .. } | Body::Boxed { replicas, .. }) = &mut self.body;
        *replicas = count;
    }

    pub fn length(&self) -> u64 {
        match &self.body {
            Body::Inline { extent, .. } => extent.length.into(),
            Body::Boxed { boxed, .. } => boxed.length,
        }
    }

    pub fn extents(&self) -> &[Extent] {
        match &self.body {
            Body::Inline { extent, .. } => std::slice::from_ref(extent),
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

    pub fn describe(&self, path: DfsPath) -> FileDescription {
        FileDescription {
            path,
            length: self.length(),
            modified: self.modified,
            replicas: self.replicas(),
            stamp: self.stamp,
            extents: self.extents().to_vec(),
            vouchers: None,
        }
    }
}

impl Inode {
    /// The work of copying or freeing this record alone.
    pub fn weight(&self) -> usize {
        match self {
            Self::File(file) => file.extents().len().max(1),
            Self::Folder(_) => 1,
        }
    }
}
