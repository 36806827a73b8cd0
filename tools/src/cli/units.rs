//! Sizes, durations, times and counts as people write and read them.

use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use chunkmill_dfs::Settings;

/// A value parser for options such as `--split-size 64MiB`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    text.parse().map(|size: ByteSize| size.0).map_err(|_| "write a size such as 500, 64KiB or 2GiB".to_owned())
}

/// A value parser for options such as `--timeout 10s`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text).map_err(|_| "write a duration such as 500ms, 10s, 5m, 2h or 7d".to_owned())
}

/// A value parser for a setting written `KEY=VALUE`.
pub fn parse_setting(text: &str) -> anyhow::Result<(String, String)> {
    Settings::parse([text])?;
    let (key, value) = text.split_once('=').unwrap_or_default();
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

/// In UTC, as RFC 3339 has it.
pub fn time(time: impl Into<SystemTime>) -> String {
    humantime::format_rfc3339_seconds(time.into()).to_string()
}

/// `1 file`, `2 files`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
