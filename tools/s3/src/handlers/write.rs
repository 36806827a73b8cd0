//! PutObject and the deletion of objects, and the code that writes any request's body into a file.

use chunkmill_dfs::{IfExists, Place, WriteOptions, Writer};
use chunkmill_dfs_client::{Objects, WriterExt};
use chunkmill_dfs_state::s3::{EntityTag, ObjectChange, Precondition, PutOptions};
use futures_util::{StreamExt, stream};
use hyper::HeaderMap;
use s3s::dto::{
    DeleteObjectInput, DeleteObjectsInput, DeleteObjectsOutput, DeletedObject, ObjectIdentifier, PutObjectInput,
    PutObjectOutput, StreamingBlob,
};
use s3s::{S3Request, S3Response, S3Result, TrailingHeaders, s3_error};
use tokio::sync::OwnedSemaphorePermit;

use crate::checksums::{ChecksumType, Verifier};
use crate::conditions::{EntityTags, Preconditions, etag};
use crate::context::RequestContext;
use crate::error::ToS3Result;
use crate::upload_body::MAX_AWS_CHUNK_BYTES;
use crate::{headers, naming, tags};

const MAX_DELETIONS: usize = 1000;
/// Enough at once for the master to log them in a few batches.
const DELETIONS_AT_ONCE: usize = 128;

/// A body that is yet to be read, and what the request promises of it.
pub struct Incoming {
    body: Option<StreamingBlob>,
    length: u64,
    pub verifier: Verifier,
    /// Present if the body comes in aws-chunks.
    trailer: Option<TrailingHeaders>,
}

/// A body that came whole, and is on its way to the nodes. Dropped, it leaves nothing.
pub struct Received {
    writer: Writer,
    _memory: Option<OwnedSemaphorePermit>,
    pub tag: EntityTag,
    checksums: HeaderMap,
}

/// Begins a file of `length` bytes once there is memory for it, and for `extra_bytes` more.
pub async fn begin(
    context: &RequestContext,
    place: Place,
    length: u64,
    extra_bytes: u64,
) -> S3Result<(Writer, Option<OwnedSemaphorePermit>)> {
    let mut writer =
        context.objects()?.0.create(place, WriteOptions::default().if_exists(IfExists::ReplaceFile)).await.to_s3()?;
    writer.check_quota(length).await.to_s3()?;
    let memory = context.gateway.uploads.take(Objects::memory_of(&writer, length) + extra_bytes).await?;
    Ok((writer, memory))
}

impl Incoming {
    pub fn new<T>(
        context: &RequestContext,
        request: &S3Request<T>,
        body: Option<StreamingBlob>,
        length: Option<i64>,
    ) -> S3Result<Self> {
        let trailer = request.trailing_headers.clone();
        // For aws-chunks, `s3s` has put the decoded length in its place, but only if the request had one of its own.
        let decoded = request.headers.get("x-amz-decoded-content-length").filter(|_| trailer.is_some());
        let length = decoded.map_or(length, |decoded| decoded.to_str().ok()?.parse().ok());
        let is_bodiless = !request.headers.contains_key(hyper::header::TRANSFER_ENCODING);
        let length = length.or(is_bodiless.then_some(0)).and_then(|length| length.try_into().ok());
        let length =
            length.ok_or_else(|| s3_error!(MissingContentLength, "state the body's length, or upload it in parts"))?;
        Ok(Self { body, length, verifier: Verifier::new(&context.checksums)?, trailer })
    }

    pub async fn receive(self, context: &RequestContext, place: Place) -> S3Result<Received> {
        let held_by_s3s = if self.trailer.is_some() { self.length.min(MAX_AWS_CHUNK_BYTES) } else { 0 };
        let (mut writer, memory) = begin(context, place, self.length, held_by_s3s).await?;
        let (digest, checksums) = self.read_body(context, Some(&mut writer)).await?;
        Ok(Received { writer, _memory: memory, tag: EntityTag { digest, parts: 0 }, checksums })
    }

    async fn read_body(
        mut self,
        context: &RequestContext,
        mut writer: Option<&mut Writer>,
    ) -> S3Result<([u8; 16], HeaderMap)> {
        let wrong_length =
            || s3_error!(IncompleteBody, "the body does not have the {} bytes that were stated", self.length);
        let mut left = self.length;
        while let Some(body) = &mut self.body
            && let Some(bytes) = body.next().await
        {
            let bytes = bytes.map_err(|error| context.upload_body.failure_cause(&error))?;
            context.upload_body.passed_on();
            left = left.checked_sub(bytes.len() as u64).ok_or_else(wrong_length)?;
            self.verifier.add(&bytes);
            if let Some(writer) = &mut writer {
                writer.write(&bytes).await.to_s3()?;
            }
        }
        // `s3s` takes a body that is cut between two aws-chunks for a whole one.
        if left > 0 {
            return Err(wrong_length());
        }
        self.verifier.finish(&self.trailer.and_then(|trailer| trailer.take()).unwrap_or_default())
    }
}

impl Received {
    /// Returns the ETag and the checksums, which are also stored with the headers.
    pub async fn commit(
        self,
        context: &RequestContext,
        condition: Precondition,
        headers: Vec<u8>,
    ) -> S3Result<(EntityTag, HeaderMap)> {
        let headers = headers::with_checksums(headers, &self.checksums);
        context.objects()?.commit(self.writer, PutOptions { condition, tag: self.tag, headers }).await.to_s3()?;
        Ok((self.tag, self.checksums))
    }
}

pub async fn put(
    context: &RequestContext,
    mut request: S3Request<PutObjectInput>,
) -> S3Result<S3Response<PutObjectOutput>> {
    let (body, objects) = (request.input.body.take(), context.objects()?);
    let input = &request.input;
    let key = naming::key(&input.bucket, &input.key)?;
    let condition = Preconditions::new(&request.headers, "")?.for_change(objects, &key).await?;
    let incoming = Incoming::new(context, &request, body, input.content_length)?;
    let (tag, checksums) = if key.is_folder && incoming.length == 0 {
        if !tags::Tags::of_object(&request.headers)?.is_empty() {
            return Err(tags::not_on_folders());
        }
        let (_, checksums) = incoming.read_body(context, None).await?;
        objects.change(ObjectChange::Mark { path: key.path, condition }).await.to_s3()?;
        (EntityTag::EMPTY, checksums)
    } else {
        let (path, headers) = (naming::file(key)?, headers::to_store(&request.headers)?);
        objects.check_put(path.clone(), condition).await.to_s3()?;
        incoming.receive(context, path.into()).await?.commit(context, condition, headers).await?
    };
    let checksum_type = ChecksumType::of_stored(&checksums).map(ChecksumType::to_xml);
    Ok(S3Response::with_headers(
        PutObjectOutput { e_tag: Some(etag(tag)), checksum_type, ..Default::default() },
        checksums,
    ))
}

async fn remove(context: &RequestContext, bucket: &str, key: &str, preconditions: Preconditions) -> S3Result<()> {
    let (key, objects) = (naming::key(bucket, key)?, context.objects()?);
    let condition = preconditions.for_change(objects, &key).await?;
    objects.change(ObjectChange::Remove { key, condition }).await.to_s3()
}

pub async fn delete(context: &RequestContext, request: S3Request<DeleteObjectInput>) -> S3Result<()> {
    remove(context, &request.input.bucket, &request.input.key, Preconditions::new(&request.headers, "")?).await
}

pub async fn delete_many(
    context: &RequestContext,
    request: S3Request<DeleteObjectsInput>,
) -> S3Result<DeleteObjectsOutput> {
    let DeleteObjectsInput { bucket, delete, .. } = &request.input;
    if delete.objects.len() > MAX_DELETIONS {
        return Err(s3_error!(MalformedXML, "one request may delete {MAX_DELETIONS} keys; send several"));
    }
    context.objects()?.check_bucket(naming::bucket(bucket)?).await.to_s3()?;
    let remove_one = |object: ObjectIdentifier| async move {
        let ObjectIdentifier { key, e_tag, version_id, last_modified_time, size } = &object;
        let result = if version_id.as_ref().is_some_and(|version| version != "null") {
            Err(s3_error!(NotImplemented, "objects have no versions; leave out VersionId"))
        } else if last_modified_time.is_some() || size.is_some() {
            Err(s3_error!(NotImplemented, "a deletion can depend only on the ETag"))
        } else {
            remove(context, bucket, key, Preconditions::matching(e_tag.as_ref().map(EntityTags::of))).await
        };
        (result, object)
    };
    let results: Vec<_> =
        stream::iter(delete.objects.clone()).map(remove_one).buffered(DELETIONS_AT_ONCE).collect().await;
    let (mut deleted, mut errors) = (Vec::new(), Vec::new());
    for (result, ObjectIdentifier { key, version_id, .. }) in results {
        match result {
            Ok(()) if delete.quiet == Some(true) => {}
            Ok(()) => deleted.push(DeletedObject { key: Some(key), version_id, ..Default::default() }),
            Err(error) => errors.push(s3s::dto::Error {
                key: Some(key),
                code: Some(error.code().as_str().to_owned()),
                message: error.message().map(String::from),
                version_id,
            }),
        }
    }
    Ok(DeleteObjectsOutput { deleted: Some(deleted), errors: Some(errors), ..Default::default() })
}
