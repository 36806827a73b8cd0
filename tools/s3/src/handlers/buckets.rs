//! Buckets, which are the top-level folders.

use chunkmill_dfs_state::s3::ObjectChange;
use s3s::dto::{Bucket, CreateBucketInput, ListBucketsInput, ListBucketsOutput};
use s3s::{S3ErrorCode, S3Result, s3_error};

use super::list::ContinuationToken;
use crate::conditions::time;
use crate::context::RequestContext;
use crate::error::ToS3Result;
use crate::naming;

/// Amazon's limit for one answer. Clients that do not ask for pages do not expect any.
const MAX_LISTED: usize = 10_000;

pub async fn check(context: &RequestContext, name: &str) -> S3Result<()> {
    context.objects()?.check_bucket(naming::bucket(name)?).await.to_s3()
}

pub async fn create(context: &RequestContext, input: CreateBucketInput) -> S3Result<()> {
    // Its LocationConstraint names a region, and any will do.
    if input.create_bucket_configuration.is_some_and(|wanted| wanted.bucket.is_some() || wanted.location.is_some()) {
        return Err(s3_error!(NotImplemented, "there are no directory buckets; leave out Bucket and Location"));
    }
    let name = &input.bucket;
    // rclone asks before each upload, so a bucket that exists needs no grant and no entry in the log.
    let made = match check(context, name).await {
        Err(error) if *error.code() == S3ErrorCode::NoSuchBucket => {
            context.objects()?.change(ObjectChange::MakeBucket(naming::bucket(name)?)).await.to_s3()
        }
        Err(error) => return Err(error),
        Ok(()) => Err(s3_error!(BucketAlreadyExists)),
    };
    match made {
        Err(_) if check(context, name).await.is_ok() => {
            Err(s3_error!(BucketAlreadyOwnedByYou, "the bucket exists already"))
        }
        made => made,
    }
}

pub async fn delete(context: &RequestContext, name: &str) -> S3Result<()> {
    context.objects()?.change(ObjectChange::RemoveBucket(naming::bucket(name)?)).await.to_s3()
}

pub async fn list(context: &RequestContext, input: ListBucketsInput) -> S3Result<ListBucketsOutput> {
    let limit = input.max_buckets.map_or(Ok(MAX_LISTED), usize::try_from).ok().filter(|limit| *limit > 0);
    let limit = limit.ok_or_else(|| s3_error!(InvalidArgument, "max-buckets must be at least 1"))?.min(MAX_LISTED);
    let prefix = input.prefix.as_deref().unwrap_or("");
    let mut after = input.continuation_token.as_deref().map(ContinuationToken::decode).transpose()?.unwrap_or_default();
    let (mut found, mut has_more) = (Vec::new(), true);
    while has_more && found.len() <= limit {
        let page = context.objects()?.buckets(after).await.to_s3()?;
        (after, has_more) = (page.items.last().map(|(name, _)| name.clone()).unwrap_or_default(), page.has_more);
        found.extend(page.items.into_iter().filter(|(name, _)| name.starts_with(prefix)));
    }
    let continuation_token = (found.len() > limit).then(|| ContinuationToken::encode(&found[limit - 1].0));
    let bucket =
        |(name, modified)| Bucket { name: Some(name), creation_date: Some(time(modified)), bucket_region: None };
    let buckets = Some(found.into_iter().take(limit).map(bucket).collect());
    Ok(ListBucketsOutput { buckets, continuation_token, prefix: input.prefix, owner: context.shown_owner() })
}
