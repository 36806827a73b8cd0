//! GetObjectAttributes.

use chunkmill_dfs_state::s3::{Object, ObjectParts};
use s3s::dto::{
    Checksum, GetObjectAttributesInput, GetObjectAttributesOutput, GetObjectAttributesParts, ObjectPart, StorageClass,
};
use s3s::{S3Result, s3_error};

use super::list::page_size;
use super::multipart::part_marker;
use crate::checksums::{self, ChecksumType, with_checksum_fields};
use crate::conditions::{etag, time};
use crate::context::RequestContext;
use crate::error::ToS3Result;
use crate::{headers, naming};

pub async fn get(context: &RequestContext, input: GetObjectAttributesInput) -> S3Result<GetObjectAttributesOutput> {
    let (after, limit) = (part_marker(input.part_number_marker)?, page_size(input.max_parts)?);
    let key = naming::key(&input.bucket, &input.key)?;
    let (object, parts) = context.objects()?.head_with_parts(key, after, limit).await.to_s3()?;
    let mut output = GetObjectAttributesOutput { last_modified: Some(time(object.modified)), ..Default::default() };
    for wanted in input.object_attributes.iter().flat_map(|line| line.as_str().split(',')) {
        match wanted.trim() {
            "ETag" => output.e_tag = Some(etag(object.tag)),
            "Checksum" => output.checksum = checksum(&object),
            "ObjectParts" => output.object_parts = parts.as_ref().map(|parts| page(parts, after, limit)),
            "StorageClass" => output.storage_class = Some(StorageClass::from_static(StorageClass::STANDARD)),
            "ObjectSize" => output.object_size = Some(object.size as i64),
            other => {
                let known = "ETag, Checksum, ObjectParts, StorageClass or ObjectSize";
                return Err(s3_error!(InvalidArgument, "objects have no attribute {other:?}; ask for {known}"));
            }
        }
    }
    Ok(output)
}

/// As in S3, a composite checksum comes without its number of parts here.
fn checksum(object: &Object) -> Option<Checksum> {
    let mut sums = headers::stored_checksums(&object.headers);
    let checksum_type = Some(ChecksumType::of_stored(&sums)?.to_xml());
    sums.values_mut().for_each(|sum| *sum = checksums::without_count(sum));
    Some(with_checksum_fields!(Checksum { checksum_type, ..Default::default() }, &sums))
}

fn page(ObjectParts { total, algorithm, page }: &ObjectParts, after: u16, limit: usize) -> GetObjectAttributesParts {
    let parts = page.items.iter().map(|part| {
        let size = Some((part.range.end - part.range.start) as i64);
        let listed = ObjectPart { part_number: Some(part.number.into()), size, ..Default::default() };
        with_checksum_fields!(listed, &checksums::from_digest(algorithm, &part.checksum))
    });
    GetObjectAttributesParts {
        total_parts_count: Some((*total).into()),
        max_parts: Some(limit as i32),
        part_number_marker: Some(after.into()),
        next_part_number_marker: page.items.last().map(|part| part.number.into()),
        is_truncated: Some(page.has_more && limit > 0),
        parts: Some(parts.collect()),
    }
}
