//! The S3 gateway's requests. Changes are logged, so new variants go at the end.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::types::{
    AccessKey, EntityTag, ListPage, ListQuery, ListedKey, MultipartUpload, Object, ObjectKey, ObjectParts,
    Precondition, SecretAccessKey, UploadMetadata,
};
use crate::{DfsPath, FileDescription, HoldId, Timestamp};

/// A change that the gateway asks for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ObjectChange {
    MakeBucket(DfsPath),
    RemoveBucket(DfsPath),
    /// Makes a folder marker: a folder that is listed as a key of its own.
    Mark {
        path: DfsPath,
        condition: Precondition,
    },
    /// Shares the chunks of `from`, which must still have this ETag. `headers`, if given, replace the source's.
    /// Only version 1 logged it.
    Copy {
        from: DfsPath,
        tag: EntityTag,
        to: DfsPath,
        condition: Precondition,
        headers: Option<Vec<u8>>,
    },
    /// Removing a key that does not exist succeeds.
    Remove {
        key: ObjectKey,
        condition: Precondition,
    },
    /// Answers with the upload's hold.
    BeginUpload {
        path: DfsPath,
        headers: Vec<u8>,
    },
    /// Joins the parts, which are in ascending order, into an object with this ETag. Only version 1 logged it.
    CompleteUpload {
        upload: MultipartUpload,
        parts: Vec<(u16, EntityTag)>,
        tag: EntityTag,
        condition: Precondition,
    },
    AbortUpload(MultipartUpload),
    /// The owner is the caller, unless an administrator names another.
    AddAccessKey {
        id: String,
        secret: SecretAccessKey,
        owner: Option<String>,
    },
    RemoveAccessKey(String),
    /// As `CompleteUpload`, but the object also keeps a table of its parts.
    JoinParts {
        upload: MultipartUpload,
        parts: Vec<(u16, EntityTag)>,
        tag: EntityTag,
        condition: Precondition,
        metadata: UploadMetadata,
    },
    /// Replaces the headers of a file that still has this ETag and the `old` ones. Its time stays.
    SetHeaders {
        path: DfsPath,
        tag: EntityTag,
        old: Vec<u8>,
        new: Vec<u8>,
    },
    /// Shares the chunks of `from`, which must still have this ETag and the `old` headers. The copy gets the `new` ones.
    CopyIfUnchanged {
        from: DfsPath,
        tag: EntityTag,
        old: Vec<u8>,
        to: DfsPath,
        condition: Precondition,
        new: Vec<u8>,
    },
}

/// A question that the gateway asks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ObjectRead {
    Buckets {
        after: String,
    },
    Bucket(DfsPath),
    Object(ObjectKey),
    /// A file's object, and the extents of the same version.
    Content(DfsPath),
    /// Whether a file could be written there now, so that an upload that must fail sends no data.
    MayPut {
        path: DfsPath,
        condition: Precondition,
    },
    Objects(ListQuery),
    /// Lists uploads, never grouped by a delimiter. Those at `after` itself are included if their hold is after
    /// `after_hold`.
    Uploads {
        query: ListQuery,
        after_hold: Option<HoldId>,
    },
    Parts {
        upload: MultipartUpload,
        after: u16,
        limit: usize,
    },
    AccessKeys {
        after: Option<AccessKey>,
    },
    Secret(String),
    /// The headers with which an upload began.
    UploadHeaders(MultipartUpload),
    /// An object, and its parts if it has a table of them.
    ObjectParts {
        key: ObjectKey,
        after: u16,
        limit: usize,
    },
}

/// The answer to an [`ObjectRead`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ObjectAnswer {
    Yes(()),
    Buckets(ListPage<(String, Timestamp)>),
    Object(Object),
    Content((Object, FileDescription)),
    Objects(ListPage<ListedKey>),
    Uploads(ListPage<(MultipartUpload, Timestamp)>),
    Parts(ListPage<(u16, Object)>),
    AccessKeys(ListPage<AccessKey>),
    Secret((AccessKey, SecretAccessKey)),
    Headers(Vec<u8>),
    ObjectParts((Object, Option<ObjectParts>)),
}
