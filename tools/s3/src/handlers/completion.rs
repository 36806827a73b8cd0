//! CompleteMultipartUpload, which checks all that its request says of the parts and of the whole before it joins them.

use std::collections::BTreeMap;

use chunkmill_dfs::{Place, Refusal};
use chunkmill_dfs_client::Objects;
use chunkmill_dfs_state::ObjectRefusal;
use chunkmill_dfs_state::s3::{
    EntityTag, MAX_PARTS, MultipartUpload, Object, ObjectChange, ObjectKey, PAGE_LIMIT, UploadMetadata,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use s3s::crypto::{Checksum, Md5};
use s3s::dto::{CompleteMultipartUploadInput, CompleteMultipartUploadOutput, CompletedPart};
use s3s::{S3ErrorCode, S3Request, S3Result, s3_error};

use super::{multipart, read};
use crate::checksums::{self, ChecksumType, with_checksum_fields};
use crate::conditions::{Preconditions, etag};
use crate::context::RequestContext;
use crate::error::ToS3Result;
use crate::headers;

/// How many parts are read at once, of those that must be read for their checksums.
const PARTS_AT_ONCE: usize = 4;

pub async fn complete(
    context: &RequestContext,
    request: S3Request<CompleteMultipartUploadInput>,
) -> S3Result<CompleteMultipartUploadOutput> {
    let (input, objects) = (request.input, context.objects()?);
    let upload = multipart::upload(&input.bucket, &input.key, &input.upload_id)?;
    let key = ObjectKey::file(&upload.path);
    let condition = Preconditions::new(&request.headers, "")?.for_change(objects, &key).await?;
    let listed = input.multipart_upload.and_then(|upload| upload.parts).unwrap_or_default();
    let parts = listed.iter().map(numbered).collect::<S3Result<Vec<_>>>()?;
    if !(1..=MAX_PARTS.into()).contains(&parts.len()) {
        return Err(s3_error!(MalformedXML, "list from 1 to {MAX_PARTS} parts"));
    }
    if !parts.is_sorted_by(|(one, _), (next, _)| one < next) {
        return Err(Refusal::from(ObjectRefusal::PartsOutOfOrder)).to_s3();
    }
    let digests = Vec::from_iter(parts.iter().flat_map(|(_, tag)| tag.digest));
    let tag = EntityTag { digest: Md5::checksum(&digests), parts: parts.len() as u16 };
    let completing = async {
        let metadata = describe(context, &upload, &parts, listed, input.mpu_object_size).await?;
        let stored = metadata.headers.clone();
        objects.change(ObjectChange::JoinParts { upload, parts, tag, condition, metadata }).await.to_s3()?;
        S3Result::<_>::Ok(stored)
    };
    let stored = match completing.await {
        // A repeat of a request whose answer was lost finds the upload gone, and its object in place.
        Err(gone) if *gone.code() == S3ErrorCode::NoSuchUpload => match objects.head(key).await.to_s3() {
            Ok(object) if object.tag == tag => object.headers,
            Err(error) if *error.code() != S3ErrorCode::NoSuchKey => return Err(error),
            _ => return Err(gone),
        },
        result => result?,
    };
    let sums = headers::stored_checksums(&stored);
    let output = CompleteMultipartUploadOutput {
        location: Some(request.uri.path().to_owned()),
        bucket: Some(input.bucket),
        key: Some(input.key),
        e_tag: Some(etag(tag)),
        checksum_type: ChecksumType::of_stored(&sums).map(ChecksumType::to_xml),
        ..Default::default()
    };
    Ok(with_checksum_fields!(output, &sums))
}

fn numbered(part: &CompletedPart) -> S3Result<(u16, EntityTag)> {
    let number = multipart::part_number(part.part_number.unwrap_or(0))?;
    let tag = part.e_tag.as_ref().and_then(|tag| EntityTag::parse(tag.value()));
    Ok((
        number,
        tag.ok_or_else(|| s3_error!(InvalidPart, "part {number} is listed without the ETag that it was given"))?,
    ))
}

/// Checks all that the request states, and works out the headers and the checksums that the object is to keep.
async fn describe(
    context: &RequestContext,
    upload: &MultipartUpload,
    parts: &[(u16, EntityTag)],
    listed: Vec<CompletedPart>,
    size: Option<i64>,
) -> S3Result<UploadMetadata> {
    let begun_with = multipart::begun_with(context, upload).await?;
    let kind = match (ChecksumType::of(&begun_with)?, ChecksumType::of(&context.checksums)?) {
        (Some(chosen), Some(stated)) if chosen != stated => {
            return Err(s3_error!(BadDigest, "the upload began with the checksum type {}; state that", chosen.name()));
        }
        (chosen, stated) => chosen.or(stated),
    };
    let chosen = checksums::asked_for(&begun_with)?;
    let needed = chosen.iter().chain(checksums::stated(&context.checksums).map(|(name, _)| name));
    let parts = check_parts(context, upload, parts, listed, needed.cloned().collect()).await?;
    let total: u64 = parts.iter().map(|(size, _)| size).sum();
    if size.is_some_and(|size| u64::try_from(size) != Ok(total)) {
        return Err(s3_error!(InvalidRequest, "the parts hold {total} bytes, which is not the size that was stated"));
    }
    let mut metadata = UploadMetadata {
        headers: headers::to_store(&begun_with)?,
        algorithm: String::new(),
        part_checksums: Vec::new(),
    };
    if let Some((name, whole)) = whole_checksum(&context.checksums, chosen, kind, &parts)? {
        for (_, sums) in &parts {
            metadata.part_checksums.extend(checksums::digest_of(&name, sums)?);
        }
        metadata.algorithm = checksums::algorithm_name(&name).to_owned();
        metadata.headers = headers::with_checksums(metadata.headers, &HeaderMap::from_iter([(name, whole)]));
    }
    Ok(metadata)
}

/// Checks the checksums that the request states of the whole object, and returns the one to keep: of the algorithm
/// that the upload has `chosen`, or else a stated one, or else of one that every part came with.
fn whole_checksum(
    request: &HeaderMap,
    chosen: Option<HeaderName>,
    kind: Option<ChecksumType>,
    parts: &[(u64, HeaderMap)],
) -> S3Result<Option<(HeaderName, HeaderValue)>> {
    let mut stated = Vec::new();
    for (name, value) in checksums::stated(request) {
        stated.push((name.clone(), checksums::check_whole(name, value, kind, parts)?));
    }
    stated.retain(|(name, _)| chosen.as_ref().is_none_or(|chosen| chosen == name));
    if let Some(checksum) = stated.pop() {
        return Ok(Some(checksum));
    }
    let is_shared = |name: &&HeaderName| parts.iter().all(|(_, sums)| sums.contains_key(*name));
    let (name, usual) = match (&chosen, parts.first().and_then(|(_, sums)| sums.keys().find(is_shared))) {
        (Some(name), _) => (name, ChecksumType::default_for(name)),
        // Only a checksum of all the bytes can be checked by a client that does not know the parts.
        (None, Some(name)) if ChecksumType::FullObject.check_fits(name).is_ok() => (name, ChecksumType::FullObject),
        (None, Some(name)) => (name, ChecksumType::Composite),
        (None, None) => return Ok(None),
    };
    Ok(Some((name.clone(), checksums::of_whole(name, kind.unwrap_or(usual), parts)?)))
}

/// Checks the checksums that are listed with each part. Returns the parts' sizes and checksums, with all that are `needed`.
async fn check_parts(
    context: &RequestContext,
    upload: &MultipartUpload,
    parts: &[(u16, EntityTag)],
    listed: Vec<CompletedPart>,
    needed: Vec<HeaderName>,
) -> S3Result<Vec<(u64, HeaderMap)>> {
    let mut stored = stored_parts(context.objects()?, upload).await?;
    let mut checks = Vec::new();
    for (&(number, tag), claimed) in parts.iter().zip(listed.into_iter().map(claimed_checksums)) {
        let part = stored.remove(&number).filter(|part| part.tag == tag);
        let part = part.ok_or(Refusal::from(ObjectRefusal::NoSuchPart(number))).to_s3()?;
        checks.push(check_part(context, (number, upload.part(number)), part, claimed, needed.clone()));
    }
    stream::iter(checks).buffered(PARTS_AT_ONCE).try_collect().await
}

fn claimed_checksums(part: CompletedPart) -> Vec<(HeaderName, String)> {
    let CompletedPart { checksum_crc32, checksum_crc32c, checksum_crc64nvme, checksum_sha1, checksum_sha256, .. } =
        part;
    checksums::from_fields([checksum_crc32, checksum_crc32c, checksum_crc64nvme, checksum_sha1, checksum_sha256])
}

async fn stored_parts(objects: &Objects, upload: &MultipartUpload) -> S3Result<BTreeMap<u16, Object>> {
    let mut stored = BTreeMap::new();
    loop {
        let after = stored.last_key_value().map_or(0, |(number, _)| *number);
        let page = objects.parts(upload.clone(), after, PAGE_LIMIT).await.to_s3()?;
        stored.extend(page.items);
        if !page.has_more {
            return Ok(stored);
        }
    }
}

/// Returns the part's size and its checksums, with all that are `needed`. It is read if it did not come with them.
async fn check_part(
    context: &RequestContext,
    (number, place): (u16, Place),
    part: Object,
    claimed: Vec<(HeaderName, String)>,
    mut needed: Vec<HeaderName>,
) -> S3Result<(u64, HeaderMap)> {
    let mut known = headers::stored_checksums(&part.headers);
    needed.extend(claimed.iter().map(|(name, _)| name.clone()));
    needed.retain(|name| !known.contains_key(name));
    if !needed.is_empty() {
        let reader = context.objects()?.0.open(place).await.to_s3()?;
        known.extend(read::compute_checksums(context, reader, needed).await?);
    }
    match claimed.iter().find(|(name, sum)| known[name] != *sum) {
        Some((name, _)) => {
            Err(s3_error!(InvalidPart, "part {number} does not have the {name} that is listed; upload it again"))
        }
        None => Ok((part.size, known)),
    }
}
