//! The tags of an object or a bucket. They are stored as a URL's query, which is also how `x-amz-tagging` sends them.

use std::collections::BTreeMap;

use chunkmill_dfs_state::s3::TAGS_HEADER;
use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};
use s3s::dto::{Tag, TagSet};
use s3s::{S3Error, S3Result, s3_error};

pub const TAGGING: HeaderName = HeaderName::from_static(TAGS_HEADER);
pub const MAX_PER_OBJECT: usize = 10;
pub const MAX_PER_BUCKET: usize = 50;
const MAX_KEY_CHARS: usize = 128;
const MAX_VALUE_CHARS: usize = 256;

/// Tags that keep to S3's limits, in the order of their keys.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Tags(BTreeMap<String, String>);

impl Tags {
    fn new(pairs: impl Iterator<Item = (String, String)>, most: usize) -> S3Result<Self> {
        // XML cannot carry these, and U+FFFD is what bytes that are not UTF-8 have become.
        let is_unfit = |letter: char| letter.is_control() || ('\u{fffd}'..='\u{ffff}').contains(&letter);
        let mut tags = BTreeMap::new();
        for (key, value) in pairs {
            let problem = if !(1..=MAX_KEY_CHARS).contains(&key.chars().count()) {
                format!("a tag's key must have from 1 to {MAX_KEY_CHARS} characters")
            } else if value.chars().count() > MAX_VALUE_CHARS {
                format!("the value of the tag {key:?} has over {MAX_VALUE_CHARS} characters; shorten it")
            } else if key.contains(is_unfit) || value.contains(is_unfit) {
                format!("the tag {key:?} holds a control character or is not UTF-8; send plain text")
            } else if tags.contains_key(&key) {
                format!("the tag {key:?} is repeated; send it once")
            } else if tags.len() == most {
                format!("there may be {most} tags; send fewer")
            } else {
                tags.insert(key, value);
                continue;
            };
            return Err(s3_error!(InvalidTag, "{problem}"));
        }
        Ok(Self(tags))
    }

    pub fn from_xml(tags: TagSet, most: usize) -> S3Result<Self> {
        Self::new(tags.into_iter().map(|tag| (tag.key.unwrap_or_default(), tag.value.unwrap_or_default())), most)
    }

    pub fn decode(query: &[u8], most: usize) -> S3Result<Self> {
        Self::new(form_urlencoded::parse(query).into_owned(), most)
    }

    /// An object's tags, from the headers of a request or from the stored ones.
    pub fn of_object(headers: &HeaderMap) -> S3Result<Self> {
        let lines = headers.get_all(TAGGING).iter();
        Self::new(lines.flat_map(|line| form_urlencoded::parse(line.as_bytes()).into_owned()), MAX_PER_OBJECT)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn into_xml(self) -> TagSet {
        self.0.into_iter().map(|(key, value)| Tag { key: Some(key), value: Some(value) }).collect()
    }

    /// Nothing if there are no tags. Only what has a meaning in a query is escaped, since space is limited.
    pub fn encode(&self) -> Option<HeaderValue> {
        let escape = |text: &str| text.replace('%', "%25").replace('&', "%26").replace('+', "%2B").replace('=', "%3D");
        let pairs = Vec::from_iter(self.0.iter().map(|(key, value)| format!("{}={}", escape(key), escape(value))));
        let query = HeaderValue::from_bytes(pairs.join("&").as_bytes()).expect("tags hold no control characters");
        Some(query).filter(|query| !query.is_empty())
    }
}

pub fn not_on_folders() -> S3Error {
    s3_error!(NotImplemented, "a key that ends in a slash is a folder, and cannot have tags; leave them out")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_being_stored() {
        let pairs = [(" a+b ", "%41&c=d"), ("empty", ""), ("中=", &"é".repeat(MAX_VALUE_CHARS))];
        let tags = Tags::new(pairs.into_iter().map(|(key, value)| (key.into(), value.into())), 3).unwrap();
        assert_eq!(Tags::decode(tags.encode().unwrap().as_bytes(), 3).unwrap(), tags);
        assert_eq!(Tags::default().encode(), None);
    }

    #[test]
    fn what_breaks_a_limit_is_refused() {
        let (long_key, long_value) = ("k".repeat(129), format!("k={}", "v".repeat(257)));
        for bad in ["=v", "a=1&a=2", "a&b&c", "a=%0A", "a=%FF", &long_key, &long_value] {
            assert_eq!(Tags::decode(bad.as_bytes(), 2).unwrap_err().code().as_str(), "InvalidTag", "{bad}");
        }
    }
}
