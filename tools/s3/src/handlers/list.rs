//! Both versions of ListObjects, ListObjectVersions and ListMultipartUploads. The master decides what a page holds.

use chunkmill_dfs_state::s3::{ListPage, ListQuery, ListedKey, MultipartUpload, PAGE_LIMIT};
use data_encoding::HEXLOWER;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use s3s::dto::{
    self, CommonPrefix, EncodingType, ListMultipartUploadsInput, ListMultipartUploadsOutput, ListObjectVersionsInput,
    ListObjectVersionsOutput, ListObjectsInput, ListObjectsOutput, ListObjectsV2Input, ListObjectsV2Output, Object,
    ObjectStorageClass, ObjectVersion, ObjectVersionStorageClass, Owner,
};
use s3s::{S3Result, s3_error};

use crate::conditions::{etag, time};
use crate::context::RequestContext;
use crate::error::ToS3Result;
use crate::naming;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The id of the one version that an object has in a bucket without versioning.
const ONLY_VERSION: &str = "null";

/// A continuation token is the last name that was shown, in digits that no client needs to escape.
pub struct ContinuationToken;

impl ContinuationToken {
    pub fn encode(last: &str) -> String {
        HEXLOWER.encode(last.as_bytes())
    }

    pub fn decode(token: &str) -> S3Result<String> {
        let last = HEXLOWER.decode(token.as_bytes()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        last.ok_or_else(|| s3_error!(InvalidArgument, "the continuation token is not one that the gateway gave"))
    }
}

/// Whether the request asked for keys to be percent-encoded.
#[derive(Clone, Copy)]
struct KeyEncoding {
    is_encoded: bool,
}

impl KeyEncoding {
    fn new(encoding: Option<&EncodingType>) -> S3Result<Self> {
        match encoding.map(EncodingType::as_str) {
            None | Some(EncodingType::URL) => Ok(Self { is_encoded: encoding.is_some() }),
            Some(_) => Err(s3_error!(InvalidArgument, "encoding-type must be url, or be left out")),
        }
    }

    fn of(self, key: &str) -> String {
        if self.is_encoded { utf8_percent_encode(key, ESCAPED).to_string() } else { key.to_owned() }
    }

    fn delimiter(self, query: &ListQuery) -> Option<String> {
        (!query.delimiter.is_empty()).then(|| self.of(&query.delimiter))
    }
}

pub fn page_size(wanted: Option<i32>) -> S3Result<usize> {
    let wanted = wanted.map_or(Ok(PAGE_LIMIT), usize::try_from);
    Ok(wanted.map_err(|_| s3_error!(InvalidArgument, "the size of a page cannot be negative"))?.min(PAGE_LIMIT))
}

fn query(
    bucket: &str,
    prefix: Option<String>,
    delimiter: Option<String>,
    after: Option<String>,
    limit: Option<i32>,
) -> S3Result<ListQuery> {
    let (prefix, after, delimiter) =
        (prefix.unwrap_or_default(), after.unwrap_or_default(), delimiter.unwrap_or_default());
    Ok(ListQuery { bucket: naming::bucket(bucket)?, prefix, after, delimiter, limit: page_size(limit)? })
}

/// What the listings of objects have in common.
struct ObjectPage {
    contents: Vec<Object>,
    prefixes: Vec<CommonPrefix>,
    /// The last key or prefix, if more follow.
    next: Option<String>,
}

impl ObjectPage {
    fn new(listing: ListPage<ListedKey>, encoding: KeyEncoding, owner: Option<Owner>) -> Self {
        let next = listing.items.last().filter(|_| listing.has_more).map(|(key, _)| key.clone());
        let mut page = Self { contents: Vec::new(), prefixes: Vec::new(), next };
        for (key, object) in listing.items {
            let key = Some(encoding.of(&key));
            match object {
                None => page.prefixes.push(CommonPrefix { prefix: key }),
                Some(object) => page.contents.push(Object {
                    key,
                    size: Some(object.size as i64),
                    e_tag: Some(etag(object.tag)),
                    last_modified: Some(time(object.modified)),
                    owner: owner.clone(),
                    storage_class: Some(ObjectStorageClass::from_static(ObjectStorageClass::STANDARD)),
                    ..Default::default()
                }),
            }
        }
        page
    }
}

pub async fn version_1(context: &RequestContext, input: ListObjectsInput) -> S3Result<ListObjectsOutput> {
    let encoding = KeyEncoding::new(input.encoding_type.as_ref())?;
    let query = query(&input.bucket, input.prefix, input.delimiter, input.marker, input.max_keys)?;
    let page = ObjectPage::new(context.objects()?.list(query.clone()).await.to_s3()?, encoding, context.shown_owner());
    Ok(ListObjectsOutput {
        name: Some(input.bucket),
        prefix: Some(encoding.of(&query.prefix)),
        marker: Some(encoding.of(&query.after)),
        delimiter: encoding.delimiter(&query),
        encoding_type: input.encoding_type,
        max_keys: Some(query.limit as i32),
        is_truncated: Some(page.next.is_some()),
        next_marker: page.next.map(|last| encoding.of(&last)),
        contents: Some(page.contents),
        common_prefixes: Some(page.prefixes),
        ..Default::default()
    })
}

pub async fn version_2(context: &RequestContext, input: ListObjectsV2Input) -> S3Result<ListObjectsV2Output> {
    let encoding = KeyEncoding::new(input.encoding_type.as_ref())?;
    let resumed = input.continuation_token.as_deref().map(ContinuationToken::decode).transpose()?;
    let after = resumed.max(input.start_after.clone());
    let query = query(&input.bucket, input.prefix, input.delimiter, after, input.max_keys)?;
    let owner = context.shown_owner().filter(|_| input.fetch_owner == Some(true));
    let page = ObjectPage::new(context.objects()?.list(query.clone()).await.to_s3()?, encoding, owner);
    Ok(ListObjectsV2Output {
        name: Some(input.bucket),
        prefix: Some(encoding.of(&query.prefix)),
        start_after: input.start_after.map(|key| encoding.of(&key)),
        continuation_token: input.continuation_token,
        delimiter: encoding.delimiter(&query),
        encoding_type: input.encoding_type,
        max_keys: Some(query.limit as i32),
        key_count: Some((page.contents.len() + page.prefixes.len()) as i32),
        is_truncated: Some(page.next.is_some()),
        next_continuation_token: page.next.map(|last| ContinuationToken::encode(&last)),
        contents: Some(page.contents),
        common_prefixes: Some(page.prefixes),
        ..Default::default()
    })
}

pub async fn versions(context: &RequestContext, input: ListObjectVersionsInput) -> S3Result<ListObjectVersionsOutput> {
    let encoding = KeyEncoding::new(input.encoding_type.as_ref())?;
    let query = query(&input.bucket, input.prefix, input.delimiter, input.key_marker, input.max_keys)?;
    let version_marker = input.version_id_marker.unwrap_or_default();
    if !version_marker.is_empty() && (version_marker != ONLY_VERSION || query.after.is_empty()) {
        return Err(s3_error!(InvalidArgument, "version-id-marker can only be {ONLY_VERSION}, and needs a key-marker"));
    }
    let page = ObjectPage::new(context.objects()?.list(query.clone()).await.to_s3()?, encoding, context.shown_owner());
    let version = |Object { key, size, e_tag, last_modified, owner, .. }| ObjectVersion {
        owner,
        key,
        size,
        e_tag,
        last_modified,
        version_id: Some(ONLY_VERSION.to_owned()),
        is_latest: Some(true),
        storage_class: Some(ObjectVersionStorageClass::from_static(ObjectVersionStorageClass::STANDARD)),
        ..Default::default()
    };
    Ok(ListObjectVersionsOutput {
        name: Some(input.bucket),
        prefix: Some(encoding.of(&query.prefix)),
        key_marker: Some(encoding.of(&query.after)),
        version_id_marker: Some(version_marker),
        delimiter: encoding.delimiter(&query),
        encoding_type: input.encoding_type,
        max_keys: Some(query.limit as i32),
        is_truncated: Some(page.next.is_some()),
        next_version_id_marker: page.next.as_ref().map(|_| ONLY_VERSION.to_owned()),
        next_key_marker: page.next.map(|last| encoding.of(&last)),
        versions: Some(page.contents.into_iter().map(version).collect()),
        common_prefixes: Some(page.prefixes),
        ..Default::default()
    })
}

pub async fn uploads(
    context: &RequestContext,
    input: ListMultipartUploadsInput,
) -> S3Result<ListMultipartUploadsOutput> {
    let encoding = KeyEncoding::new(input.encoding_type.as_ref())?;
    let query = query(&input.bucket, input.prefix, input.delimiter, input.key_marker, input.max_uploads)?;
    let unknown = || s3_error!(InvalidArgument, "upload-id-marker is not the id of an upload");
    let marker = input.upload_id_marker.as_deref().filter(|id| !id.is_empty());
    let marker = marker.map(|id| MultipartUpload::with_id(query.bucket.clone(), id).ok_or_else(unknown)).transpose()?;
    let page = context.objects()?.uploads(query.clone(), marker.map(|upload| upload.hold)).await.to_s3()?;
    let key_of = |upload: &MultipartUpload| upload.path.relative_to(&query.bucket).unwrap_or("").to_owned();
    let rolled_up = |key: &str| query.common_prefix(key).map(str::to_owned);
    // A prefix that an earlier page has shown is not shown again.
    let mut last_prefix = rolled_up(&query.after);
    let (mut uploads, mut prefixes) = (Vec::new(), Vec::new());
    for (upload, begun) in &page.items {
        let key = key_of(upload);
        match rolled_up(&key) {
            None => uploads.push(dto::MultipartUpload {
                key: Some(encoding.of(&key)),
                upload_id: Some(upload.id()),
                initiated: Some(time(*begun)),
                ..Default::default()
            }),
            prefix if prefix == last_prefix => {}
            prefix => {
                prefixes.push(CommonPrefix { prefix: prefix.as_deref().map(|prefix| encoding.of(prefix)) });
                last_prefix = prefix;
            }
        }
    }
    let next = page.items.last().filter(|_| page.has_more).map(|(upload, _)| upload);
    Ok(ListMultipartUploadsOutput {
        bucket: Some(input.bucket),
        prefix: Some(encoding.of(&query.prefix)),
        key_marker: Some(encoding.of(&query.after)),
        upload_id_marker: input.upload_id_marker,
        delimiter: encoding.delimiter(&query),
        encoding_type: input.encoding_type,
        max_uploads: Some(query.limit as i32),
        is_truncated: Some(next.is_some()),
        next_key_marker: next.map(|upload| encoding.of(&key_of(upload))),
        next_upload_id_marker: next.map(MultipartUpload::id),
        uploads: Some(uploads),
        common_prefixes: Some(prefixes),
        ..Default::default()
    })
}
