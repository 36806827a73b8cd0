//! Multipart uploads. All their state is the master's, so each request may come to another gateway.

use chunkmill_dfs::Place;
use chunkmill_dfs_state::s3::{MAX_PARTS, MultipartUpload, Object, ObjectChange, Precondition};
use s3s::dto::{
    AbortMultipartUploadInput, CreateMultipartUploadInput, CreateMultipartUploadOutput, ListPartsInput,
    ListPartsOutput, Part, UploadPartInput, UploadPartOutput,
};
use s3s::{S3Request, S3Response, S3Result, s3_error};

use super::list::page_size;
use super::write::Incoming;
use crate::checksums::{self, ChecksumType};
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

/// Where a part goes, if its upload is under way and is the caller's.
pub async fn part_place(context: &RequestContext, bucket: &str, key: &str, id: &str, number: i32) -> S3Result<Place> {
    let upload = upload(bucket, key, id)?;
    let place = upload.part(part_number(number)?);
    context.objects()?.parts(upload, 0, 0).await.to_s3()?;
    Ok(place)
}

pub async fn create(
    context: &RequestContext,
    request: S3Request<CreateMultipartUploadInput>,
) -> S3Result<CreateMultipartUploadOutput> {
    let CreateMultipartUploadInput { bucket, key, checksum_algorithm, checksum_type, .. } = request.input;
    if let (Some(kind), Some(name)) = (ChecksumType::of(&context.checksums)?, checksums::asked_for(&context.checksums)?)
    {
        kind.check_fits(&name)?;
    }
    let (path, headers) = (naming::file(naming::key(&bucket, &key)?)?, headers::to_store(&request.headers)?);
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
    let incoming = Incoming::new(context, &request, body, *content_length)?;
    let received = incoming.receive(context, part_place(context, bucket, key, upload_id, *part_number).await?).await?;
    let (tag, checksums) = received.commit(context, Precondition::None, Vec::new()).await?;
    Ok(S3Response::with_headers(UploadPartOutput { e_tag: Some(etag(tag)), ..Default::default() }, checksums))
}

pub async fn abort(context: &RequestContext, input: AbortMultipartUploadInput) -> S3Result<()> {
    let upload = upload(&input.bucket, &input.key, &input.upload_id)?;
    context.objects()?.change(ObjectChange::AbortUpload(upload)).await.to_s3()
}

pub async fn list_parts(context: &RequestContext, input: ListPartsInput) -> S3Result<ListPartsOutput> {
    let ListPartsInput { bucket, key, upload_id, max_parts, part_number_marker, .. } = input;
    let (limit, after) = (page_size(max_parts)?, part_number_marker.unwrap_or(0).min(MAX_PARTS.into()));
    if after < 0 {
        return Err(s3_error!(InvalidArgument, "part-number-marker cannot be negative"));
    }
    let page = context.objects()?.parts(upload(&bucket, &key, &upload_id)?, after as u16, limit).await.to_s3()?;
    let part = |(number, part): &(u16, Object)| {
        let [checksum_crc32, checksum_crc32c, checksum_crc64nvme, checksum_sha1, checksum_sha256] =
            checksums::to_fields(&headers::stored_checksums(&part.headers));
        Part {
            part_number: Some((*number).into()),
            size: Some(part.size as i64),
            e_tag: Some(etag(part.tag)),
            last_modified: Some(time(part.modified)),
            checksum_crc32,
            checksum_crc32c,
            checksum_crc64nvme,
            checksum_sha1,
            checksum_sha256,
        }
    };
    Ok(ListPartsOutput {
        bucket: Some(bucket),
        key: Some(key),
        upload_id: Some(upload_id),
        max_parts: Some(limit as i32),
        part_number_marker: Some(after),
        next_part_number_marker: page.items.last().map(|(number, _)| (*number).into()),
        is_truncated: Some(page.has_more && limit > 0),
        parts: Some(page.items.iter().map(part).collect()),
        ..Default::default()
    })
}
