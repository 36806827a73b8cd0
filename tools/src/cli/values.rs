//! Parsers for values that the options of several commands take.

use std::path::PathBuf;

use chunkmill_dfs::Settings;
use chunkmill_dfs_protocol::uri;
use clap::builder::{PathBufValueParser, TypedValueParser};

/// Takes any path, UTF-8 or not, but no URI.
pub fn local_path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| uri::refuse(&path.to_string_lossy()).map(|()| path))
}

/// Takes a cluster setting written `KEY=VALUE`.
pub fn setting(text: &str) -> anyhow::Result<(String, String)> {
    Settings::parse([text])?;
    let (key, value) = text.split_once('=').unwrap_or_default();
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}
