//! Numbers, times and addresses as the pages write them.

pub use chunkmill_common::units::size;
use chunkmill_dfs::Timestamp;

const MAX_LETTERS: usize = 200;

/// `1,234,567`.
pub fn number(value: impl Into<i128>) -> String {
    let value = value.into();
    let mut text = value.unsigned_abs().to_string();
    for place in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(place, ',');
    }
    if value < 0 { format!("−{text}") } else { text }
}

/// `1 file`, `2,000 files`.
pub fn count(value: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(value), if value == 1 { "" } else { "s" })
}

/// `40 ms`, `2.5 s`, `3 min 20 s`, `2 h 5 min`.
pub fn span(ms: u64) -> String {
    let pair = |large: u64, large_unit: &str, small: u64, small_unit: &str| match small {
        0 => format!("{large} {large_unit}"),
        _ => format!("{large} {large_unit} {small} {small_unit}"),
    };
    match ms / 1000 {
        0 => format!("{ms} ms"),
        1..60 => format!("{} s", (ms / 100) as f64 / 10.0),
        seconds @ 60..3600 => pair(seconds / 60, "min", seconds % 60, "s"),
        seconds => pair(seconds / 3600, "h", seconds / 60 % 60, "min"),
    }
}

pub fn ms(seconds: f64) -> u64 {
    (seconds * 1000.0) as u64
}

/// From RFC 3339.
pub fn moment(time: &str) -> String {
    time.replace('T', " ").replace('Z', " UTC")
}

pub fn time(time: Timestamp) -> String {
    moment(&chunkmill_common::units::time(time))
}

/// As a length in SVG.
pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.2}%", 100.0 * part.min(whole) as f64 / whole.max(1) as f64)
}

/// The start of a user's text, where many stand on one page.
pub fn clipped(text: &str) -> String {
    match text.char_indices().nth(MAX_LETTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

pub fn task_address(job: &str, task: impl std::fmt::Display) -> String {
    format!("/jobs/{job}/tasks/{}", encoded(&task.to_string()))
}

/// The path travels in the query, where a browser leaves every name as it is.
pub fn file_address(path: &str) -> String {
    address("/files", [("path", path)])
}

/// A page with a query, in which empty values are left out.
pub fn address<const N: usize>(page: &str, query: [(&str, &str); N]) -> String {
    let given = query.into_iter().filter(|(_, value)| !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    format!("{page}?{}", query.replace("%2F", "/"))
}

fn encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
