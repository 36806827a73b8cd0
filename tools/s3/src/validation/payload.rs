//! Checks how a request's body is sent, and all of one that is not an object's content.
//!
//! `s3s` would answer any fault in an XML body with 500, and never looks at the body of an operation that takes none.

use data_encoding::HEXLOWER_PERMISSIVE;
use hyper::{HeaderMap, header};
use s3s::crypto::{Checksum, Sha256};
use s3s::{S3Result, s3_error};
use tokio::sync::OwnedSemaphorePermit;

use crate::checksums::{self, Verifier};
use crate::context::{MAX_XML_BYTES, RequestContext};

/// Returns the memory that the body takes until the request has been answered.
pub async fn check(
    context: &RequestContext,
    operation: &str,
    headers: &HeaderMap,
) -> S3Result<Option<OwnedSemaphorePermit>> {
    let signed_hash = headers.get("x-amz-content-sha256").map_or(&[][..], |hash| hash.as_bytes());
    let is_in_chunks = signed_hash.starts_with(b"STREAMING-");
    match operation {
        "PutObject" | "UploadPart" if !is_in_chunks && claims_aws_chunks(headers) => {
            return Err(s3_error!(InvalidArgument, "an aws-chunked body needs x-amz-content-sha256: STREAMING-..."));
        }
        "PutObject" | "UploadPart" => return Ok(None),
        "CopyObject" | "UploadPartCopy" if context.upload_body.most_bytes() > 0 => {
            return Err(s3_error!(InvalidRequest, "a copy is a PUT with no body"));
        }
        _ if is_in_chunks => {
            return Err(s3_error!(NotImplemented, "{operation} takes no aws-chunked body; send it whole"));
        }
        _ => {}
    }
    // The other checksums of a completion are those of the object.
    let is_of_body = |name: &str| operation != "CompleteMultipartUpload" || name == checksums::CONTENT_MD5;
    let of_body = context.checksums.iter().filter(|(name, _)| is_of_body(name.as_str()));
    let mut verifier = Verifier::new(&of_body.map(|(name, value)| (name.clone(), value.clone())).collect())?;
    // The body is held up to three times: in its growing buffer, whole, and parsed.
    let memory = context.gateway.uploads.take(3 * context.upload_body.most_bytes().min(MAX_XML_BYTES as u64)).await?;
    let body = context.upload_body.read_ahead(MAX_XML_BYTES).await?;
    if HEXLOWER_PERMISSIVE.decode(signed_hash).is_ok_and(|hash| !hash.is_empty() && hash != Sha256::checksum(&body)) {
        return Err(checksums::payload_mismatch());
    }
    verifier.add(&body);
    verifier.finish(&HeaderMap::new()).map(|_| memory)
}

/// Whether Content-Encoding lists `aws-chunked`. Unless the signature says so too, the chunks' headers would be stored
/// as content.
fn claims_aws_chunks(headers: &HeaderMap) -> bool {
    let codings =
        headers.get_all(header::CONTENT_ENCODING).iter().flat_map(|list| list.as_bytes().split(|&b| b == b','));
    codings.map(<[u8]>::trim_ascii).any(|coding| coding.eq_ignore_ascii_case(b"aws-chunked"))
}
