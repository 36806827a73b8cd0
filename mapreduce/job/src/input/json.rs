//! Tells JSON Lines from a file that is one JSON document.

use serde::de::IgnoredAny;

use super::piece::Refusal;

/// Refuses a file whose first value spans lines. `head` is its start, and `at_end` says that it is all of it.
pub(super) fn check_head(head: &[u8], at_end: bool) -> Result<(), Refusal> {
    let head = head.trim_ascii();
    let mut values = serde_json::Deserializer::from_slice(head).into_iter::<IgnoredAny>();
    let first = match values.next() {
        Some(Ok(_)) => &head[..values.byte_offset()],
        Some(Err(error)) if error.is_eof() && !at_end => head,
        // A malformed line is the job's to fail on or to skip.
        _ => return Ok(()),
    };
    match first {
        _ if memchr::memchr2(b'\n', b'\r', first).is_none() => Ok(()),
        [b'[', ..] => Err(one_array()),
        _ => Err(Refusal(
            "its JSON values span several lines, so it is not JSON Lines; convert it with \"jq -c .\"".to_owned(),
        )),
    }
}

/// Whether a file that starts so would be one JSON array, rather than one row, if no other line followed.
pub(super) fn may_be_one_array(path: &str, head: &[u8]) -> bool {
    let name = path.rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
    let is_named_as_lines = name.contains(".jsonl") || name.contains(".ndjson");
    let first_element = head.trim_ascii_start().strip_prefix(b"[").map(<[u8]>::trim_ascii_start);
    // A job may well have written a single row into a part.
    !name.starts_with("part-") && first_element.is_some_and(|first| first.starts_with(b"{") || !is_named_as_lines)
}

pub(super) fn one_array() -> Refusal {
    Refusal("it is one JSON array and not JSON Lines; convert it with \"jq -c '.[]'\"".to_owned())
}
