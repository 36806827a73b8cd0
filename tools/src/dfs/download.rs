//! Fetches files into a staging folder.

use std::path::Path;

use anyhow::Context;
use chunkmill_common::durable::{SyncPlan, WriteBehind};
use chunkmill_dfs::{Client, FileDescription};
use chunkmill_dfs_client::ReadExt;

use super::local_target::{StagingFolder, cannot_write, make_file};
use super::transfer::{self, StreamedBytes};
use crate::cli::Progress;

pub struct Download<'a> {
    pub version: &'a FileDescription,
    /// Its name in the staging folder.
    pub staged: &'a Path,
    /// Where it is to go afterwards, which is what errors call it.
    pub target: &'a Path,
}

/// Reads a batch as one stream, and cuts it into its files.
pub async fn fetch(
    client: &Client,
    files: &[Download<'_>],
    staging: &StagingFolder,
    syncs: SyncPlan,
    progress: &Progress,
) -> anyhow::Result<()> {
    let reader = client.read_files(files.iter().map(|file| file.version));
    progress.set_message(files[0].version.path.to_string());
    let plan = |file: &Download| (staging.path_of(file.staged), file.target.to_owned(), file.version.length);
    let files: Vec<_> = files.iter().map(plan).collect();
    let write_all = move |mut pieces: StreamedBytes| {
        files.into_iter().try_for_each(|(staged, target, length)| {
            let written = make_file(&staged).map(WriteBehind::new).and_then(|mut writer| {
                pieces.write_some_to(length, &mut writer)?;
                syncs.after_file(writer.file())
            });
            written.with_context(|| cannot_write(&target))
        })
    };
    transfer::pump(reader, |bytes| progress.inc(bytes), write_all).await?
}
