//! What is refused before `s3s` sees it: weak ways to sign, and requests that could be read in two ways.

use hyper::{HeaderMap, Method, Uri, header};
use s3s::{S3Result, s3_error};

use crate::query::QueryParams;

/// Seven days, as in S3.
const MAX_PRESIGNED_SECONDS: u32 = 7 * 24 * 3600;
/// These may not be repeated, since only the first value would be read, or none.
const SINGLE_HEADERS: [&str; 4] =
    ["if-range", "x-amz-content-sha256", "x-amz-copy-source", "x-amz-decoded-content-length"];
/// How the scope of a signature for S3 ends.
const SCOPE_END: &str = "/s3/aws4_request";

pub fn check(method: &Method, uri: &Uri, headers: &HeaderMap) -> S3Result<()> {
    let content_types = headers.get_all(header::CONTENT_TYPE);
    let is_form =
        content_types.iter().any(|kind| kind.as_bytes().to_ascii_lowercase().starts_with(b"multipart/form-data"));
    if method == Method::POST && is_form {
        return Err(s3_error!(NotImplemented, "uploads from HTML forms are not supported; use a presigned PUT"));
    }
    if let Some(name) = SINGLE_HEADERS.iter().find(|name| headers.get_all(**name).iter().count() > 1) {
        return Err(s3_error!(InvalidArgument, "the header {name} is repeated; send it once"));
    }
    check_signing(&QueryParams::of(uri), headers)
}

fn check_presigned(query: &QueryParams) -> S3Result<()> {
    let seconds = query.get("X-Amz-Expires").and_then(|seconds| seconds.parse::<u32>().ok());
    let problem = if seconds.is_none_or(|seconds| seconds > MAX_PRESIGNED_SECONDS) {
        format!("X-Amz-Expires must be a number of seconds up to {MAX_PRESIGNED_SECONDS}, which is seven days")
    } else if !query.get("X-Amz-Credential").is_some_and(|scope| scope.ends_with(SCOPE_END)) {
        format!("X-Amz-Credential must end in {SCOPE_END}")
    } else {
        return Ok(());
    };
    Err(s3_error!(AuthorizationQueryParametersError, "{problem}"))
}

fn check_signing(query: &QueryParams, headers: &HeaderMap) -> S3Result<()> {
    let version_2 =
        || s3_error!(InvalidRequest, "sign with AWS4-HMAC-SHA256; in boto3, set signature_version=\"s3v4\"");
    if query.get("Signature").is_some() {
        return Err(version_2());
    }
    let authorizations = Vec::from_iter(headers.get_all(header::AUTHORIZATION));
    let signed = match (&authorizations[..], query.get("X-Amz-Signature")) {
        ([], None) => return Err(s3_error!(AccessDenied, "the request is not signed; see \"chunkmill s3 settings\"")),
        ([], Some(_)) => check_presigned(query).map(|()| query.get("X-Amz-SignedHeaders"))?,
        ([authorization], None) => {
            let fields = authorization.to_str().ok().and_then(|text| text.strip_prefix("AWS4-HMAC-SHA256"));
            let fields = fields.ok_or_else(version_2)?;
            if !fields.split(',').next().is_some_and(|credential| credential.trim_end().ends_with(SCOPE_END)) {
                return Err(s3_error!(AuthorizationHeaderMalformed, "the Credential must end in {SCOPE_END}"));
            }
            match Vec::from_iter(fields.split("SignedHeaders="))[..] {
                [_, rest] => rest.split(',').next(),
                _ => None,
            }
        }
        _ => return Err(s3_error!(InvalidArgument, "the request is signed twice; sign it in one way")),
    };
    let is_signed = |name: &str| signed.is_some_and(|names| names.split(';').any(|signed| signed == name));
    // The hash of the body is in the signature whether it is listed or not.
    let ours = headers
        .keys()
        .map(|name| name.as_str())
        .filter(|name| name.starts_with("x-amz-") && *name != "x-amz-content-sha256");
    match ours.chain(["host"]).find(|name| !is_signed(name)) {
        Some(name) => Err(s3_error!(AccessDenied, "the header {name} is not signed; sign it or leave it out")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIGNED: &str =
        "authorization: AWS4-HMAC-SHA256 Credential=k/s3/aws4_request, SignedHeaders=host;x-amz-acl, Signature=s";

    fn outcome(method: Method, uri: &str, headers: &[&str]) -> String {
        let pairs = headers.iter().map(|line| line.split_once(": ").unwrap());
        let headers = pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        check(&method, &uri.parse().unwrap(), &headers)
            .map_or_else(|error| error.code().as_str().into(), |()| "ok".into())
    }

    #[test]
    fn only_requests_signed_whole_with_version_4_pass() {
        let presigned =
            "/b/k?X-Amz-Signature=s&X-Amz-SignedHeaders=host&X-Amz-Credential=k/s3/aws4_request&X-Amz-Expires=604800";
        for (uri, headers, expected) in [
            ("/b/k", &[SIGNED, "x-amz-acl: private", "x-amz-content-sha256: x"][..], "ok"),
            (presigned, &[], "ok"),
            (&presigned.replace("604800", "604801"), &[], "AuthorizationQueryParametersError"),
            (&presigned.replace("604800", "-1"), &[], "AuthorizationQueryParametersError"),
            (&presigned.replace("/s3/", "/sts/"), &[], "AuthorizationQueryParametersError"),
            (presigned, &["x-amz-content-sha256: a", "x-amz-content-sha256: b"], "InvalidArgument"),
            ("/b/k", &[SIGNED.replace("/s3/", "/sts/").as_str()], "AuthorizationHeaderMalformed"),
            (presigned, &["x-amz-copy-source: b/secret"], "AccessDenied"),
            (presigned, &[SIGNED], "InvalidArgument"),
            ("/b/k", &[SIGNED, "x-amz-meta-a: 1"], "AccessDenied"),
            ("/b/k", &[], "AccessDenied"),
            ("/b/k", &["authorization: AWS key:signature"], "InvalidRequest"),
            ("/b/k?Sign%61ture=s", &[SIGNED], "InvalidRequest"),
        ] {
            assert_eq!(outcome(Method::PUT, uri, headers), expected, "{uri} {headers:?}");
        }
    }

    #[test]
    fn a_form_is_not_implemented() {
        let form = "content-type: Multipart/Form-Data; boundary=x";
        assert_eq!(outcome(Method::POST, "/b", &[SIGNED, form]), "NotImplemented");
    }
}
