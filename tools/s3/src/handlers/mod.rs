//! Hands each S3 operation to its handler. `validation::operations` lists the headers and parameters that each takes.

mod attributes;
mod buckets;
mod completion;
mod copy;
mod list;
mod multipart;
mod read;
mod tagging;
mod write;

use s3s::dto::*;
use s3s::{S3, S3Request, S3Response, S3Result};

use crate::context::RequestContext;

type S3Reply<T> = S3Result<S3Response<T>>;

/// An answer that says nothing but that all went well.
fn plain<T: Default>(_: impl Sized) -> S3Response<T> {
    S3Response::new(T::default())
}

#[async_trait::async_trait]
impl S3 for RequestContext {
    async fn list_buckets(&self, request: S3Request<ListBucketsInput>) -> S3Reply<ListBucketsOutput> {
        buckets::list(self, request.input).await.map(S3Response::new)
    }

    async fn head_bucket(&self, request: S3Request<HeadBucketInput>) -> S3Reply<HeadBucketOutput> {
        buckets::check(self, &request.input.bucket).await.map(plain)
    }

    async fn get_bucket_location(
        &self,
        request: S3Request<GetBucketLocationInput>,
    ) -> S3Reply<GetBucketLocationOutput> {
        buckets::check(self, &request.input.bucket).await.map(plain)
    }

    /// An empty answer says that versioning has never been on.
    async fn get_bucket_versioning(
        &self,
        request: S3Request<GetBucketVersioningInput>,
    ) -> S3Reply<GetBucketVersioningOutput> {
        buckets::check(self, &request.input.bucket).await.map(plain)
    }

    async fn create_bucket(&self, request: S3Request<CreateBucketInput>) -> S3Reply<CreateBucketOutput> {
        buckets::create(self, request.input).await.map(plain)
    }

    async fn delete_bucket(&self, request: S3Request<DeleteBucketInput>) -> S3Reply<DeleteBucketOutput> {
        buckets::delete(self, &request.input.bucket).await.map(plain)
    }

    async fn list_objects(&self, request: S3Request<ListObjectsInput>) -> S3Reply<ListObjectsOutput> {
        list::version_1(self, request.input).await.map(S3Response::new)
    }

    async fn list_objects_v2(&self, request: S3Request<ListObjectsV2Input>) -> S3Reply<ListObjectsV2Output> {
        list::version_2(self, request.input).await.map(S3Response::new)
    }

    async fn list_object_versions(
        &self,
        request: S3Request<ListObjectVersionsInput>,
    ) -> S3Reply<ListObjectVersionsOutput> {
        list::versions(self, request.input).await.map(S3Response::new)
    }

    async fn head_object(&self, request: S3Request<HeadObjectInput>) -> S3Reply<HeadObjectOutput> {
        read::head(self, request).await
    }

    async fn get_object(&self, request: S3Request<GetObjectInput>) -> S3Reply<GetObjectOutput> {
        read::get(self, request).await
    }

    async fn get_object_attributes(
        &self,
        request: S3Request<GetObjectAttributesInput>,
    ) -> S3Reply<GetObjectAttributesOutput> {
        attributes::get(self, request.input).await.map(S3Response::new)
    }

    async fn get_object_tagging(&self, request: S3Request<GetObjectTaggingInput>) -> S3Reply<GetObjectTaggingOutput> {
        let tag_set = tagging::of_object(self, &request.input.bucket, &request.input.key).await?;
        Ok(S3Response::new(GetObjectTaggingOutput { tag_set, version_id: None }))
    }

    async fn put_object_tagging(&self, request: S3Request<PutObjectTaggingInput>) -> S3Reply<PutObjectTaggingOutput> {
        let input = request.input;
        tagging::set_on_object(self, &input.bucket, &input.key, input.tagging.tag_set).await.map(plain)
    }

    async fn delete_object_tagging(
        &self,
        request: S3Request<DeleteObjectTaggingInput>,
    ) -> S3Reply<DeleteObjectTaggingOutput> {
        tagging::set_on_object(self, &request.input.bucket, &request.input.key, TagSet::new()).await.map(plain)
    }

    async fn get_bucket_tagging(&self, request: S3Request<GetBucketTaggingInput>) -> S3Reply<GetBucketTaggingOutput> {
        Ok(S3Response::new(GetBucketTaggingOutput { tag_set: tagging::of_bucket(self, &request.input.bucket).await? }))
    }

    async fn put_bucket_tagging(&self, request: S3Request<PutBucketTaggingInput>) -> S3Reply<PutBucketTaggingOutput> {
        tagging::set_on_bucket(self, &request.input.bucket, request.input.tagging.tag_set).await.map(plain)
    }

    async fn delete_bucket_tagging(
        &self,
        request: S3Request<DeleteBucketTaggingInput>,
    ) -> S3Reply<DeleteBucketTaggingOutput> {
        tagging::set_on_bucket(self, &request.input.bucket, TagSet::new()).await.map(plain)
    }

    async fn put_object(&self, request: S3Request<PutObjectInput>) -> S3Reply<PutObjectOutput> {
        write::put(self, request).await
    }

    async fn copy_object(&self, request: S3Request<CopyObjectInput>) -> S3Reply<CopyObjectOutput> {
        copy::object(self, request).await.map(S3Response::new)
    }

    async fn delete_object(&self, request: S3Request<DeleteObjectInput>) -> S3Reply<DeleteObjectOutput> {
        write::delete(self, request).await.map(plain)
    }

    async fn delete_objects(&self, request: S3Request<DeleteObjectsInput>) -> S3Reply<DeleteObjectsOutput> {
        write::delete_many(self, request).await.map(S3Response::new)
    }

    async fn create_multipart_upload(
        &self,
        request: S3Request<CreateMultipartUploadInput>,
    ) -> S3Reply<CreateMultipartUploadOutput> {
        multipart::create(self, request).await.map(S3Response::new)
    }

    async fn upload_part(&self, request: S3Request<UploadPartInput>) -> S3Reply<UploadPartOutput> {
        multipart::put_part(self, request).await
    }

    async fn upload_part_copy(&self, request: S3Request<UploadPartCopyInput>) -> S3Reply<UploadPartCopyOutput> {
        copy::part(self, request).await.map(S3Response::new)
    }

    async fn complete_multipart_upload(
        &self,
        request: S3Request<CompleteMultipartUploadInput>,
    ) -> S3Reply<CompleteMultipartUploadOutput> {
        completion::complete(self, request).await.map(S3Response::new)
    }

    async fn abort_multipart_upload(
        &self,
        request: S3Request<AbortMultipartUploadInput>,
    ) -> S3Reply<AbortMultipartUploadOutput> {
        multipart::abort(self, request.input).await.map(plain)
    }

    async fn list_parts(&self, request: S3Request<ListPartsInput>) -> S3Reply<ListPartsOutput> {
        multipart::list_parts(self, request.input).await.map(S3Response::new)
    }

    async fn list_multipart_uploads(
        &self,
        request: S3Request<ListMultipartUploadsInput>,
    ) -> S3Reply<ListMultipartUploadsOutput> {
        list::uploads(self, request.input).await.map(S3Response::new)
    }
}
