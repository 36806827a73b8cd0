//! Requests that cover many paths at once, for commands that handle whole trees.

use chunkmill_dfs_protocol::{MetadataRequest, NamespaceQuery};
use chunkmill_dfs_state::{BATCH_PATHS, Change, DfsPath, Entry, FileDescription, HoldId, IfExists};

use crate::{Client, Error, ask};

/// Looking up or publishing many paths in few requests.
#[easy_ext::ext(BatchExt)]
pub impl Client {
    /// As [`Client::describe`], for many files in few requests.
    async fn describe_each(&self, paths: &[DfsPath]) -> Result<Vec<FileDescription>, Error> {
        let mut files = Vec::with_capacity(paths.len());
        while files.len() < paths.len() {
            let batch = paths[files.len()..].iter().take(BATCH_PATHS).cloned().collect();
            let page = ask!(self, MetadataRequest::Read(NamespaceQuery::DescribeEach(batch)), Files)?;
            if page.items.is_empty() {
                return Err(Error::UnexpectedAnswer);
            }
            files.extend(page.items);
        }
        Ok(files)
    }

    /// As [`Client::try_stat`], for many paths in few requests.
    async fn try_stat_each(&self, paths: &[DfsPath]) -> Result<Vec<Option<Entry>>, Error> {
        let mut entries = Vec::with_capacity(paths.len());
        for batch in paths.chunks(BATCH_PATHS) {
            let found = ask!(self, MetadataRequest::Read(NamespaceQuery::StatEach(batch.to_vec())), Entries)?;
            let mut found = found.items.into_iter().peekable();
            entries.extend(batch.iter().map(|path| found.next_if(|entry| entry.path == *path)));
        }
        Ok(entries)
    }

    /// Moves each of these out of a hold, to the same path in the main tree. Thousands move in one step.
    async fn publish(&self, hold: HoldId, paths: &[DfsPath], if_exists: IfExists) -> Result<(), Error> {
        for batch in paths.chunks(BATCH_PATHS) {
            self.change(Change::Publish { hold, paths: batch.to_vec(), if_exists }).await?;
        }
        Ok(())
    }
}
