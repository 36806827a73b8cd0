//! The value parser of paths on this machine.

use std::path::PathBuf;

use chunkmill_dfs_protocol::scheme;
use clap::builder::{PathBufValueParser, TypedValueParser};

/// Takes any path, UTF-8 or not, but no URI.
pub fn local_path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| scheme::refuse(&path.to_string_lossy()).map(|()| path))
}
