//! An object's ETag and headers. They are kept in one attribute of its file, with the stamp of the content they
//! describe.
//!
//! If a file lacks that attribute, or its content has changed since, as by an append, its ETag is made from its stamp.

use alloc::borrow::ToOwned;

use super::types::{EntityTag, MAX_HEADER_BYTES, Object};
use crate::namespace::{Attributes, FileInode};
use crate::{Place, Refusal, Stamp};

const ATTRIBUTE: &str = "s3";

pub(super) fn check_headers(headers: &[u8], place: &Place) -> Result<(), Refusal> {
    if headers.len() <= MAX_HEADER_BYTES { Ok(()) } else { Err(Refusal::AttributesTooLarge(place.clone())) }
}

pub(super) fn attributes(stamp: Stamp, tag: EntityTag, headers: &[u8]) -> Attributes {
    let label = [&stamp.to_bytes()[..], &tag.digest, &tag.parts.to_le_bytes(), headers].concat();
    Attributes::from([(ATTRIBUTE.to_owned(), label)])
}

/// The file's ETag and headers.
pub(super) fn read(file: &FileInode) -> (EntityTag, &[u8]) {
    let stamp = file.stamp.to_bytes();
    let labelled = || {
        let (&digest, rest) = file.attributes().get(ATTRIBUTE)?.strip_prefix(&stamp)?.split_first_chunk()?;
        let (&parts, headers) = rest.split_first_chunk()?;
        Some((EntityTag { digest, parts: u16::from_le_bytes(parts) }, headers))
    };
    // Give it one part, since clients take an ETag with no part count for an MD5.
    labelled().unwrap_or((EntityTag { digest: stamp, parts: 1 }, &[]))
}

pub(super) fn object_of(file: &FileInode) -> Object {
    let (tag, headers) = read(file);
    Object { size: file.length(), modified: file.modified, tag, headers: headers.to_vec() }
}
