//! Sizes, durations, times and counts as people write and read them.

use std::time::{Duration, SystemTime};

use bytesize::ByteSize;

/// Reads a size such as `64MiB`. The error says how to write one.
pub fn parse_size(text: &str) -> Result<u64, String> {
    text.parse().map(|size: ByteSize| size.0).map_err(|_| "write a size such as 500, 64KiB or 2GiB".to_owned())
}

/// Reads a duration such as `10s`. The error says how to write one.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text).map_err(|_| "write a duration such as 500ms, 10s, 5m, 2h or 7d".to_owned())
}

/// `512 B`, `1.5 GiB`.
pub fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

/// Formats a time in UTC, as RFC 3339.
pub fn time(time: impl Into<SystemTime>) -> String {
    humantime::format_rfc3339_seconds(time.into()).to_string()
}

/// `1 file`, `2 files`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
