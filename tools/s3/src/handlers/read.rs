//! HeadObject and GetObject.

use std::ops::Range;

use chunkmill_dfs::Reader;
use chunkmill_dfs_state::s3::Object;
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::StreamBody;
use hyper::Uri;
use hyper::body::Frame;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use s3s::dto::{self, GetObjectInput, GetObjectOutput, HeadObjectInput, HeadObjectOutput, StreamingBlob};
use s3s::{Body, S3Request, S3Response, S3Result, s3_error};

use crate::checksums::Verifier;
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

impl ReadResponse {
    fn new<T>(
        context: &RequestContext,
        request: &S3Request<T>,
        object: &Object,
        range: Option<dto::Range>,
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
        // A download that resumes must start again if the object is no longer the same.
        let range = range.filter(|_| request.headers.get(header::IF_RANGE).is_none_or(|tag| *tag == quoted_tag));
        let (range, content_range) = conditions::select(range, object.size)?;
        let mut lines = format!("accept-ranges:bytes\ncontent-length:{}\n", range.end - range.start);
        let mut headers = headers::to_send(&object.headers);
        if let Some(range) = content_range {
            lines += &format!("content-range:{range}");
        } else if context.checksums.get("x-amz-checksum-mode").is_some_and(|mode| mode == "ENABLED") {
            let checksums = headers::stored_checksums(&object.headers);
            lines += if checksums.is_empty() { "" } else { "x-amz-checksum-type:FULL_OBJECT" };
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
    let HeadObjectInput { bucket, key, range, .. } = &request.input;
    let object = context.objects()?.head(naming::key(bucket, key)?).await.to_s3()?;
    let reply = ReadResponse::new(context, &request, &object, *range)?;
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
        true => (objects.head(key).await.to_s3()?, None),
        false => objects.open(key.path).await.map(|(object, reader)| (object, Some(reader))).to_s3()?,
    };
    let ReadResponse { range, headers } = ReadResponse::new(context, &request, &object, input.range)?;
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
