//! CopyObject, which shares the source's chunks, and UploadPartCopy, which reads the range to find its MD5.

use std::time::SystemTime;

use chunkmill_dfs::object::{Condition, Key, Object, ObjectChange, ObjectRefusal, Tag, Terms};
use chunkmill_dfs::{Error, Refusal};
use s3s::crypto::{Checksum, Md5};
use s3s::dto::{
    self, CopyObjectInput, CopyObjectOutput, CopyObjectResult, CopyPartResult, ETagCondition, MetadataDirective,
    UploadPartCopyInput, UploadPartCopyOutput,
};
use s3s::{S3Request, S3Result, s3_error};

use super::conditions::{self, Verdict, Wanted, etag, time};
use super::{error::Explain, front::Call, headers, multipart, naming, read::READER_BYTES, write};

pub const SOURCE: &str = "x-amz-copy-source";
/// How often a copy starts again because its source has just been replaced.
const RESTARTS: usize = 3;

fn parse_source(header: &str) -> S3Result<Key> {
    let path = header.strip_suffix("?versionId=null").unwrap_or(header);
    if path.contains("?versionId=") {
        return Err(s3_error!(NotImplemented, "objects have no versions"));
    }
    let path = percent_encoding::percent_decode_str(path).decode_utf8().unwrap_or_default();
    let names = path.strip_prefix('/').unwrap_or(&path).split_once('/');
    let (bucket, key) =
        names.ok_or_else(|| s3_error!(InvalidArgument, "{SOURCE} must be BUCKET/KEY, percent-encoded"))?;
    naming::key(bucket, key)
}

fn source(call: &Call) -> S3Result<Key> {
    parse_source(call.copy_source.as_ref().and_then(|source| source.to_str().ok()).unwrap_or(""))
}

fn check_source(wanted: &Wanted, source: &Object) -> S3Result<()> {
    if wanted.judge(source) == Verdict::Go { Ok(()) } else { Err(conditions::failed()) }
}

pub async fn object(call: &Call, request: S3Request<CopyObjectInput>) -> S3Result<CopyObjectOutput> {
    let (input, objects) = (request.input, call.objects()?);
    let (from, to) = (source(call)?, naming::key(&input.bucket, &input.key)?);
    let headers = match input.metadata_directive.as_ref().map_or(MetadataDirective::COPY, MetadataDirective::as_str) {
        MetadataDirective::REPLACE => Some(headers::to_store(&request.headers)?),
        MetadataDirective::COPY if from != to => None,
        MetadataDirective::COPY => {
            return Err(s3_error!(InvalidRequest, "a copy onto itself must REPLACE the metadata"));
        }
        _ => return Err(s3_error!(InvalidArgument, "x-amz-metadata-directive must be COPY or REPLACE")),
    };
    let [if_match, if_none_match] = ["if-match", "if-none-match"].map(|name| {
        let parsed = request.headers.get(name).map(|value| ETagCondition::parse_http_header(value.as_bytes()));
        parsed.transpose().map_err(|_| s3_error!(InvalidArgument, "{name} must be an ETag or *"))
    });
    let condition = conditions::for_change(if_match?.as_ref(), if_none_match?.as_ref())?;
    let wanted = Wanted {
        if_match: input.copy_source_if_match,
        if_none_match: input.copy_source_if_none_match,
        if_modified_since: input.copy_source_if_modified_since,
        if_unmodified_since: input.copy_source_if_unmodified_since,
    };
    let mut restarts = 0..RESTARTS;
    let tag = loop {
        let source = objects.head(from.clone()).await.explain()?;
        check_source(&wanted, &source)?;
        let (tag, change) = if to.is_folder && source.size == 0 {
            (Tag::EMPTY, ObjectChange::Mark { path: to.path.clone(), condition })
        } else {
            let (from, to) = (naming::file(from.clone())?, naming::file(to.clone())?);
            (source.tag, ObjectChange::Copy { from, tag: source.tag, to, condition, headers: headers.clone() })
        };
        match objects.change(change).await {
            Err(Error::Refused(Refusal::Object(ObjectRefusal::SourceChanged(_)))) if restarts.next().is_some() => {}
            result => break result.map(|()| tag).explain()?,
        }
    };
    let result = CopyObjectResult { e_tag: Some(etag(tag)), last_modified: Some(now()), ..Default::default() };
    Ok(CopyObjectOutput { copy_object_result: Some(result), ..Default::default() })
}

pub async fn part(call: &Call, input: UploadPartCopyInput) -> S3Result<UploadPartCopyOutput> {
    let place = multipart::part_place(call, &input.bucket, &input.key, &input.upload_id, input.part_number).await?;
    let (source, reader) = call.objects()?.open(naming::file(source(call)?)?).await.explain()?;
    let wanted = Wanted {
        if_match: input.copy_source_if_match,
        if_none_match: input.copy_source_if_none_match,
        if_modified_since: input.copy_source_if_modified_since,
        if_unmodified_since: input.copy_source_if_unmodified_since,
    };
    check_source(&wanted, &source)?;
    let range = match input.copy_source_range.as_deref().map(dto::Range::parse) {
        None => 0..source.size,
        Some(Ok(dto::Range::Int { first, last: Some(last) })) if last < source.size => first..last + 1,
        Some(_) => {
            return Err(s3_error!(
                InvalidArgument,
                "the range must be bytes=FIRST-LAST, within the source's {} bytes",
                source.size
            ));
        }
    };
    let length = range.end - range.start;
    let (mut writer, _memory) = write::begin(call, place, length, length.min(READER_BYTES)).await?;
    let (mut reader, mut md5) = (reader.range(range), Md5::new());
    while let Some(bytes) = reader.next().await.explain()? {
        md5.update(&bytes);
        writer.write(&bytes).await.explain()?;
    }
    let tag = Tag { digest: md5.finalize(), parts: 0 };
    call.objects()?.commit(writer, Terms { condition: Condition::None, tag, headers: Vec::new() }).await.explain()?;
    let result = CopyPartResult { e_tag: Some(etag(tag)), last_modified: Some(now()), ..Default::default() };
    Ok(UploadPartCopyOutput { copy_part_result: Some(result), ..Default::default() })
}

fn now() -> dto::Timestamp {
    time(SystemTime::now().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_is_decoded_once_and_stays_in_its_bucket() {
        assert_eq!(parse_source("/in/a%20b+%2525%3F?versionId=null").unwrap().path.as_str(), "/in/a b+%25?");
        for bad in ["in", "in/", "in/%2E%2E/secret", "../in/a", "in/%ff", "in/a?versionId=7"] {
            assert!(parse_source(bad).is_err(), "{bad}");
        }
    }
}
