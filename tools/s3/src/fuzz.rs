//! The fuzzer's entry: passes a request's head to every parser that is the gateway's own.

use chunkmill_dfs_state::s3::{EntityTag, MultipartUpload};
use hyper::header::{ETAG, RANGE};
use hyper::{HeaderMap, Method, Uri};
use s3s::dto::Range;

use crate::tags::{TAGGING, Tags};
use crate::validation::{operations, signing};
use crate::{checksums, conditions, headers, naming};

const BODY: &[u8] = b"123456789";

/// Takes `METHOD URI`, and then a `name:value` on each line.
pub fn request(head: &[u8]) -> bool {
    let (line, rest) = head.split_at(memchr::memchr(b'\n', head).unwrap_or(head.len()));
    let Some((method, uri)) = str::from_utf8(line).ok().and_then(|line| line.split_once(' ')) else { return false };
    let (Ok(method), Ok(uri)) = (method.parse::<Method>(), uri.parse::<Uri>()) else { return false };
    // The server takes no more than these.
    let headers: HeaderMap = headers::decode(rest).take(256).collect();
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();

    if let Some((bucket, key)) = uri.path().strip_prefix('/').and_then(|path| path.split_once('/'))
        && let Ok(parsed) = naming::key(bucket, key)
    {
        assert_eq!(format!("{}{}", parsed.path, if parsed.is_folder { "/" } else { "" }), uri.path());
        MultipartUpload::with_id(parsed.path, text(ETAG));
    }
    EntityTag::parse(text(ETAG)).inspect(|tag| assert_eq!(EntityTag::parse(&tag.to_string()), Some(*tag)));
    if let Ok((range, _)) = conditions::select(Range::parse(text(RANGE)).ok(), BODY.len() as u64) {
        assert!(range.start < range.end && range.end <= BODY.len() as u64);
    }
    if let Ok(stored) = headers::to_store(&headers) {
        assert!(
            headers::decode(&stored).all(|(name, _)| name == TAGGING || headers::to_send(&stored).contains_key(name))
        );
        assert_eq!(Tags::of_object(&headers).ok(), Some(headers::stored_tags(&stored)));
    }
    if let Ok(mut verifier) = checksums::Verifier::new(&checksums::of_request(&uri, &headers).unwrap_or_default()) {
        verifier.add(BODY);
        let _either_way = verifier.finish(&headers);
    }
    for (name, value) in checksums::stated(&headers) {
        let _either_way =
            checksums::check_whole(name, value, None, &[(9, headers.clone()), (u64::MAX, headers.clone())]);
    }
    let _either_way = (conditions::Preconditions::new(&headers, ""), operations::check("GetObject", &uri, &headers));
    signing::check(&method, &uri, &headers).is_ok()
}
