//! An object's ETag and headers. They are kept in one attribute of its file, with the stamp of the content they
//! describe.
//!
//! If a file lacks that attribute, or its content has changed since, as by an append, its ETag is made from its stamp.
//! Its tags say nothing of its content, so they alone stay valid.

use alloc::borrow::ToOwned;

use super::types::{EntityTag, MAX_HEADER_BYTES, Object, TAGS_HEADER};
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

/// The stored ETag and headers, and whether they describe the file's present content.
fn stored(file: &FileInode) -> Option<(EntityTag, &[u8], bool)> {
    let (&stamp, rest) = file.attributes().get(ATTRIBUTE)?.split_first_chunk()?;
    let (&digest, rest) = rest.split_first_chunk()?;
    let (&parts, headers) = rest.split_first_chunk()?;
    Some((EntityTag { digest, parts: u16::from_le_bytes(parts) }, headers, stamp == file.stamp.to_bytes()))
}

/// The ETag of the file's present content, and the headers that were stored with that content.
pub(super) fn read(file: &FileInode) -> (EntityTag, &[u8]) {
    match stored(file) {
        Some((tag, headers, true)) => (tag, headers),
        // Give it one part, since clients take an ETag with no part count for an MD5.
        _ => (EntityTag { digest: file.stamp.to_bytes(), parts: 1 }, &[]),
    }
}

/// The line of tags that was stored with earlier content.
fn inherited_tags(file: &FileInode) -> Option<&[u8]> {
    let (_, headers, false) = stored(file)? else { return None };
    let mut lines = headers.split_inclusive(|&byte| byte == b'\n');
    lines.find(|line| line.strip_prefix(TAGS_HEADER.as_bytes()).is_some_and(|rest| rest.starts_with(b":")))
}

pub(super) fn object_of(file: &FileInode) -> Object {
    let (tag, headers) = read(file);
    let headers = inherited_tags(file).unwrap_or(headers).to_vec();
    Object { size: file.length(), modified: file.modified, tag, headers }
}
