//! Parquet files as `dfs cat --text`, `head` and `stat` show them.

use std::io;
use std::time::Duration;

use anyhow::anyhow;
use chunkmill_common::task::blocking;
use chunkmill_parquet::internal::{FileSummary, write_rows};
use chunkmill_task::file::{InputFile, is_parquet};

use super::file_version::FileVersion;
use crate::cli::Stdout;

/// `stat` must answer even while a file's nodes do not.
const FIRST_READ_TIMEOUT: Duration = Duration::from_secs(3);

/// Prints rows as JSON Lines. It blocks.
pub fn print_rows(file: &InputFile, most_rows: u64) -> io::Result<()> {
    // A closed pipe must stay recognisable.
    let as_io = |error: chunkmill_task::error::Error| error.downcast().map_or_else(io::Error::other, |error| *error);
    write_rows(file, most_rows, &mut Stdout::default()).map_err(as_io)
}

/// `None` if the file is not Parquet.
pub async fn summary(version: &FileVersion<'_>) -> anyhow::Result<Option<FileSummary>> {
    let start = tokio::time::timeout(FIRST_READ_TIMEOUT, version.part(0..8).next()).await??;
    if !start.is_some_and(|start| is_parquet(&start)) {
        return Ok(None);
    }
    let file = version.random_access();
    blocking(move || FileSummary::read(&file)).await.map(Some).map_err(|cause| anyhow!(cause))
}
