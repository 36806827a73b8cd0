//! CopyObject, which shares the source's chunks, and UploadPartCopy, which reads the range to find its MD5.

use std::time::SystemTime;

use chunkmill_dfs::{Error, Refusal};
use chunkmill_dfs_state::ObjectRefusal;
use chunkmill_dfs_state::s3::{EntityTag, Object, ObjectChange, ObjectKey, Precondition, PutOptions};
use hyper::HeaderMap;
use s3s::dto::{
    self, CopyObjectInput, CopyObjectOutput, CopyObjectResult, CopyPartResult, UploadPartCopyInput,
    UploadPartCopyOutput,
};
use s3s::{S3Request, S3Result, s3_error};

use super::read::{self, READER_BYTES};
use super::{multipart, write};
use crate::checksums::{ChecksumType, Verifier, with_checksum_fields};
use crate::conditions::{self, ConditionResult, OF_SOURCE, Preconditions, etag, time};
use crate::context::RequestContext;
use crate::error::ToS3Result;
use crate::headers::COPY_SOURCE;
use crate::tags::{self, TAGGING, Tags};
use crate::{checksums, headers, naming};

/// How often a copy starts again because its source has just been replaced or tagged.
const RESTARTS: usize = 8;

fn parse_source(header: &str) -> S3Result<ObjectKey> {
    let path = header.strip_suffix("?versionId=null").unwrap_or(header);
    if path.contains("?versionId=") {
        return Err(s3_error!(NotImplemented, "objects have no versions"));
    }
    let path = percent_encoding::percent_decode_str(path).decode_utf8().unwrap_or_default();
    let names = path.strip_prefix('/').unwrap_or(&path).split_once('/');
    let (bucket, key) =
        names.ok_or_else(|| s3_error!(InvalidArgument, "{COPY_SOURCE} must be BUCKET/KEY, percent-encoded"))?;
    naming::key(bucket, key)
}

fn source(context: &RequestContext) -> S3Result<ObjectKey> {
    parse_source(context.copy_source.as_ref().and_then(|source| source.to_str().ok()).unwrap_or(""))
}

fn check_source(preconditions: &Preconditions, source: &Object) -> S3Result<()> {
    if preconditions.evaluate(source) == ConditionResult::Met { Ok(()) } else { Err(conditions::failed()) }
}

pub async fn object(context: &RequestContext, request: S3Request<CopyObjectInput>) -> S3Result<CopyObjectOutput> {
    let (input, objects) = (request.input, context.objects()?);
    let (from, to) = (source(context)?, naming::key(&input.bucket, &input.key)?);
    let replaces_metadata = replaces(&request.headers, "x-amz-metadata-directive")?;
    let new_tags = Tags::of_object(&request.headers)?;
    let replaces_tags = replaces(&request.headers, "x-amz-tagging-directive")?;
    if !new_tags.is_empty() && !replaces_tags {
        return Err(s3_error!(
            InvalidRequest,
            "a copy keeps its source's tags; set x-amz-tagging-directive to REPLACE"
        ));
    }
    if from == to && !replaces_metadata && !replaces_tags && checksums::asked_for(&context.checksums)?.is_none() {
        return Err(s3_error!(InvalidRequest, "a copy onto itself must REPLACE the metadata or the tags"));
    }
    let condition = Preconditions::new(&request.headers, "")?.for_change(objects, &to).await?;
    let preconditions = Preconditions::new(&request.headers, OF_SOURCE)?;
    let mut restarts = 0..RESTARTS;
    let (tag, sums) = loop {
        let (source, sums) = with_checksums(context, &from).await?;
        check_source(&preconditions, &source)?;
        let tags = if replaces_tags { new_tags.encode() } else { headers::stored_tags(&source.headers).encode() };
        if tags.is_some() && to.is_folder {
            return Err(tags::not_on_folders());
        }
        let (tag, change) = if to.is_folder && source.size == 0 {
            (EntityTag::EMPTY, ObjectChange::Mark { path: to.path.clone(), condition })
        } else {
            let (from, to) = (naming::file(from.clone())?, naming::file(to.clone())?);
            let mut described =
                if replaces_metadata { request.headers.clone() } else { headers::decode(&source.headers).collect() };
            described.remove(TAGGING);
            described.extend(tags.map(|tags| (TAGGING, tags)));
            let new = headers::with_checksums(headers::to_store(&described)?, &sums);
            (
                source.tag,
                ObjectChange::CopyIfUnchanged { from, tag: source.tag, old: source.headers, to, condition, new },
            )
        };
        match objects.change(change).await {
            Err(Error::Refused(Refusal::Object(ObjectRefusal::SourceChanged(_)))) if restarts.next().is_some() => {}
            result => break result.map(|()| (tag, sums)).to_s3()?,
        }
    };
    let result = CopyObjectResult {
        e_tag: Some(etag(tag)),
        last_modified: Some(now()),
        checksum_type: ChecksumType::of_stored(&sums).map(ChecksumType::to_xml),
        ..Default::default()
    };
    Ok(CopyObjectOutput { copy_object_result: Some(with_checksum_fields!(result, &sums)), ..Default::default() })
}

/// Whether a directive has the copy take something from the request, and not from its source.
fn replaces(request: &HeaderMap, directive: &str) -> S3Result<bool> {
    match request.get(directive).map_or(&[][..], |value| value.as_bytes()) {
        b"" | b"COPY" => Ok(false),
        b"REPLACE" => Ok(true),
        _ => Err(s3_error!(InvalidArgument, "{directive} must be COPY or REPLACE")),
    }
}

/// The source, and the checksums for its copy: its own, or the one that the request asks for.
async fn with_checksums(context: &RequestContext, key: &ObjectKey) -> S3Result<(Object, HeaderMap)> {
    let Some(name) = checksums::asked_for(&context.checksums)?.filter(|_| !key.is_folder) else {
        let source = context.objects()?.head(key.clone()).await.to_s3()?;
        let stored = headers::stored_checksums(&source.headers);
        return Ok((source, stored));
    };
    let (source, reader) = context.objects()?.open(key.path.clone()).await.to_s3()?;
    Ok((source, read::compute_checksums(context, reader, vec![name]).await?))
}

pub async fn part(context: &RequestContext, request: S3Request<UploadPartCopyInput>) -> S3Result<UploadPartCopyOutput> {
    let input = request.input;
    let upload = multipart::upload(&input.bucket, &input.key, &input.upload_id)?;
    let (place, wanted) = multipart::part_target(context, upload, input.part_number).await?;
    let (source, reader) = context.objects()?.open(naming::file(source(context)?)?).await.to_s3()?;
    check_source(&Preconditions::new(&request.headers, OF_SOURCE)?, &source)?;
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
    let (mut writer, _memory) = write::begin(context, place, length, length.min(READER_BYTES)).await?;
    let (mut reader, mut verifier) = (reader.range(range), Verifier::computing(wanted)?);
    while let Some(bytes) = reader.next().await.to_s3()? {
        verifier.add(&bytes);
        writer.write(&bytes).await.to_s3()?;
    }
    let (digest, sums) = verifier.finish(&HeaderMap::new())?;
    let tag = EntityTag { digest, parts: 0 };
    let options = PutOptions { condition: Precondition::None, tag, headers: headers::encode(&sums) };
    context.objects()?.commit(writer, options).await.to_s3()?;
    let result = CopyPartResult { e_tag: Some(etag(tag)), last_modified: Some(now()), ..Default::default() };
    Ok(UploadPartCopyOutput { copy_part_result: Some(with_checksum_fields!(result, &sums)), ..Default::default() })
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
