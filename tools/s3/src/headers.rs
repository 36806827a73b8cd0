//! The headers that are stored with an object or a part, as lines of `name:value`.

use chunkmill_dfs_state::s3::MAX_HEADER_BYTES;
use hyper::HeaderMap;
use hyper::header::{self, HeaderName, HeaderValue};
use s3s::{S3Result, s3_error};

use crate::checksums;
use crate::tags::{TAGGING, Tags};

/// Names the object that a copy reads.
pub const COPY_SOURCE: &str = "x-amz-copy-source";

/// What the master's limit leaves for headers and tags, beside one checksum of each kind.
const MAX_DESCRIPTION_BYTES: usize = MAX_HEADER_BYTES - 256;

pub fn describes_content(name: &HeaderName) -> bool {
    use header::{CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_TYPE, EXPIRES};
    [CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_TYPE, EXPIRES].contains(name)
        || name.as_str().starts_with("x-amz-meta-")
}

pub fn encode(headers: &HeaderMap) -> Vec<u8> {
    headers
        .iter()
        .flat_map(|(name, value)| [name.as_str().as_bytes(), b":", value.as_bytes(), b"\n"])
        .flatten()
        .copied()
        .collect()
}

pub fn decode(stored: &[u8]) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
    stored.split(|&byte| byte == b'\n').filter_map(|line| {
        let (name, value) = line.split_at(memchr::memchr(b':', line)?);
        Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(&value[1..]).ok()?))
    })
}

/// What is kept of a request that makes an object.
pub fn to_store(request: &HeaderMap) -> S3Result<Vec<u8>> {
    let kept = request.iter().filter(|(name, _)| describes_content(name)).filter_map(|(name, value)| {
        let value = if name == header::CONTENT_ENCODING { without_aws_chunked(value)? } else { value.clone() };
        Some((name.clone(), value))
    });
    with_tags(kept.collect(), &Tags::of_object(request)?)
}

/// What is stored of these headers once their tags have been replaced.
pub fn with_tags(mut headers: HeaderMap, tags: &Tags) -> S3Result<Vec<u8>> {
    headers.remove(TAGGING);
    headers.extend(tags.encode().map(|tags| (TAGGING, tags)));
    let stored = encode(&headers);
    if stored.len() - encode(&stored_checksums(&stored)).len() > MAX_DESCRIPTION_BYTES {
        return Err(s3_error!(
            MetadataTooLarge,
            "an object's headers and tags may take {MAX_DESCRIPTION_BYTES} bytes; store less in them"
        ));
    }
    Ok(stored)
}

/// Adds checksums of the content to what is stored.
pub fn with_checksums(stored: Vec<u8>, checksums: &HeaderMap) -> Vec<u8> {
    [stored, encode(checksums)].concat()
}

pub fn stored_tags(stored: &[u8]) -> Tags {
    Tags::of_object(&decode(stored).collect()).unwrap_or_default()
}

pub fn stored_checksums(stored: &[u8]) -> HeaderMap {
    checksums::stated(&decode(stored).collect()).map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// `aws-chunked` describes how the request was sent, and not the object.
fn without_aws_chunked(codings: &HeaderValue) -> Option<HeaderValue> {
    let codings =
        codings.to_str().ok()?.split(',').map(str::trim).filter(|coding| !coding.eq_ignore_ascii_case("aws-chunked"));
    Vec::from_iter(codings).join(", ").parse().ok().filter(|rest: &HeaderValue| !rest.is_empty())
}

/// What is sent with an object. Whoever may write a file may set its attributes, so they are filtered again.
pub fn to_send(stored: &[u8]) -> HeaderMap {
    let mut headers: HeaderMap = decode(stored).filter(|(name, _)| describes_content(name)).collect();
    headers.entry(header::CONTENT_TYPE).or_insert(HeaderValue::from_static("application/octet-stream"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if let count @ 1.. = stored_tags(stored).len() {
        headers.insert("x-amz-tagging-count", count.into());
    }
    headers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_describes_the_content_is_kept_and_sent() {
        let request = b"authorization:x\ncontent-encoding:aws-chunked, gzip\nx-amz-meta-at:12:30\n";
        assert_eq!(to_store(&decode(request).collect()).unwrap(), b"content-encoding:gzip\nx-amz-meta-at:12:30\n");
        assert_eq!(to_store(&decode(b"content-encoding:aws-chunked").collect()).unwrap(), b"");
        let sent = to_send(b"content-length:1\nset-cookie:a\n\xff\ncontent-type:text/csv\n");
        assert_eq!(encode(&sent), b"content-type:text/csv\nx-content-type-options:nosniff\n");
    }
}
