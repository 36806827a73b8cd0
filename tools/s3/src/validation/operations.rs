//! The headers and parameters that each operation acts on. A request with any other that asks for something is refused,
//! since `s3s` would drop it without a word.

use hyper::{HeaderMap, Uri};
use s3s::{S3Error, S3Result, s3_error};

use crate::query::QueryParams;

/// Lists of names, separated by spaces. A final `*` stands for any ending.
type NameLists = &'static [&'static str];

const READ: &str = "range if-range if-match if-none-match if-modified-since if-unmodified-since";
const OVERRIDES: &str = "response-cache-control response-content-disposition response-content-encoding \
    response-content-language response-content-type response-expires";
const WRITE: &str = "if-match if-none-match";
const METADATA: &str = "x-amz-meta-* x-amz-tagging";
const SOURCE: &str = "x-amz-copy-source x-amz-copy-source-if-match x-amz-copy-source-if-none-match \
    x-amz-copy-source-if-modified-since x-amz-copy-source-if-unmodified-since";
const LISTING: &str = "prefix delimiter encoding-type";
const PART: &str = "partNumber uploadId";

/// An operation's headers, and its parameters.
fn accepted(operation: &str) -> Option<(NameLists, NameLists)> {
    Some(match operation {
        "ListBuckets" => (&[], &["prefix max-buckets continuation-token bucket-region"]),
        "HeadBucket" | "CreateBucket" | "DeleteBucket" => (&[], &[]),
        "GetBucketLocation" => (&[], &["location"]),
        "GetBucketVersioning" => (&[], &["versioning"]),
        "ListObjects" => (&[], &[LISTING, "marker max-keys"]),
        "ListObjectsV2" => (&[], &[LISTING, "list-type continuation-token start-after max-keys fetch-owner"]),
        "ListObjectVersions" => (&[], &[LISTING, "versions key-marker version-id-marker max-keys"]),
        "HeadObject" | "GetObject" => (&[READ], &[OVERRIDES, "partNumber"]),
        "GetObjectAttributes" => {
            (&["x-amz-object-attributes x-amz-max-parts x-amz-part-number-marker"], &["attributes"])
        }
        "GetObjectTagging" | "PutObjectTagging" | "DeleteObjectTagging" => (&[], &["tagging"]),
        "GetBucketTagging" | "PutBucketTagging" | "DeleteBucketTagging" => (&[], &["tagging"]),
        "PutObject" => (&[WRITE, METADATA], &[]),
        "CopyObject" => (&[WRITE, METADATA, SOURCE, "x-amz-metadata-directive x-amz-tagging-directive"], &[]),
        "DeleteObject" => (&["if-match"], &[]),
        "DeleteObjects" => (&[], &["delete"]),
        "CreateMultipartUpload" => (&[METADATA], &["uploads"]),
        "UploadPart" => (&[], &[PART]),
        "UploadPartCopy" => (&[SOURCE, "x-amz-copy-source-range"], &[PART]),
        "CompleteMultipartUpload" => (&[WRITE, "x-amz-mp-object-size"], &["uploadId"]),
        "AbortMultipartUpload" => (&[], &["uploadId"]),
        "ListParts" => (&[], &["uploadId max-parts part-number-marker"]),
        "ListMultipartUploads" => (&[], &[LISTING, "uploads key-marker upload-id-marker max-uploads"]),
        _ => return None,
    })
}

/// The headers that ask for something. Others, such as `User-Agent`, may be passed over.
const SIGNIFICANT: NameLists = &["x-amz-* if-* range"];
/// What any request may have, as a header or in its URL. `checksums` refuses the algorithms that it lacks.
const COMMON: NameLists = &[
    "x-amz-algorithm x-amz-credential x-amz-date x-amz-expires x-amz-signature x-amz-signedheaders",
    "content-md5 x-amz-checksum-* x-amz-sdk-checksum-algorithm",
    // These tell of the client, or offer what a server need not take up.
    "x-amz-user-agent x-amz-api-version x-amz-te x-amz-request-payer x-amz-optional-object-attributes",
];
/// How a body is sent, which only a header can say.
const FRAMING: NameLists = &["x-amz-content-sha256 x-amz-decoded-content-length x-amz-trailer"];
/// The values with which a header or a parameter asks only for the gateway's normal behaviour.
const NO_OP_VALUES: &[(&str, NameLists)] = &[
    ("versionId", &["null"]),
    ("x-amz-acl", &["private bucket-owner-full-control"]),
    ("x-amz-bucket-object-lock-enabled", &["false False"]),
    // No object is locked, so there is nothing to bypass.
    ("x-amz-bypass-governance-retention", &["false False true True"]),
    ("x-amz-content-sha256", &["UNSIGNED-PAYLOAD"]),
    ("x-amz-object-annotation-directive", &["COPY EXCLUDE"]),
    ("x-amz-object-ownership", &["BucketOwnerEnforced"]),
    ("x-amz-storage-class", &["STANDARD"]),
    ("x-amz-tagging-directive", &["COPY REPLACE"]),
];

fn has(names: NameLists, name: &str) -> bool {
    let matches = |known: &str| known.strip_suffix('*').map_or(known == name, |start| name.starts_with(start));
    names.iter().flat_map(|list| list.split_ascii_whitespace()).any(matches)
}

fn is_no_op(name: &str, value: &str) -> bool {
    (value.is_empty() && name.starts_with("x-amz-"))
        || NO_OP_VALUES.iter().any(|(known, values)| *known == name && has(values, value))
}

pub fn check(operation: &str, uri: &Uri, headers: &HeaderMap) -> S3Result<()> {
    let (own_headers, parameters) =
        accepted(operation).ok_or_else(|| s3_error!(NotImplemented, "the gateway does not do {operation}"))?;
    for (name, value) in headers {
        let (name, value) = (name.as_str(), String::from_utf8_lossy(value.as_bytes()));
        let is_accepted = [own_headers, COMMON, FRAMING].iter().any(|names| has(names, name));
        if name == "content-range" || (has(SIGNIFICANT, name) && !is_accepted && !is_no_op(name, &value)) {
            return Err(refusal(operation, name));
        }
    }
    for (name, value) in QueryParams::of(uri).pairs() {
        // Some clients move headers into a presigned URL.
        let header = name.to_ascii_lowercase();
        // S3 leaves the other names that start with `x-` to clients, for their logs.
        let is_remark = header.starts_with("x-") && !header.starts_with("x-amz-");
        if has(parameters, name)
            || has(COMMON, &header)
            || is_remark
            || is_no_op(name, value)
            || is_no_op(&header, value)
        {
            continue;
        }
        if has(own_headers, &header) || has(FRAMING, &header) {
            return Err(s3_error!(NotImplemented, "{name:?} is not read from a URL; send it as a signed header"));
        }
        return Err(refusal(operation, name));
    }
    Ok(())
}

fn refusal(operation: &str, name: &str) -> S3Error {
    match name {
        // RFC 9110 prescribes 400 for this, lest a part be taken for the whole.
        "content-range" => {
            s3_error!(
                InvalidRequest,
                "an object cannot be written by Content-Range; send it whole, or upload it in parts"
            )
        }
        _ if name.eq_ignore_ascii_case("x-amz-security-token") => {
            s3_error!(InvalidToken, "the gateway's keys have no session token; unset AWS_SESSION_TOKEN")
        }
        "versionId" => {
            s3_error!(NotImplemented, "objects have no versions; \"dfs undelete\" brings back an earlier one")
        }
        "partNumber" | "uploadId" => {
            s3_error!(NotImplemented, "a part is sent by a PUT with both partNumber and uploadId")
        }
        _ => s3_error!(NotImplemented, "{operation} does not do what {name:?} asks for; leave it out"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::headers::decode;

    fn outcome(operation: &str, query: &str, header: &str) -> String {
        check(operation, &format!("/b/k?{query}").parse().unwrap(), &decode(header.as_bytes()).collect())
            .map_or_else(|error| error.code().as_str().into(), |()| "ok".into())
    }

    #[test]
    fn what_would_be_ignored_is_refused() {
        for (operation, query, header) in [
            ("PutObject", "", "x-amz-acl:public-read"),
            ("UploadPart", "", "x-amz-tagging:a=b"),
            ("PutObject", "", "x-amz-something-new:1"),
            ("PutObject", "", "range:bytes=0-1"),
            ("PutObject", "", "if-unmodified-since:Thu, 01 Jan 1970 00:00:00 GMT"),
            ("PutObject", "X-Amz-Acl=public-read", ""),
            ("PutObject", "x-amz-copy-source=b%2Fother", ""),
            ("PutObject", "x-amz-meta-mtime=1", ""),
            ("PutObject", "If-None-Match=*", ""),
            ("PutObject", "X-Amz-Content-Sha256=00", ""),
            ("PutObject", "renameObject", ""),
            ("PutObject", "uploadId=1", ""),
            ("PutObject", "partNumber=1", ""),
            ("CopyObject", "", "x-amz-copy-source-range:bytes=0-1"),
            ("CreateMultipartUpload", "uploads", "if-none-match:*"),
            ("CompleteMultipartUpload", "uploadId=1", "x-amz-meta-a:1"),
            ("DeleteObject", "partNumber=1", ""),
            ("GetObject", "", "x-amz-expected-bucket-owner:1"),
            ("ListObjects", "list-type=3", ""),
            ("ListObjects", "metadataConfiguration", ""),
            ("ListObjectsV2", "list-type=2&marker=a", ""),
            ("DeleteObject", "versionId=3", ""),
            ("DeleteObject", "", "if-none-match:*"),
            ("DeleteObject", "", "x-amz-if-match-size:1"),
            ("DeleteObjects", "delete", "if-match:*"),
            ("DeleteBucket", "somethingNew", ""),
            ("PutBucketPolicy", "policy", ""),
        ] {
            assert_eq!(outcome(operation, query, header), "NotImplemented", "{operation} {query} {header}");
        }
        assert_eq!(outcome("UploadPart", "", "content-range:bytes 0-1/4"), "InvalidRequest");
        assert_eq!(outcome("GetObject", "X-Amz-Security-Token=t", ""), "InvalidToken");
    }

    #[test]
    fn what_asks_for_nothing_passes() {
        let headers = "x-amz-acl:private\nx-amz-tagging:\nuser-agent:a\nx-amz-checksum-crc32:AAAAAA==";
        assert_eq!(outcome("UploadPart", "partNumber=1&uploadId=2&x-id=UploadPart", headers), "ok");
        assert_eq!(outcome("GetObject", "versionId=null&X-Amz-Content-Sha256=UNSIGNED-PAYLOAD", "range:x"), "ok");
    }
}
