//! Conditional requests and ranges, as RFC 9110 has them.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use chunkmill_dfs_client::Objects;
use chunkmill_dfs_state::s3::{EntityTag, Object, ObjectKey, Precondition};
use hyper::header::{self, HeaderMap, HeaderValue};
use s3s::dto::{self, ETag, Timestamp, TimestampFormat};
use s3s::{S3Error, S3Result, s3_error};

use crate::error::ToS3Result;

/// Starts the headers with the conditions on the source of a copy.
pub const OF_SOURCE: &str = "x-amz-copy-source-";

pub fn etag(tag: EntityTag) -> ETag {
    ETag::Strong(tag.to_string())
}

/// In whole seconds, so that it is the same in a listing as in a header.
pub fn time(time: chunkmill_dfs::Timestamp) -> Timestamp {
    (SystemTime::UNIX_EPOCH + Duration::from_secs(time.unix_ms() / 1000)).into()
}

/// Makes one line of a list of ETags that came in several, which `s3s` would refuse. The signature is the same for both.
pub fn join_lists(headers: &mut HeaderMap) {
    for name in ["if-match", "if-none-match", "x-amz-copy-source-if-match", "x-amz-copy-source-if-none-match"] {
        let lines = Vec::from_iter(headers.get_all(name).iter().map(HeaderValue::as_bytes));
        if lines.len() > 1
            && let Ok(joined) = HeaderValue::from_bytes(&lines.join(&b','))
        {
            headers.insert(name, joined);
        }
    }
}

/// The objects that an If-Match or an If-None-Match stands for.
#[derive(Debug, PartialEq, Eq)]
pub enum EntityTags {
    Any,
    /// Without the listed ETags that no object can have.
    OneOf(Vec<EntityTag>),
}

impl EntityTags {
    /// Weak ETags count only if `weak_too`. One without its quotes is taken as with them, as in S3.
    fn parse(list: &str, weak_too: bool) -> Self {
        if list == "*" {
            return Self::Any;
        }
        let mut is_quoted = false;
        let items = list.split(|next| {
            is_quoted ^= next == '"';
            next == ',' && !is_quoted
        });
        let tag = |item: &str| {
            EntityTag::parse(item.strip_prefix("W/").filter(|_| weak_too).unwrap_or(item).trim_matches('"'))
        };
        Self::OneOf(items.map(str::trim).filter_map(tag).collect())
    }

    /// For an ETag in an XML body.
    pub fn of(etag: &ETag) -> Self {
        Self::parse(etag.as_strong().unwrap_or(""), false)
    }

    fn has(&self, tag: EntityTag) -> bool {
        match self {
            Self::Any => true,
            Self::OneOf(tags) => tags.contains(&tag),
        }
    }
}

/// What a request asks of the object that it reads, copies or changes.
#[derive(Default)]
pub struct Preconditions {
    if_match: Option<EntityTags>,
    if_none_match: Option<EntityTags>,
    if_modified_since: Option<Timestamp>,
    if_unmodified_since: Option<Timestamp>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum ConditionResult {
    Met,
    NotModified,
    Failed,
}

impl Preconditions {
    /// From the headers whose names have this prefix before `if-`.
    pub fn new(headers: &HeaderMap, prefix: &str) -> S3Result<Self> {
        let text = |name: &str| Some(String::from_utf8_lossy(headers.get([prefix, name].concat())?.as_bytes()));
        let date = |name: &str| {
            let parsed = text(name)
                .filter(|text| !text.is_empty())
                .map(|text| Timestamp::parse(TimestampFormat::HttpDate, &text));
            parsed.transpose().map_err(|_| s3_error!(InvalidArgument, "{prefix}{name} must be an HTTP date"))
        };
        Ok(Self {
            if_match: text("if-match").map(|list| EntityTags::parse(&list, false)),
            if_none_match: text("if-none-match")
                .filter(|list| !list.is_empty())
                .map(|list| EntityTags::parse(&list, true)),
            if_modified_since: date("if-modified-since")?,
            if_unmodified_since: date("if-unmodified-since")?,
        })
    }

    pub fn matching(if_match: Option<EntityTags>) -> Self {
        Self { if_match, ..Self::default() }
    }

    /// What a change asks of its target, for the master to check when it applies the change.
    pub async fn for_change(self, objects: &Objects, key: &ObjectKey) -> S3Result<Precondition> {
        match (self.if_match, self.if_none_match) {
            (None, None) => Ok(Precondition::None),
            (None, Some(EntityTags::Any)) => Ok(Precondition::Absent),
            (Some(EntityTags::Any), None) => Ok(Precondition::Present),
            (Some(EntityTags::OneOf(tags)), None) => {
                let first = *tags.first().ok_or_else(failed)?;
                // The master checks only one ETag, so if several are listed it is given the one that the object has
                // now.
                let present = match tags.len() {
                    1 => None,
                    _ => match objects.head(key.clone()).await.to_s3() {
                        Err(error) if *error.code() == s3s::S3ErrorCode::NoSuchKey => None,
                        object => Some(object?.tag),
                    },
                };
                Ok(Precondition::Tagged(present.filter(|tag| tags.contains(tag)).unwrap_or(first)))
            }
            _ => Err(s3_error!(NotImplemented, "a write takes If-Match, or If-None-Match: *")),
        }
    }

    /// A condition on the ETag overrides the matching one on the time.
    pub fn evaluate(&self, object: &Object) -> ConditionResult {
        let is_as_old = |limit: &Timestamp| time(object.modified) <= *limit;
        let is_same = |tags: &Option<EntityTags>, time: &Option<Timestamp>| {
            tags.as_ref().map(|tags| tags.has(object.tag)).or(time.as_ref().map(is_as_old))
        };
        match (
            is_same(&self.if_match, &self.if_unmodified_since),
            is_same(&self.if_none_match, &self.if_modified_since),
        ) {
            (Some(false), _) => ConditionResult::Failed,
            (_, Some(true)) => ConditionResult::NotModified,
            _ => ConditionResult::Met,
        }
    }
}

pub fn failed() -> S3Error {
    s3_error!(PreconditionFailed, "the object does not meet the request's condition")
}

/// An empty range cannot be written as a Content-Range.
pub fn content_range(range: &Range<u64>, size: u64) -> Option<String> {
    (!range.is_empty()).then(|| format!("bytes {}-{}/{size}", range.start, range.end - 1))
}

/// The bytes to send, and the Content-Range if they are not simply all.
pub fn select(range: Option<dto::Range>, size: u64) -> S3Result<(Range<u64>, Option<String>)> {
    match range.map(|range| range.check(size)) {
        Some(Ok(range)) if !range.is_empty() => Ok((range.clone(), content_range(&range, size))),
        Some(Err(_)) => {
            let mut error = s3_error!(InvalidRange, "the range lies outside the object's {size} bytes");
            let lines = format!("{}:bytes */{size}\n{}:application/xml", header::CONTENT_RANGE, header::CONTENT_TYPE);
            error.set_headers(crate::headers::decode(lines.as_bytes()).collect());
            Err(error)
        }
        _ => Ok((0..size, None)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_clipped_at_the_end_and_refused_past_it() {
        let of = |range: &str, size| select(Some(dto::Range::parse(range).unwrap()), size).ok();
        let partial = |range, header: &str| Some((range, Some(header.to_owned())));
        assert_eq!(of("bytes=2-4", 10), partial(2..5, "bytes 2-4/10"));
        assert_eq!(of("bytes=9-", 10), partial(9..10, "bytes 9-9/10"));
        assert_eq!(of("bytes=5-99", 10), partial(5..10, "bytes 5-9/10"));
        assert_eq!(of("bytes=-3", 10), partial(7..10, "bytes 7-9/10"));
        assert_eq!(of("bytes=-30", 10), partial(0..10, "bytes 0-9/10"));
        assert_eq!(of("bytes=-3", 0), Some((0..0, None)));
        assert_eq!([of("bytes=10-", 10), of("bytes=0-0", 0), of("bytes=-0", 10)], [None, None, None]);
    }

    /// In the headers, `TAG` is the object's tag, and `OTHER` another. It was written at 5.9 s.
    fn evaluated(headers: &str) -> ConditionResult {
        let modified = chunkmill_dfs::Timestamp::from_unix_ms(5_900);
        let object = Object { size: 0, modified, tag: EntityTag::EMPTY, headers: Vec::new() };
        let headers = headers.replace("OTHER", "TAG-1").replace("TAG", &EntityTag::EMPTY.to_string());
        let headers = headers.replace("AT ", "Thu, 01 Jan 1970 00:00:0");
        let mut headers = crate::headers::decode(headers.as_bytes()).collect();
        join_lists(&mut headers);
        Preconditions::new(&headers, "").unwrap().evaluate(&object)
    }

    #[test]
    fn a_condition_on_the_tag_overrides_one_on_the_time() {
        for (headers, outcome) in [
            ("if-match:OTHER", ConditionResult::Failed),
            ("if-unmodified-since:AT 4 GMT", ConditionResult::Failed),
            ("if-match:TAG\nif-unmodified-since:AT 4 GMT", ConditionResult::Met),
            ("if-none-match:TAG\nif-modified-since:AT 4 GMT", ConditionResult::NotModified),
            ("if-modified-since:AT 5 GMT", ConditionResult::NotModified),
            ("if-none-match:OTHER\nif-modified-since:AT 5 GMT", ConditionResult::Met),
        ] {
            assert_eq!(evaluated(headers), outcome, "{headers}");
        }
    }

    #[test]
    fn any_etag_of_a_list_will_do_and_a_weak_one_only_for_if_none_match() {
        for (list, is_strong, is_weak) in [
            (r#""OTHER", "TAG""#, true, true),
            (r#""TAG",W/"x,y""#, true, true),
            (r#""OTHER", W/"TAG""#, false, true),
            (r#""a,TAG,b", "OTHER""#, false, false),
            ("*", true, true),
            ("", false, false),
        ] {
            assert_eq!(evaluated(&format!("if-match:{list}")) == ConditionResult::Met, is_strong, "{list}");
            assert_eq!(evaluated(&format!("if-none-match:{list}")) == ConditionResult::NotModified, is_weak, "{list}");
        }
        assert_eq!(evaluated("if-match:\"OTHER\"\nif-match:\"TAG\""), ConditionResult::Met);
    }
}
