//! What is refused before `s3s` sees it: weak ways to sign, and requests whose meaning would silently be lost.

use hyper::{HeaderMap, Method, Uri, header};
use s3s::{S3Result, s3_error};

/// The starts of headers that ask for what the gateway does not do, and the values that ask for nothing.
const UNSUPPORTED: &[(&str, &[&str])] = &[
    ("x-amz-acl", &["private", "bucket-owner-full-control"]),
    ("x-amz-bucket-object-lock-", &["false"]),
    ("x-amz-copy-source-server-side-encryption", &[]),
    ("x-amz-grant-", &[]),
    ("x-amz-if-match-", &[]),
    ("x-amz-object-lock-", &[]),
    ("x-amz-rename-source", &[]),
    ("x-amz-server-side-encryption", &[]),
    ("x-amz-storage-class", &["STANDARD"]),
    ("x-amz-tagging", &["COPY", "REPLACE"]),
    ("x-amz-website-redirect-location", &[]),
    ("x-amz-write-offset-bytes", &[]),
];

struct Query(Vec<(String, String)>);

impl Query {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }
}

pub fn check(method: &Method, uri: &Uri, headers: &HeaderMap) -> S3Result<()> {
    let query = Query(form_urlencoded::parse(uri.query().unwrap_or("").as_bytes()).into_owned().collect());
    let content_types = headers.get_all(header::CONTENT_TYPE);
    let is_form =
        content_types.iter().any(|kind| kind.as_bytes().to_ascii_lowercase().starts_with(b"multipart/form-data"));
    if method == Method::POST && is_form {
        return Err(s3_error!(NotImplemented, "uploads from HTML forms are not supported; use a presigned PUT"));
    }
    check_signing(&query, headers)?;
    check_query(method, &query)?;
    // Some clients move headers into a presigned URL, where `s3s` does not look for them.
    for (name, value) in &query.0 {
        let name = name.to_ascii_lowercase();
        check_supported(&name, value.as_bytes())?;
        if ["x-amz-copy-source", "x-amz-meta-"].iter().any(|start| name.starts_with(start)) {
            return Err(s3_error!(NotImplemented, "{name:?} is not read from a URL; send it as a signed header"));
        }
    }
    headers.iter().try_for_each(|(name, value)| check_supported(name.as_str(), value.as_bytes()))
}

fn check_supported(name: &str, value: &[u8]) -> S3Result<()> {
    let asks =
        |(start, idle): &(&str, &[&str])| name.starts_with(start) && !idle.iter().any(|idle| value == idle.as_bytes());
    if !value.is_empty() && UNSUPPORTED.iter().any(asks) {
        return Err(s3_error!(NotImplemented, "the gateway does not do what {name:?} asks for; leave it out"));
    }
    Ok(())
}

fn check_signing(query: &Query, headers: &HeaderMap) -> S3Result<()> {
    let version_2 =
        || s3_error!(InvalidRequest, "sign with AWS4-HMAC-SHA256; in boto3, set signature_version=\"s3v4\"");
    if query.get("Signature").is_some() {
        return Err(version_2());
    }
    let authorizations = Vec::from_iter(headers.get_all(header::AUTHORIZATION));
    let signed = match (&authorizations[..], query.get("X-Amz-Signature")) {
        ([], None) => return Err(s3_error!(AccessDenied, "the request is not signed; see \"chunkmill s3 settings\"")),
        ([], Some(_)) => query.get("X-Amz-SignedHeaders"),
        ([authorization], None) => {
            let fields = authorization.to_str().ok().and_then(|text| text.strip_prefix("AWS4-HMAC-SHA256"));
            match Vec::from_iter(fields.ok_or_else(version_2)?.split("SignedHeaders="))[..] {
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

fn check_query(method: &Method, query: &Query) -> S3Result<()> {
    if query.get("versionId").is_some_and(|version| version != "null") {
        return Err(s3_error!(NotImplemented, "objects have no versions; \"dfs undelete\" brings back an earlier one"));
    }
    let is_of_upload = query.get("uploadId").is_some();
    if query.get("partNumber").is_some() != (method == Method::PUT && is_of_upload) {
        return Err(s3_error!(NotImplemented, "partNumber and uploadId go together, in a PUT; read parts by ranges"));
    }
    // `s3s` takes a PUT or a DELETE of something that it does not know for one of the object itself.
    let is_known = |name: &str| {
        ["partNumber", "uploadId", "versionId", "x-id"].contains(&name)
            || name.to_ascii_lowercase().starts_with("x-amz-")
    };
    match query.0.iter().find(|(name, _)| !is_known(name)) {
        Some((name, _)) if [Method::PUT, Method::DELETE].contains(method) => {
            Err(s3_error!(NotImplemented, "{method} with {name:?} is not supported"))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIGNED: &str = "authorization: AWS4-HMAC-SHA256 Credential=k, SignedHeaders=host;x-amz-acl, Signature=s";

    fn verdict(method: Method, uri: &str, headers: &[&str]) -> String {
        let pairs = headers.iter().map(|line| line.split_once(": ").unwrap());
        let headers = pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        check(&method, &uri.parse().unwrap(), &headers)
            .map_or_else(|error| error.code().as_str().into(), |()| "ok".into())
    }

    #[test]
    fn only_requests_signed_whole_with_version_4_pass() {
        let presigned = "/b/k?X-Amz-Signature=s&X-Amz-SignedHeaders=host";
        for (uri, headers, expected) in [
            ("/b/k", &[SIGNED, "x-amz-acl: private", "x-amz-content-sha256: x"][..], "ok"),
            (presigned, &[], "ok"),
            (presigned, &["x-amz-copy-source: b/secret"], "AccessDenied"),
            (presigned, &[SIGNED], "InvalidArgument"),
            ("/b/k", &[SIGNED, "x-amz-meta-a: 1"], "AccessDenied"),
            ("/b/k", &[], "AccessDenied"),
            ("/b/k", &["authorization: AWS key:signature"], "InvalidRequest"),
            ("/b/k?Sign%61ture=s", &[SIGNED], "InvalidRequest"),
        ] {
            assert_eq!(verdict(Method::PUT, uri, headers), expected, "{uri} {headers:?}");
        }
    }

    #[test]
    fn what_would_be_misread_is_not_implemented() {
        for (method, uri, header) in [
            (Method::PUT, "/b/k", "x-amz-acl: public-read"),
            (Method::PUT, "/b/k?X-Amz-Acl=public-read", "a: b"),
            (Method::PUT, "/b/k?x-amz-copy-source=b%2Fother", "a: b"),
            (Method::PUT, "/b/k?x-amz-meta-mtime=1", "a: b"),
            (Method::PUT, "/b/k?renameObject", "a: b"),
            (Method::PUT, "/b/k?uploadId=1", "a: b"),
            (Method::PUT, "/b/k?partNumber=1", "a: b"),
            (Method::GET, "/b/k?partNumber=1", "a: b"),
            (Method::DELETE, "/b/k?versionId=3", "a: b"),
            (Method::DELETE, "/b?somethingNew", "a: b"),
            (Method::POST, "/b", "content-type: Multipart/Form-Data; boundary=x"),
        ] {
            assert_eq!(verdict(method, uri, &[SIGNED, header]), "NotImplemented", "{uri} {header}");
        }
        assert_eq!(verdict(Method::PUT, "/b/k?partNumber=1&uploadId=2&x-id=UploadPart", &[SIGNED]), "ok");
    }
}
