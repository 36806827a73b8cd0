//! HeadObject and GetObject.

use std::ops::Range;

use chunkmill_dfs::{Reader, Refusal};
use chunkmill_dfs_state::ObjectRefusal;
use chunkmill_dfs_state::s3::{Object, ObjectKey, ObjectParts};
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::StreamBody;
use hyper::Uri;
use hyper::body::Frame;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use s3s::dto::{self, GetObjectInput, GetObjectOutput, HeadObjectInput, HeadObjectOutput, StreamingBlob};
use s3s::{Body, S3Request, S3Response, S3Result, s3_error};

use super::multipart;
use crate::checksums::{self, ChecksumType, Verifier};
use crate::conditions::{self, ConditionResult, Preconditions, etag, time};
use crate::context::RequestContext;
use crate::error::ToS3Result;
use crate::query::QueryParams;
use crate::{headers, naming};

/// What a reader fetches ahead, at most.
pub const READER_BYTES: u64 = 32 << 20;

/// What HEAD and GET answer alike.
struct ReadResponse {
    range: Range<u64>,
    headers: HeaderMap,
}

/// Which of an object's bytes a request asks for.
enum SelectedBytes {
    /// All of them, if there is no range.
    Range(Option<dto::Range>),
    Part {
        range: Range<u64>,
        checksums: HeaderMap,
        total: Option<u16>,
    },
}

impl SelectedBytes {
    async fn new(
        context: &RequestContext,
        (key, object): (ObjectKey, &Object),
        range: Option<dto::Range>,
        part_number: Option<i32>,
    ) -> S3Result<Self> {
        let Some(number) = part_number.map(multipart::part_number).transpose()? else { return Ok(Self::Range(range)) };
        if range.is_some() {
            return Err(s3_error!(InvalidRequest, "a request may have a range or a part number; leave one out"));
        }
        let (now, parts) = context.objects()?.head_with_parts(key.clone(), number - 1, 1).await.to_s3()?;
        if now.tag != object.tag {
            return Err(Refusal::from(ObjectRefusal::SourceChanged(key.path))).to_s3();
        }
        let total = parts.as_ref().map(|parts| parts.total);
        let found = match parts {
            Some(ObjectParts { algorithm, mut page, .. }) => {
                page.items.pop().map(|part| (part.range, checksums::from_digest(&algorithm, &part.checksum)))
            }
            None => (number == 1).then(|| (0..object.size, headers::stored_checksums(&object.headers))),
        };
        let last = total.unwrap_or(1);
        let (range, checksums) =
            found.ok_or_else(|| s3_error!(InvalidPart, "there is no part {number}; the object's last is {last}"))?;
        Ok(Self::Part { range, checksums, total })
    }
}

impl ReadResponse {
    fn new<T>(
        context: &RequestContext,
        request: &S3Request<T>,
        object: &Object,
        selection: SelectedBytes,
    ) -> S3Result<Self> {
        let quoted_tag = format!("\"{}\"", object.tag);
        match Preconditions::new(&request.headers, "")?.evaluate(object) {
            ConditionResult::Met => {}
            ConditionResult::Failed => return Err(conditions::failed()),
            ConditionResult::NotModified => {
                let mut error = s3_error!(NotModified);
                error.set_headers(headers::decode(format!("etag:{quoted_tag}").as_bytes()).collect());
                return Err(error);
            }
        }
        let (mut headers, stored) = (headers::to_send(&object.headers), headers::stored_checksums(&object.headers));
        let kind = ChecksumType::of_stored(&stored);
        // A download that resumes must start again if the object is no longer the same.
        let is_same = request.headers.get(header::IF_RANGE).is_none_or(|tag| *tag == quoted_tag);
        let (range, content_range, checksums) = match selection {
            SelectedBytes::Range(range) => match conditions::select(range.filter(|_| is_same), object.size)? {
                (range, None) => (range, None, stored),
                (range, content_range) => (range, content_range, HeaderMap::new()),
            },
            SelectedBytes::Part { .. } if !is_same => (0..object.size, None, stored),
            SelectedBytes::Part { range, checksums, total } => {
                headers.extend(total.map(|total| (HeaderName::from_static("x-amz-mp-parts-count"), total.into())));
                (range.clone(), conditions::content_range(&range, object.size), checksums)
            }
        };
        let mut lines = format!("accept-ranges:bytes\ncontent-length:{}\n", range.end - range.start);
        lines.extend(content_range.map(|range| format!("content-range:{range}\n")));
        if !checksums.is_empty() && context.checksums.get("x-amz-checksum-mode").is_some_and(|mode| mode == "ENABLED") {
            lines.extend(kind.map(|kind| format!("{}:{}", checksums::TYPE, kind.name())));
            headers.extend(checksums);
        }
        headers.extend(headers::decode(lines.as_bytes()));
        headers.extend(overrides(&request.uri)?);
        Ok(Self { range, headers })
    }
}

/// The headers that the URL asks for in place of the stored ones.
fn overrides(uri: &Uri) -> S3Result<HeaderMap> {
    let query = QueryParams::of(uri);
    let asked = query.pairs().filter_map(|(name, value)| {
        let name: HeaderName = name.strip_prefix("response-")?.parse().ok().filter(headers::describes_content)?;
        let value = HeaderValue::from_bytes(value.as_bytes());
        Some(
            value
                .map_err(|_| s3_error!(InvalidArgument, "response-{name} holds a control character"))
                .map(|value| (name, value)),
        )
    });
    asked.collect()
}

pub async fn head(
    context: &RequestContext,
    request: S3Request<HeadObjectInput>,
) -> S3Result<S3Response<HeadObjectOutput>> {
    let HeadObjectInput { bucket, key, range, part_number, .. } = &request.input;
    let key = naming::key(bucket, key)?;
    let object = context.objects()?.head(key.clone()).await.to_s3()?;
    let selection = SelectedBytes::new(context, (key, &object), *range, *part_number).await?;
    let reply = ReadResponse::new(context, &request, &object, selection)?;
    let output = HeadObjectOutput {
        e_tag: Some(etag(object.tag)),
        last_modified: Some(time(object.modified)),
        ..Default::default()
    };
    Ok(S3Response::with_headers(output, reply.headers))
}

pub async fn get(
    context: &RequestContext,
    request: S3Request<GetObjectInput>,
) -> S3Result<S3Response<GetObjectOutput>> {
    let (input, objects) = (&request.input, context.objects()?);
    let key = naming::key(&input.bucket, &input.key)?;
    let (object, reader) = match key.is_folder {
        true => (objects.head(key.clone()).await.to_s3()?, None),
        false => objects.open(key.path.clone()).await.map(|(object, reader)| (object, Some(reader))).to_s3()?,
    };
    let selection = SelectedBytes::new(context, (key, &object), input.range, input.part_number).await?;
    let ReadResponse { range, headers } = ReadResponse::new(context, &request, &object, selection)?;
    let body = match reader {
        Some(reader) => Some(stream_of(context, reader, range).await?),
        None => None,
    };
    let output = GetObjectOutput {
        body,
        e_tag: Some(etag(object.tag)),
        last_modified: Some(time(object.modified)),
        ..Default::default()
    };
    Ok(S3Response::with_headers(output, headers))
}

/// The first bytes are fetched before the status is sent. After that, a failure can only cut the connection.
async fn stream_of(context: &RequestContext, reader: Reader, range: Range<u64>) -> S3Result<StreamingBlob> {
    let memory = context.gateway.downloads.take(READER_BYTES.min(range.end - range.start)).await?;
    let mut reader = reader.range(range);
    let first = reader.next().await.to_s3()?;
    let rest = stream::try_unfold((reader, memory), |(mut reader, memory)| async move {
        S3Result::<_>::Ok(reader.next().await.to_s3()?.map(|bytes| (bytes, (reader, memory))))
    });
    let frames = stream::iter(first.map(S3Result::<_>::Ok)).chain(rest).map_ok(Frame::data);
    Ok(Body::http_body_unsync(StreamBody::new(frames)).into())
}

/// Reads what is stored, to work out checksums that it did not come with.
pub async fn compute_checksums(
    context: &RequestContext,
    mut reader: Reader,
    names: Vec<HeaderName>,
) -> S3Result<HeaderMap> {
    let mut verifier = Verifier::computing(names)?;
    let _memory = context.gateway.downloads.take(READER_BYTES.min(reader.length())).await?;
    while let Some(bytes) = reader.next().await.to_s3()? {
        verifier.add(&bytes);
    }
    Ok(verifier.finish(&HeaderMap::new())?.1)
}
