//! Sets, lists and clears the quotas of folders.

use chunkmill_dfs_protocol::{MetadataRequest, NamespaceQuery};
use chunkmill_dfs_state::{Change, DfsPath, Quota, QuotaStatus};

use crate::{Client, Error, ask};

/// Quotas. Only administrators change them.
#[easy_ext::ext(QuotaExt)]
pub impl Client {
    /// The quotas that the caller may see, in order of path.
    async fn quotas(&self) -> Result<Vec<QuotaStatus>, Error> {
        let (mut all, mut after) = (Vec::new(), None);
        loop {
            let page = ask!(self, MetadataRequest::Read(NamespaceQuery::Quotas { after }), Quotas)?;
            all.extend(page.items);
            after = page.next;
            if after.is_none() {
                return Ok(all);
            }
        }
    }

    /// Sets the limits that `quota` has, and keeps any other.
    async fn set_quota(&self, path: &DfsPath, quota: Quota) -> Result<(), Error> {
        self.change(Change::SetQuota { path: path.clone(), quota }).await.map(drop)
    }

    /// Lifts the limit on space, that on files, or both.
    async fn clear_quota(&self, path: &DfsPath, space: bool, files: bool) -> Result<(), Error> {
        self.change(Change::ClearQuota { path: path.clone(), space, files }).await.map(drop)
    }
}
