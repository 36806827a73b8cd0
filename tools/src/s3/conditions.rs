//! Conditional requests and ranges, as RFC 9110 has them.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use chunkmill_dfs::object::{Condition, Object, Tag};
use hyper::header;
use s3s::dto::{self, ETag, ETagCondition, Timestamp};
use s3s::{S3Error, S3Result, s3_error};

pub fn etag(tag: Tag) -> ETag {
    ETag::Strong(tag.to_string())
}

/// In whole seconds, so that it is the same in a listing as in a header.
pub fn time(time: chunkmill_dfs::Timestamp) -> Timestamp {
    (SystemTime::UNIX_EPOCH + Duration::from_secs(time.unix_ms() / 1000)).into()
}

/// What a request asks of the object that it reads or copies.
#[derive(Default)]
pub struct Wanted {
    pub if_match: Option<ETagCondition>,
    pub if_none_match: Option<ETagCondition>,
    pub if_modified_since: Option<Timestamp>,
    pub if_unmodified_since: Option<Timestamp>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Go,
    NotModified,
    Failed,
}

impl Wanted {
    /// A condition on the tag overrides the like one on the time.
    pub fn judge(&self, object: &Object) -> Verdict {
        let matches = |condition: &ETagCondition| {
            condition.as_etag().is_none_or(|wanted| Tag::parse(wanted.value()) == Some(object.tag))
        };
        let is_as_old = |limit: &Timestamp| time(object.modified) <= *limit;
        let is_same = |tag: &Option<ETagCondition>, time: &Option<Timestamp>| {
            tag.as_ref().map(matches).or(time.as_ref().map(is_as_old))
        };
        match (
            is_same(&self.if_match, &self.if_unmodified_since),
            is_same(&self.if_none_match, &self.if_modified_since),
        ) {
            (Some(false), _) => Verdict::Failed,
            (_, Some(true)) => Verdict::NotModified,
            _ => Verdict::Go,
        }
    }
}

pub fn failed() -> S3Error {
    s3_error!(PreconditionFailed, "the object does not meet the request's condition")
}

/// What a change asks of its target, for the master to judge when it applies the change.
pub fn for_change(if_match: Option<&ETagCondition>, if_none_match: Option<&ETagCondition>) -> S3Result<Condition> {
    match (if_match, if_none_match) {
        (None, None) => Ok(Condition::None),
        (None, Some(ETagCondition::Any)) => Ok(Condition::Absent),
        (Some(ETagCondition::Any), None) => Ok(Condition::Present),
        (Some(ETagCondition::ETag(tag)), None) => Tag::parse(tag.value()).map(Condition::Tagged).ok_or_else(failed),
        _ => Err(s3_error!(NotImplemented, "a write takes If-Match, or If-None-Match: *")),
    }
}

/// The bytes to send, and the Content-Range if they are not simply all.
pub fn select(range: Option<dto::Range>, size: u64) -> S3Result<(Range<u64>, Option<String>)> {
    match range.map(|range| range.check(size)) {
        Some(Ok(range)) if !range.is_empty() => {
            Ok((range.clone(), Some(format!("bytes {}-{}/{size}", range.start, range.end - 1))))
        }
        Some(Err(_)) => {
            let mut error = s3_error!(InvalidRange, "the range lies outside the object's {size} bytes");
            let lines = format!("{}:bytes */{size}\n{}:application/xml", header::CONTENT_RANGE, header::CONTENT_TYPE);
            error.set_headers(super::headers::decode(lines.as_bytes()).collect());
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

    #[test]
    fn a_condition_on_the_tag_overrides_one_on_the_time() {
        let at = chunkmill_dfs::Timestamp::from_unix_ms;
        let object = Object { size: 0, modified: at(5_900), tag: Tag::EMPTY, headers: Vec::new() };
        let [same, other] = [0, 1].map(|parts| Some(ETagCondition::ETag(etag(Tag { parts, ..Tag::EMPTY }))));
        let [before, then] = [4_000, 5_000].map(|ms| Some(time(at(ms))));
        let none = Wanted::default;
        for (wanted, verdict) in [
            (Wanted { if_match: other.clone(), ..none() }, Verdict::Failed),
            (Wanted { if_unmodified_since: before.clone(), ..none() }, Verdict::Failed),
            (Wanted { if_match: same.clone(), if_unmodified_since: before.clone(), ..none() }, Verdict::Go),
            (Wanted { if_none_match: same, if_modified_since: before, ..none() }, Verdict::NotModified),
            (Wanted { if_modified_since: then.clone(), ..none() }, Verdict::NotModified),
            (Wanted { if_none_match: other, if_modified_since: then, ..none() }, Verdict::Go),
        ] {
            assert_eq!(wanted.judge(&object), verdict);
        }
    }
}
