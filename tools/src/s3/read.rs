//! HeadObject and GetObject.

use std::ops::Range;

use chunkmill_dfs::{Reader, object::Object};
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::StreamBody;
use hyper::{HeaderMap, body::Frame, header};
use s3s::dto::{self, GetObjectInput, GetObjectOutput, HeadObjectInput, HeadObjectOutput, StreamingBlob};
use s3s::{Body, S3Request, S3Response, S3Result, s3_error};

use super::conditions::{self, Verdict, Wanted, etag, time};
use super::{error::Explain, front::Call, headers, naming};

/// What a reader fetches ahead, at most.
pub const READER_BYTES: u64 = 32 << 20;

/// What HEAD and GET answer alike.
struct Reply {
    range: Range<u64>,
    headers: HeaderMap,
}

impl Reply {
    fn new(object: &Object, wanted: &Wanted, range: Option<dto::Range>, request: &HeaderMap) -> S3Result<Self> {
        let quoted_tag = format!("\"{}\"", object.tag);
        match wanted.judge(object) {
            Verdict::Go => {}
            Verdict::Failed => return Err(conditions::failed()),
            Verdict::NotModified => {
                let mut error = s3_error!(NotModified);
                error.set_headers(headers::decode(format!("etag:{quoted_tag}").as_bytes()).collect());
                return Err(error);
            }
        }
        // A download that resumes must start again if the object is no longer the same.
        let range = range.filter(|_| request.get(header::IF_RANGE).is_none_or(|tag| *tag == quoted_tag));
        let (range, content_range) = conditions::select(range, object.size)?;
        let mut lines = format!("accept-ranges:bytes\ncontent-length:{}\n", range.end - range.start);
        lines.extend(content_range.map(|range| format!("content-range:{range}")));
        let mut headers = headers::to_send(&object.headers);
        headers.extend(headers::decode(lines.as_bytes()));
        Ok(Self { range, headers })
    }
}

pub async fn head(call: &Call, request: S3Request<HeadObjectInput>) -> S3Result<S3Response<HeadObjectOutput>> {
    let HeadObjectInput { bucket, key, range, if_match, if_none_match, if_modified_since, if_unmodified_since, .. } =
        request.input;
    let object = call.objects()?.head(naming::key(&bucket, &key)?).await.explain()?;
    let wanted = Wanted { if_match, if_none_match, if_modified_since, if_unmodified_since };
    let reply = Reply::new(&object, &wanted, range, &request.headers)?;
    let output = HeadObjectOutput {
        e_tag: Some(etag(object.tag)),
        last_modified: Some(time(object.modified)),
        ..Default::default()
    };
    Ok(S3Response::with_headers(output, reply.headers))
}

pub async fn get(call: &Call, request: S3Request<GetObjectInput>) -> S3Result<S3Response<GetObjectOutput>> {
    let (input, objects) = (request.input, call.objects()?);
    let key = naming::key(&input.bucket, &input.key)?;
    let (object, reader) = match key.is_folder {
        true => (objects.head(key).await.explain()?, None),
        false => objects.open(key.path).await.map(|(object, reader)| (object, Some(reader))).explain()?,
    };
    let GetObjectInput { range, if_match, if_none_match, if_modified_since, if_unmodified_since, .. } = input;
    let wanted = Wanted { if_match, if_none_match, if_modified_since, if_unmodified_since };
    let Reply { range, mut headers } = Reply::new(&object, &wanted, range, &request.headers)?;
    // `s3s` sets the headers that the query asks for, unless we do.
    for (name, _) in form_urlencoded::parse(request.uri.query().unwrap_or("").as_bytes()) {
        if let Some(Ok(name)) = name.strip_prefix("response-").map(str::parse)
            && headers::describes_content(&name)
        {
            headers.remove(name);
        }
    }
    let body = match reader {
        Some(reader) => Some(stream_of(call, reader, range).await?),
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
async fn stream_of(call: &Call, reader: Reader, range: Range<u64>) -> S3Result<StreamingBlob> {
    let memory = call.gateway.downloads.take(READER_BYTES.min(range.end - range.start)).await?;
    let mut reader = reader.range(range);
    let first = reader.next().await.explain()?;
    let rest = stream::try_unfold((reader, memory), |(mut reader, memory)| async move {
        S3Result::<_>::Ok(reader.next().await.explain()?.map(|bytes| (bytes, (reader, memory))))
    });
    let frames = stream::iter(first.map(S3Result::<_>::Ok)).chain(rest).map_ok(Frame::data);
    Ok(Body::http_body_unsync(StreamBody::new(frames)).into())
}
