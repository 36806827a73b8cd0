//! How places outside the cluster are spelt: `s3://bucket/key`, `file:///path`, and the URL of an S3 endpoint.
//!
//! As with the `aws` command, the text after the scheme is taken as it is, with no percent-decoding.

use chunkmill_mapreduce_state::{FILE_SCHEME, S3_SCHEME};

const MAX_KEY_BYTES: usize = 1024;
/// It leaves room for a name of the greatest length.
const MAX_OUTPUT_PREFIX_BYTES: usize = MAX_KEY_BYTES - 256;

/// The one spelling of an input or an output that lies outside the cluster, or `None` for any other text.
pub fn normalise(typed: &str) -> Result<Option<String>, String> {
    let Some((scheme, rest)) = typed.split_once(":/") else { return Ok(None) };
    let (root, path) = match (scheme.to_ascii_lowercase().as_str(), rest.strip_prefix('/')) {
        ("s3" | "s3a" | "s3n", Some(rest)) => {
            let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
            (format!("{S3_SCHEME}{}", check_bucket(bucket)?), key)
        }
        ("s3" | "s3a" | "s3n", None) => return Err("write it as s3://bucket/prefix".to_owned()),
        ("file", Some(path)) if !path.starts_with('/') => return Err("write it as file:///path".to_owned()),
        ("file", _) => (FILE_SCHEME.to_owned(), rest),
        _ => return Ok(None),
    };
    let names = Vec::from_iter(path.split('/').filter(|name| !matches!(*name, "" | ".")));
    if names.contains(&"..") || path.contains('\0') {
        return Err("it holds .. or a NUL; write the path without".to_owned());
    } else if root == FILE_SCHEME && names.is_empty() {
        return Err("it is the whole machine; name a folder".to_owned());
    }
    Ok(Some(names.iter().fold(root, |uri, name| uri + "/" + name)))
}

fn check_bucket(bucket: &str) -> Result<&str, String> {
    let is_name = bucket.starts_with(|first: char| first.is_ascii_alphanumeric())
        && bucket.chars().all(|next| next.is_ascii_alphanumeric() || "._-".contains(next));
    if is_name { Ok(bucket) } else { Err(format!("{bucket:?} is not the name of a bucket")) }
}

/// The bucket and the key of an S3 URI.
pub fn bucket_and_key(uri: &str) -> Option<(&str, &str)> {
    let rest = uri.strip_prefix(S3_SCHEME)?;
    Some(rest.split_once('/').unwrap_or((rest, ""))).filter(|(bucket, _)| check_bucket(bucket).is_ok())
}

/// Why S3 could not hold an object with this URI. Any other path has no flaw.
pub fn flaw_in_key(uri: &str) -> Option<&'static str> {
    let (_, key) = bucket_and_key(uri)?;
    if key.contains(|character: char| character.is_ascii_control()) {
        Some("a key in S3 cannot hold a control character")
    } else {
        (key.len() > MAX_KEY_BYTES).then_some("a key in S3 has at most 1,024 bytes")
    }
}

/// Why no job could write its files under this URI.
pub fn flaw_in_output(uri: &str) -> Option<&'static str> {
    let is_long = bucket_and_key(uri)?.1.len() > MAX_OUTPUT_PREFIX_BYTES;
    if is_long { Some("an output's prefix in S3 has at most 768 bytes") } else { flaw_in_key(uri) }
}

/// The DFS path that a gateway serves as this S3 URI.
pub fn served_path(uri: &str) -> Option<String> {
    Some(format!("/{}", uri.strip_prefix(S3_SCHEME)?))
}

/// Cuts a URI into `s3://bucket` or `file://`, and a path that is empty or starts with a slash.
pub fn root_and_path(uri: &str) -> (&str, &str) {
    let after_scheme = uri.find("://").map_or(0, |colon| colon + "://".len());
    uri.split_at(uri[after_scheme..].find('/').map_or(uri.len(), |slash| after_scheme + slash))
}

/// The one spelling of an endpoint. An error does not quote it, since it may hold a password.
pub fn normalise_endpoint(typed: &str) -> Result<String, String> {
    let unfit = || "an S3 endpoint is written https://HOST[:PORT] or http://HOST[:PORT], with no user name".to_owned();
    let (root, path) = root_and_path(typed.trim());
    let root = root.to_ascii_lowercase();
    let (host, usual_port) = match root.split_once("://") {
        Some(("http", host)) => (host, ":80"),
        Some(("https", host)) => (host, ":443"),
        _ => return Err(unfit()),
    };
    let is_plain = |text: &str, more: &str| text.chars().all(|it| it.is_ascii_alphanumeric() || more.contains(it));
    if host.is_empty() || !is_plain(host, ".-_:[]") || !is_plain(path, "/.-_~") || path.contains("/.") {
        return Err(unfit());
    }
    Ok([root.strip_suffix(usual_port).unwrap_or(&root), path.trim_end_matches('/')].concat())
}

/// The one spelling of an entry in the administrator's list: an endpoint, or a `file://` folder.
pub fn normalise_allowed(typed: &str) -> Result<String, String> {
    let as_uri = if typed.starts_with('/') { format!("{FILE_SCHEME}{typed}") } else { typed.to_owned() };
    match normalise(&as_uri).map_err(|why| format!("cannot use {typed}: {why}"))? {
        Some(folder) if folder.starts_with(FILE_SCHEME) => Ok(folder),
        _ => normalise_endpoint(typed).map_err(|why| format!("{why}, and a folder file:///PATH")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_place_has_one_spelling() {
        for (typed, spelt) in [
            ("s3://b", "s3://b"),
            ("S3A://b//x/./y %20/", "s3://b/x/y %20"),
            ("file:///a//b/", "file:///a/b"),
            ("file:/a", "file:///a"),
        ] {
            assert_eq!(normalise(typed).unwrap().as_deref(), Some(spelt));
        }
        assert_eq!(["/a", "./s3://b", "gs://b"].map(normalise), [Ok(None), Ok(None), Ok(None)]);
        for typed in ["s3://", "s3:/b", "s3://../a", "s3://b*/a", "file://host/a", "file:///a/../b", "file:///"] {
            assert!(normalise(typed).is_err(), "{typed}");
        }
        assert_eq!(
            ["s3://b", "s3://b/k", "file:///a"].map(root_and_path),
            [("s3://b", ""), ("s3://b", "/k"), ("file://", "/a")]
        );
    }

    #[test]
    fn an_endpoint_is_a_plain_url() {
        assert_eq!(normalise_endpoint("HTTPS://Store.test:443/").unwrap(), "https://store.test");
        assert_eq!(normalise_endpoint("http://[::1]:8080/s3").unwrap(), "http://[::1]:8080/s3");
        for typed in ["store.test", "ftp://a.test", "http://me:secret@a.test", "http://a.test/?x", "http://a.test/../b"]
        {
            assert!(normalise_endpoint(typed).is_err_and(|why| !why.contains("secret")), "{typed}");
        }
    }
}
