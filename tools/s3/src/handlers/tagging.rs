//! Reads and replaces tags. An object's are among its stored headers, and a bucket's are an attribute of its folder.

use chunkmill_dfs::{Error, Refusal};
use chunkmill_dfs_state::ObjectRefusal;
use chunkmill_dfs_state::s3::ObjectChange;
use hyper::header::HeaderValue;
use s3s::dto::TagSet;
use s3s::{S3Result, s3_error};

use super::buckets;
use crate::context::RequestContext;
use crate::error::ToS3Result;
use crate::tags::{self, Tags};
use crate::{headers, naming};

const BUCKET_ATTRIBUTE: &str = "s3.tags";
/// How often a change starts again because another has come first.
const RESTARTS: usize = 8;

pub async fn of_object(context: &RequestContext, bucket: &str, key: &str) -> S3Result<TagSet> {
    let object = context.objects()?.head(naming::key(bucket, key)?).await.to_s3()?;
    Ok(headers::stored_tags(&object.headers).into_xml())
}

pub async fn set_on_object(context: &RequestContext, bucket: &str, key: &str, tags: TagSet) -> S3Result<()> {
    let (objects, key) = (context.objects()?, naming::key(bucket, key)?);
    let (tags, mut restarts) = (Tags::from_xml(tags, tags::MAX_PER_OBJECT)?, 0..RESTARTS);
    loop {
        let object = objects.head(key.clone()).await.to_s3()?;
        if key.is_folder {
            return if tags.is_empty() { Ok(()) } else { Err(tags::not_on_folders()) };
        }
        let new = headers::with_tags(headers::decode(&object.headers).collect(), &tags)?;
        let change = ObjectChange::SetHeaders { path: key.path.clone(), tag: object.tag, old: object.headers, new };
        match objects.change(change).await {
            Err(Error::Refused(Refusal::Object(ObjectRefusal::SourceChanged(_)))) if restarts.next().is_some() => {}
            result => return result.to_s3(),
        }
    }
}

pub async fn of_bucket(context: &RequestContext, bucket: &str) -> S3Result<TagSet> {
    buckets::check(context, bucket).await?;
    let stored = context.objects()?.0.attribute(naming::bucket(bucket)?, BUCKET_ATTRIBUTE).await.to_s3()?;
    let tags = Tags::decode(&stored.unwrap_or_default(), tags::MAX_PER_BUCKET).unwrap_or_default();
    if tags.is_empty() {
        return Err(s3_error!(NoSuchTagSet, "the bucket has no tags"));
    }
    Ok(tags.into_xml())
}

pub async fn set_on_bucket(context: &RequestContext, bucket: &str, tags: TagSet) -> S3Result<()> {
    let stored = Tags::from_xml(tags, tags::MAX_PER_BUCKET)?.encode();
    buckets::check(context, bucket).await?;
    let stored = stored.as_ref().map(HeaderValue::as_bytes);
    context.objects()?.0.set_attribute(naming::bucket(bucket)?, BUCKET_ATTRIBUTE, stored).await.to_s3()
}
