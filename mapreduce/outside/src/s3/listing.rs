//! Lists a bucket. The listing of `object_store` would take a folder's marker for an empty object, and would fail on an
//! odd key even where a job does not read it.

use chunkmill_mapreduce_protocol::outside::{Object, OutsideError};
use percent_encoding::percent_decode_str;
use reqwest::Method;

use super::bucket::{Bucket, child, version_of};
use crate::Outcome;

const MAX_KEYS: u32 = 1000;

/// A key in an answer to a request with `encoding-type=url`, which not every server heeds.
pub(super) fn decoded_key(root: roxmltree::Node, key: &str) -> String {
    match child(root, "EncodingType") {
        Some("url") => percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into_owned(),
        _ => key.to_owned(),
    }
}

impl Bucket {
    /// The object with exactly this key. A listing also finds one that may not be read, but may itself be denied.
    pub async fn stat(&self, key: &str) -> Outcome<Option<Object>> {
        match self.head(key).await {
            Ok(found) => Ok(found.map(|(object, _)| object)),
            Err(OutsideError::Refused(_)) => match self.list(key, None, 1).await {
                Ok((mut first, _)) => Ok(first.pop().filter(|object| object.path == self.uri(key))),
                // Such a key may lie above the prefixes that the credentials are for. Listing it as a folder will tell.
                Err(OutsideError::Refused(_)) => Ok(None),
                Err(error) => Err(error),
            },
            Err(error) => Err(error),
        }
    }

    /// One page, and the cursor for the next.
    pub async fn list(&self, prefix: &str, cursor: Option<&str>, most: u32) -> Outcome<(Vec<Object>, Option<String>)> {
        let most = most.clamp(1, MAX_KEYS).to_string();
        let mut query = Vec::from_iter(cursor.map(|cursor| ("continuation-token", cursor)));
        query.extend([("encoding-type", "url"), ("list-type", "2"), ("max-keys", &most), ("prefix", prefix)]);
        let text =
            self.request((Method::GET, ""), &query, &[]).await.map_err(|it| self.failure("list", prefix, &it))?;
        let page = self.parse_page(&text, prefix).filter(|(_, next)| next.is_none() || next.as_deref() != cursor);
        page.ok_or_else(|| {
            OutsideError::Refused(format!(
                "cannot list {}: the answer is no S3 listing; check the endpoint",
                self.uri(prefix)
            ))
        })
    }

    fn parse_page(&self, text: &str, prefix: &str) -> Option<(Vec<Object>, Option<String>)> {
        let document = roxmltree::Document::parse(text).ok()?;
        let root = Some(document.root_element()).filter(|root| root.has_tag_name("ListBucketResult"))?;
        let object = |entry| {
            let key = Some(decoded_key(root, child(entry, "Key")?)).filter(|key| key.starts_with(prefix))?;
            let (bytes, version) = (child(entry, "Size")?.parse().ok()?, version_of(child(entry, "ETag")));
            let flaw = self.path(&key).err().filter(|_| bytes > 0 || !key.ends_with('/')).map(|it| it.to_string());
            Some(Object { path: self.uri(&key), bytes, version, flaw, ..Object::default() })
        };
        let objects =
            root.children().filter(|entry| entry.has_tag_name("Contents")).map(object).collect::<Option<_>>()?;
        let is_truncated = child(root, "IsTruncated") == Some("true");
        Some((objects, if is_truncated { Some(child(root, "NextContinuationToken")?.to_owned()) } else { None }))
    }
}
