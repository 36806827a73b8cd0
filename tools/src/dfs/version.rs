//! Files as they were when they were listed, so that a folder that is swapped meanwhile is never read half old, half new.

use std::ops::Range;

use anyhow::ensure;
use chunkmill_dfs::{Client, Entry, FileDescription, Reader};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::remote;
use super::transfer::REQUESTS_AT_ONCE;

/// One version of a file, which can be read whatever happens to its name, for as long as the trash keeps it.
pub struct Version<'a> {
    client: &'a Client,
    pub file: FileDescription,
}

impl<'a> Version<'a> {
    /// Of the files that the patterns match.
    pub async fn of_matches(client: &'a Client, patterns: &[String]) -> anyhow::Result<Vec<Self>> {
        Self::of_all(client, &remote::expand_to_files(client, patterns).await?).await
    }

    pub async fn of_all(client: &'a Client, files: &[Entry]) -> anyhow::Result<Vec<Self>> {
        let pin = async |listed: &Entry| {
            let file = client.describe(&listed.path).await?;
            // Any version of a lone file will do.
            let as_listed = files.len() == 1 || (file.modified, file.length) == (listed.modified, listed.size);
            ensure!(as_listed, "{} was replaced while the files were being listed; run this again", file.path);
            Ok(Self { client, file })
        };
        stream::iter(files).map(pin).buffered(REQUESTS_AT_ONCE).try_collect().await
    }

    pub fn whole(&self) -> Reader {
        self.client.read_described(&self.file)
    }

    pub fn part(&self, range: Range<u64>) -> Reader {
        self.whole().range(range)
    }
}
