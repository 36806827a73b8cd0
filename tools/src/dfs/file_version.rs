//! Files as they were when they were listed, so that a folder that is swapped meanwhile is never read half old, half new.

use std::ops::Range;

use anyhow::ensure;
use chunkmill_dfs::{Client, Entry, FileDescription, Reader};
use chunkmill_dfs_client::BatchExt;
use chunkmill_dfs_client::ReadExt;
use chunkmill_task::file::InputFile;

use super::remote;

/// One version of a file, which can be read whatever happens to its name, for as long as the trash keeps it.
pub struct FileVersion<'a> {
    client: &'a Client,
    pub file: FileDescription,
}

impl<'a> FileVersion<'a> {
    /// The current versions of the files that the patterns match.
    pub async fn of_matches(client: &'a Client, patterns: &[String]) -> anyhow::Result<Vec<Self>> {
        Self::of_all(client, &remote::expand_to_files(client, patterns).await?).await
    }

    pub async fn of_all(client: &'a Client, files: &[Entry]) -> anyhow::Result<Vec<Self>> {
        let paths: Vec<_> = files.iter().map(|listed| listed.path.clone()).collect();
        let pin = |(file, listed): (FileDescription, &Entry)| {
            let is_same = (file.modified, file.length) == (listed.modified, listed.size);
            let has_grown = file.appended && file.modified >= listed.modified && file.length > listed.size;
            // Any version of a lone file will do.
            let as_listed = files.len() == 1 || is_same || has_grown;
            ensure!(as_listed, "{} was replaced while the files were being listed; run this again", file.path);
            Ok(Self { client, file })
        };
        client.describe_each(&paths).await?.into_iter().zip(files).map(pin).collect()
    }

    /// Reads them end to end.
    pub fn joined(client: &Client, versions: &[Self]) -> Reader {
        client.read_files(versions.iter().map(|version| &version.file))
    }

    pub fn whole(&self) -> Reader {
        self.client.read_described(&self.file)
    }

    /// For a format that reads from the end, on a thread that may block.
    pub fn random_access(&self) -> InputFile {
        chunkmill_mapreduce_client::blocking_file(self.client, self.file.clone())
    }

    pub fn part(&self, range: Range<u64>) -> Reader {
        self.whole().range(range)
    }
}
