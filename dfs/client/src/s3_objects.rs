//! What the S3 gateway asks of the master.

use chunkmill_dfs_protocol::{MetadataRequest, NamespaceQuery};
use chunkmill_dfs_state::s3::{
    AccessKey, ListPage, ListQuery, ListedKey, MultipartUpload, Object, ObjectAnswer, ObjectChange, ObjectKey,
    ObjectParts, ObjectRead, Precondition, PutOptions, SecretAccessKey,
};
use chunkmill_dfs_state::{Change, ChangeOutcome, DfsPath, HoldId, Timestamp};

use crate::{Client, Error, ReadExt, Reader, Writer, ask};

/// Sends a query about objects, and unwraps the one variant of the answer that fits it.
macro_rules! look {
    ($client:expr, $read:expr, $variant:ident) => {
        match ask!($client, MetadataRequest::Read(NamespaceQuery::Object($read)), Object)? {
            ObjectAnswer::$variant(content) => Ok(content),
            _ => Err(Error::UnexpectedAnswer),
        }
    };
}

/// A client that sees buckets and objects.
#[derive(Clone, Debug)]
pub struct Objects(pub Client);

impl Objects {
    pub async fn change(&self, change: ObjectChange) -> Result<(), Error> {
        self.0.change(Change::Object(change)).await.map(drop)
    }

    /// The most that a writer of this length holds in memory, apart from what all writers share.
    pub fn memory_of(writer: &Writer, length: u64) -> u64 {
        length.min(writer.chunk_size().into())
    }

    /// As [`Writer::finish`], for an object or a part.
    pub async fn commit(&self, writer: Writer, terms: PutOptions) -> Result<(), Error> {
        let commit = |commit| async { ask!(self.0, MetadataRequest::CommitObject(commit, terms), Changed).map(drop) };
        writer.finish_with(commit).await.map(drop)
    }

    pub async fn begin_upload(&self, path: DfsPath, headers: Vec<u8>) -> Result<MultipartUpload, Error> {
        match self.0.change(Change::Object(ObjectChange::BeginUpload { path: path.clone(), headers })).await? {
            ChangeOutcome::Hold(hold) => Ok(MultipartUpload { path, hold }),
            _ => Err(Error::UnexpectedAnswer),
        }
    }

    pub async fn buckets(&self, after: String) -> Result<ListPage<(String, Timestamp)>, Error> {
        look!(self.0, ObjectRead::Buckets { after }, Buckets)
    }

    pub async fn check_bucket(&self, path: DfsPath) -> Result<(), Error> {
        look!(self.0, ObjectRead::Bucket(path), Yes)
    }

    pub async fn check_put(&self, path: DfsPath, condition: Precondition) -> Result<(), Error> {
        look!(self.0, ObjectRead::MayPut { path, condition }, Yes)
    }

    pub async fn head(&self, key: ObjectKey) -> Result<Object, Error> {
        look!(self.0, ObjectRead::Object(key), Object)
    }

    /// Opens an object. The reader reads the version that the returned object describes.
    pub async fn open(&self, path: DfsPath) -> Result<(Object, Reader), Error> {
        let (object, file) = look!(self.0, ObjectRead::Content(path), Content)?;
        Ok((object, self.0.read_described(&file)))
    }

    /// As [`Self::head`], with a page of the object's parts if it has a table of them.
    pub async fn head_with_parts(
        &self,
        key: ObjectKey,
        after: u16,
        limit: usize,
    ) -> Result<(Object, Option<ObjectParts>), Error> {
        look!(self.0, ObjectRead::ObjectParts { key, after, limit }, ObjectParts)
    }

    pub async fn upload_headers(&self, upload: MultipartUpload) -> Result<Vec<u8>, Error> {
        look!(self.0, ObjectRead::UploadHeaders(upload), Headers)
    }

    pub async fn list(&self, query: ListQuery) -> Result<ListPage<ListedKey>, Error> {
        look!(self.0, ObjectRead::Objects(query), Objects)
    }

    pub async fn uploads(
        &self,
        query: ListQuery,
        after_hold: Option<HoldId>,
    ) -> Result<ListPage<(MultipartUpload, Timestamp)>, Error> {
        look!(self.0, ObjectRead::Uploads { query, after_hold }, Uploads)
    }

    pub async fn parts(
        &self,
        upload: MultipartUpload,
        after: u16,
        limit: usize,
    ) -> Result<ListPage<(u16, Object)>, Error> {
        look!(self.0, ObjectRead::Parts { upload, after, limit }, Parts)
    }

    pub async fn access_keys(&self) -> Result<Vec<AccessKey>, Error> {
        let mut all = Vec::new();
        loop {
            let page = look!(self.0, ObjectRead::AccessKeys { after: all.last().cloned() }, AccessKeys)?;
            all.extend(page.items);
            if !page.has_more {
                return Ok(all);
            }
        }
    }

    pub async fn secret(&self, id: &str) -> Result<(AccessKey, SecretAccessKey), Error> {
        look!(self.0, ObjectRead::Secret(id.to_owned()), Secret)
    }
}
