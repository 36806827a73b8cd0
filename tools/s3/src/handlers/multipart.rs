//! Multipart uploads. All their state is the master's, so each request may come to another gateway.

use chunkmill_dfs::Place;
use chunkmill_dfs_state::s3::{MAX_PARTS, MultipartUpload, Object, ObjectChange, Precondition};
use hyper::header::{HeaderMap, HeaderName};
use s3s::dto::{
    self, AbortMultipartUploadInput, ChecksumAlgorithm, CreateMultipartUploadInput, CreateMultipartUploadOutput,
    ListPartsInput, ListPartsOutput, Part, UploadPartInput, UploadPartOutput,
};
use s3s::{S3Request, S3Response, S3Result, s3_error};

use super::list::page_size;
use super::write::Incoming;
use crate::checksums::{self, ChecksumType, with_checksum_fields};
use crate::conditions::{etag, time};
use crate::context::RequestContext;
use crate::error::ToS3Result;
use crate::{headers, naming};

pub fn upload(bucket: &str, key: &str, id: &str) -> S3Result<MultipartUpload> {
    let path = naming::file(naming::key(bucket, key)?)?;
    MultipartUpload::with_id(path, id).ok_or_else(|| s3_error!(NoSuchUpload, "{id:?} is not the id of an upload"))
}

pub fn part_number(number: i32) -> S3Result<u16> {
    let number = u16::try_from(number).ok().filter(|number| (1..=MAX_PARTS).contains(number));
    number.ok_or_else(|| s3_error!(InvalidArgument, "parts are numbered from 1 to {MAX_PARTS}; send larger ones"))
}

/// The headers with which an upload began, if it is under way and is the caller's.
pub async fn begun_with(context: &RequestContext, upload: &MultipartUpload) -> S3Result<HeaderMap> {
    Ok(headers::decode(&context.objects()?.upload_headers(upload.clone()).await.to_s3()?).collect())
}

/// Where a part goes, and the checksum that its upload wants of every part.
pub async fn part_target(
    context: &RequestContext,
    upload: MultipartUpload,
    number: i32,
) -> S3Result<(Place, Option<HeaderName>)> {
    let place = upload.part(part_number(number)?);
    Ok((place, checksums::asked_for(&begun_with(context, &upload).await?)?))
}

/// The checksum that the start of an upload has chosen, as answers show it.
fn shown_choice(begun_with: &HeaderMap) -> S3Result<(Option<ChecksumAlgorithm>, Option<dto::ChecksumType>)> {
    let kind = ChecksumType::of(begun_with)?;
    let Some(name) = checksums::asked_for(begun_with)? else { return Ok((None, kind.map(ChecksumType::to_xml))) };
    let kind = kind.unwrap_or(ChecksumType::default_for(&name));
    kind.check_fits(&name)?;
    Ok((Some(checksums::algorithm_name(&name).to_ascii_uppercase().into()), Some(kind.to_xml())))
}

/// The part after which a page of parts starts.
pub fn part_marker(marker: Option<i32>) -> S3Result<u16> {
    let marker = u16::try_from(marker.unwrap_or(0).min(MAX_PARTS.into()));
    marker.map_err(|_| s3_error!(InvalidArgument, "part-number-marker cannot be negative"))
}

pub async fn create(
    context: &RequestContext,
    request: S3Request<CreateMultipartUploadInput>,
) -> S3Result<CreateMultipartUploadOutput> {
    let CreateMultipartUploadInput { bucket, key, .. } = request.input;
    let (checksum_algorithm, checksum_type) = shown_choice(&context.checksums)?;
    let path = naming::file(naming::key(&bucket, &key)?)?;
    let headers = headers::with_checksums(headers::to_store(&request.headers)?, &checksums::choice(&context.checksums));
    let upload_id = Some(context.objects()?.begin_upload(path, headers).await.to_s3()?.id());
    let (bucket, key) = (Some(bucket), Some(key));
    Ok(CreateMultipartUploadOutput { bucket, key, upload_id, checksum_algorithm, checksum_type, ..Default::default() })
}

pub async fn put_part(
    context: &RequestContext,
    mut request: S3Request<UploadPartInput>,
) -> S3Result<S3Response<UploadPartOutput>> {
    let body = request.input.body.take();
    let UploadPartInput { bucket, key, upload_id, part_number, content_length, .. } = &request.input;
    let mut incoming = Incoming::new(context, &request, body, *content_length)?;
    let (place, wanted) = part_target(context, upload(bucket, key, upload_id)?, *part_number).await?;
    wanted.map_or(Ok(()), |name| incoming.verifier.include(name))?;
    let received = incoming.receive(context, place).await?;
    let (tag, checksums) = received.commit(context, Precondition::None, Vec::new()).await?;
    Ok(S3Response::with_headers(UploadPartOutput { e_tag: Some(etag(tag)), ..Default::default() }, checksums))
}

pub async fn abort(context: &RequestContext, input: AbortMultipartUploadInput) -> S3Result<()> {
    let upload = upload(&input.bucket, &input.key, &input.upload_id)?;
    context.objects()?.change(ObjectChange::AbortUpload(upload)).await.to_s3()
}

pub async fn list_parts(context: &RequestContext, input: ListPartsInput) -> S3Result<ListPartsOutput> {
    let ListPartsInput { bucket, key, upload_id, max_parts, part_number_marker, .. } = input;
    let (limit, after) = (page_size(max_parts)?, part_marker(part_number_marker)?);
    let upload = upload(&bucket, &key, &upload_id)?;
    let (checksum_algorithm, checksum_type) = shown_choice(&begun_with(context, &upload).await?)?;
    let page = context.objects()?.parts(upload, after, limit).await.to_s3()?;
    let part = |(number, part): &(u16, Object)| {
        let listed = Part {
            part_number: Some((*number).into()),
            size: Some(part.size as i64),
            e_tag: Some(etag(part.tag)),
            last_modified: Some(time(part.modified)),
            ..Default::default()
        };
        with_checksum_fields!(listed, &headers::stored_checksums(&part.headers))
    };
    Ok(ListPartsOutput {
        bucket: Some(bucket),
        key: Some(key),
        upload_id: Some(upload_id),
        max_parts: Some(limit as i32),
        part_number_marker: Some(after.into()),
        checksum_algorithm,
        checksum_type,
        next_part_number_marker: page.items.last().map(|(number, _)| (*number).into()),
        is_truncated: Some(page.has_more && limit > 0),
        parts: Some(page.items.iter().map(part).collect()),
        ..Default::default()
    })
}
