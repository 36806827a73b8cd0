//! Multipart uploads. All their state is the master's, so each request may come to another gateway.

use std::collections::BTreeMap;

use chunkmill_dfs::Place;
use chunkmill_dfs::object::{Condition, Key, MAX_PARTS, Object, ObjectChange, Objects, PAGE_LIMIT, Tag, Upload};
use hyper::HeaderMap;
use s3s::crypto::{Checksum, Md5};
use s3s::dto::{
    AbortMultipartUploadInput, CompleteMultipartUploadInput, CompleteMultipartUploadOutput, CompletedPart,
    CreateMultipartUploadInput, CreateMultipartUploadOutput, ListPartsInput, ListPartsOutput, Part, UploadPartInput,
    UploadPartOutput,
};
use s3s::{S3ErrorCode, S3Request, S3Response, S3Result, s3_error};

use super::conditions::{self, etag, time};
use super::{checksums, error::Explain, front::Call, headers, list::page_size, naming, write::Incoming};

fn upload(bucket: &str, key: &str, id: &str) -> S3Result<Upload> {
    let path = naming::file(naming::key(bucket, key)?)?;
    Upload::with_id(path, id).ok_or_else(|| s3_error!(NoSuchUpload, "{id:?} is not the id of an upload"))
}

fn part_number(number: i32) -> S3Result<u16> {
    let number = u16::try_from(number).ok().filter(|number| (1..=MAX_PARTS).contains(number));
    number.ok_or_else(|| s3_error!(InvalidArgument, "parts are numbered from 1 to {MAX_PARTS}; send larger ones"))
}

/// Where a part goes, if its upload is under way and is the caller's.
pub async fn part_place(call: &Call, bucket: &str, key: &str, id: &str, number: i32) -> S3Result<Place> {
    let upload = upload(bucket, key, id)?;
    let place = upload.part(part_number(number)?);
    call.objects()?.parts(upload, 0, 0).await.explain()?;
    Ok(place)
}

pub async fn create(
    call: &Call,
    request: S3Request<CreateMultipartUploadInput>,
) -> S3Result<CreateMultipartUploadOutput> {
    let CreateMultipartUploadInput { bucket, key, checksum_algorithm, checksum_type, .. } = request.input;
    let (path, headers) = (naming::file(naming::key(&bucket, &key)?)?, headers::to_store(&request.headers)?);
    let upload_id = Some(call.objects()?.begin_upload(path, headers).await.explain()?.id());
    let (bucket, key) = (Some(bucket), Some(key));
    Ok(CreateMultipartUploadOutput { bucket, key, upload_id, checksum_algorithm, checksum_type, ..Default::default() })
}

pub async fn put_part(call: &Call, mut request: S3Request<UploadPartInput>) -> S3Result<S3Response<UploadPartOutput>> {
    let body = request.input.body.take();
    let UploadPartInput { bucket, key, upload_id, part_number, content_length, .. } = &request.input;
    let incoming = Incoming::new(&request, body, *content_length)?;
    let received = incoming.receive(call, part_place(call, bucket, key, upload_id, *part_number).await?).await?;
    let stored = headers::encode(&received.checksums);
    let (tag, checksums) = received.commit(call, Condition::None, stored).await?;
    Ok(S3Response::with_headers(UploadPartOutput { e_tag: Some(etag(tag)), ..Default::default() }, checksums))
}

pub async fn complete(
    call: &Call,
    request: S3Request<CompleteMultipartUploadInput>,
) -> S3Result<CompleteMultipartUploadOutput> {
    let (input, objects) = (request.input, call.objects()?);
    let upload = upload(&input.bucket, &input.key, &input.upload_id)?;
    let condition = conditions::for_change(input.if_match.as_ref(), input.if_none_match.as_ref())?;
    let listed = input.multipart_upload.and_then(|upload| upload.parts).unwrap_or_default();
    let parts = listed.iter().map(numbered).collect::<S3Result<Vec<_>>>()?;
    if !(1..=MAX_PARTS.into()).contains(&parts.len()) {
        return Err(s3_error!(MalformedXML, "list from 1 to {MAX_PARTS} parts"));
    }
    let digests = Vec::from_iter(parts.iter().flat_map(|(_, tag)| tag.digest));
    let tag = Tag { digest: Md5::checksum(&digests), parts: parts.len() as u16 };
    let key = Key::file(&upload.path);
    let completing = async {
        check_totals(objects, &upload, &parts, &request.headers, input.mpu_object_size).await?;
        objects.change(ObjectChange::CompleteUpload { upload, parts, tag, condition }).await.explain()
    };
    match completing.await {
        // A repeat of a request whose answer was lost finds the upload gone, and its object in place.
        Err(gone) if *gone.code() == S3ErrorCode::NoSuchUpload => match objects.head(key).await.explain() {
            Ok(object) if object.tag == tag => {}
            Err(error) if *error.code() != S3ErrorCode::NoSuchKey => return Err(error),
            _ => return Err(gone),
        },
        result => result?,
    }
    Ok(CompleteMultipartUploadOutput {
        location: Some(request.uri.path().to_owned()),
        bucket: Some(input.bucket),
        key: Some(input.key),
        e_tag: Some(etag(tag)),
        ..Default::default()
    })
}

fn numbered(part: &CompletedPart) -> S3Result<(u16, Tag)> {
    let number = part_number(part.part_number.unwrap_or(0))?;
    let tag = part.e_tag.as_ref().and_then(|tag| Tag::parse(tag.value()));
    Ok((
        number,
        tag.ok_or_else(|| s3_error!(InvalidPart, "part {number} is listed without the ETag that it was given"))?,
    ))
}

/// Checks the size and the checksums that the request states for the whole object, if it states any.
async fn check_totals(
    objects: &Objects,
    upload: &Upload,
    parts: &[(u16, Tag)],
    request: &HeaderMap,
    size: Option<i64>,
) -> S3Result<()> {
    if size.is_none() && checksums::stated(request).next().is_none() {
        return Ok(());
    }
    let mut stored = BTreeMap::<u16, Object>::new();
    loop {
        let after = stored.last_key_value().map_or(0, |(number, _)| *number);
        let page = objects.parts(upload.clone(), after, PAGE_LIMIT).await.explain()?;
        stored.extend(page.items);
        if !page.has_more {
            break;
        }
    }
    let find = |(number, tag): &(u16, Tag)| match stored.get(number) {
        Some(part) if part.tag == *tag => Ok((part.size, headers::decode(&part.headers).collect())),
        _ => Err(s3_error!(InvalidPart, "part {number} has not been uploaded, or has another ETag; upload it again")),
    };
    let parts: Vec<(u64, HeaderMap)> = parts.iter().map(find).collect::<S3Result<_>>()?;
    let total: u64 = parts.iter().map(|(size, _)| size).sum();
    if size.is_some_and(|size| u64::try_from(size) != Ok(total)) {
        return Err(s3_error!(InvalidRequest, "the parts hold {total} bytes, which is not the size that was stated"));
    }
    checksums::stated(request).try_for_each(|(name, value)| checksums::check_whole(name, value, &parts))
}

pub async fn abort(call: &Call, input: AbortMultipartUploadInput) -> S3Result<()> {
    let upload = upload(&input.bucket, &input.key, &input.upload_id)?;
    call.objects()?.change(ObjectChange::AbortUpload(upload)).await.explain()
}

pub async fn list_parts(call: &Call, input: ListPartsInput) -> S3Result<ListPartsOutput> {
    let ListPartsInput { bucket, key, upload_id, max_parts, part_number_marker, .. } = input;
    let (limit, after) = (page_size(max_parts)?, part_number_marker.unwrap_or(0).clamp(0, MAX_PARTS.into()));
    let page = call.objects()?.parts(upload(&bucket, &key, &upload_id)?, after as u16, limit).await.explain()?;
    let part = |(number, part): &(u16, Object)| {
        let checksums: HeaderMap = headers::decode(&part.headers).collect();
        let checksum = |kind| Some(checksums.get(format!("x-amz-checksum-{kind}"))?.to_str().ok()?.to_owned());
        Part {
            part_number: Some((*number).into()),
            size: Some(part.size as i64),
            e_tag: Some(etag(part.tag)),
            last_modified: Some(time(part.modified)),
            checksum_crc32: checksum("crc32"),
            checksum_crc32c: checksum("crc32c"),
            checksum_crc64nvme: checksum("crc64nvme"),
            checksum_sha1: checksum("sha1"),
            checksum_sha256: checksum("sha256"),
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
