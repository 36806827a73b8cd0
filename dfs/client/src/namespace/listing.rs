//! Reads the namespace: stat, listings, walks, patterns and the trash.

use chunkmill_dfs_protocol::{MetadataRequest, NamespaceQuery};
use chunkmill_dfs_state::{DfsPath, Entry, FileDescription, Hidden, Page, Place, TrashEntry, Usage};

use crate::{Client, Error, ask};

async fn all_pages<T, F>(page_after: impl Fn(Option<DfsPath>) -> F) -> Result<Vec<T>, Error>
where
    F: Future<Output = Result<Page<T>, Error>>,
{
    let Page { mut items, mut next, .. } = page_after(None).await?;
    while next.is_some() {
        let page = page_after(next).await?;
        items.extend(page.items);
        next = page.next;
    }
    Ok(items)
}

impl Client {
    pub async fn stat(&self, place: impl Into<Place>) -> Result<Entry, Error> {
        ask!(self, MetadataRequest::Read(NamespaceQuery::Stat(place.into())), Entry)
    }

    /// As [`Self::stat`], with `None` for what does not exist.
    pub async fn try_stat(&self, place: impl Into<Place>) -> Result<Option<Entry>, Error> {
        match self.stat(place).await {
            Err(error) if error.is_not_found() => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn describe(&self, file: impl Into<Place>) -> Result<FileDescription, Error> {
        ask!(self, MetadataRequest::Read(NamespaceQuery::Describe(file.into())), File)
    }

    /// CRC-32 of a whole file, as zlib computes it. No data is read.
    pub async fn checksum(&self, file: impl Into<Place>) -> Result<u32, Error> {
        Ok(self.describe(file).await?.checksum())
    }

    /// The totals of a file or a tree, which the master has at hand.
    pub async fn usage(&self, place: impl Into<Place>) -> Result<Usage, Error> {
        ask!(self, MetadataRequest::Read(NamespaceQuery::Usage(place.into())), Usage)
    }

    pub async fn attribute(&self, place: impl Into<Place>, key: &str) -> Result<Option<Vec<u8>>, Error> {
        ask!(
            self,
            MetadataRequest::Read(NamespaceQuery::Attribute { place: place.into(), key: key.to_owned() }),
            Attribute
        )
    }

    /// A folder's entries by name. A file lists itself.
    pub async fn list(&self, place: impl Into<Place>) -> Result<Vec<Entry>, Error> {
        let place = place.into();
        all_pages(|after| self.list_page(&place, after)).await
    }

    pub async fn list_page(&self, place: impl Into<Place>, after: Option<DfsPath>) -> Result<Page<Entry>, Error> {
        ask!(self, MetadataRequest::Read(NamespaceQuery::List { place: place.into(), after }), Entries)
    }

    /// The files and folders under a folder, at any depth, in the byte order of their paths. A file yields itself.
    pub async fn walk(&self, place: impl Into<Place>, hidden: Hidden) -> Result<Vec<Entry>, Error> {
        let place = place.into();
        all_pages(|after| self.walk_page(&place, hidden, after)).await
    }

    pub async fn walk_page(
        &self,
        place: impl Into<Place>,
        hidden: Hidden,
        after: Option<DfsPath>,
    ) -> Result<Page<Entry>, Error> {
        ask!(self, MetadataRequest::Read(NamespaceQuery::Walk { place: place.into(), hidden, after }), Entries)
    }

    /// As [`Self::walk`], for files alone and with their extents.
    pub async fn walk_files(&self, place: impl Into<Place>, hidden: Hidden) -> Result<Vec<FileDescription>, Error> {
        let place = place.into();
        all_pages(|after| self.walk_files_page(&place, hidden, after)).await
    }

    /// A page may be empty and still have a next one.
    pub(crate) async fn walk_files_page(
        &self,
        place: impl Into<Place>,
        hidden: Hidden,
        after: Option<DfsPath>,
    ) -> Result<Page<FileDescription>, Error> {
        ask!(self, MetadataRequest::Read(NamespaceQuery::WalkFiles { place: place.into(), hidden, after }), Files)
    }

    /// What a pattern with `*`, `**`, `?`, `[a-z]` or `{a,b}` matches, in byte order. It is an error if the pattern, or
    /// one of its alternatives, matches nothing.
    ///
    /// A path that exists as typed stands for itself. A wildcard does not match the start of a [hidden](Hidden) name.
    pub async fn glob(&self, pattern: &str) -> Result<Vec<Entry>, Error> {
        all_pages(|after| async move {
            ask!(self, MetadataRequest::Read(NamespaceQuery::Glob { pattern: pattern.to_owned(), after }), Entries)
        })
        .await
    }

    /// The trash by path, and the versions of one path from the oldest on.
    pub async fn trash(&self) -> Result<Vec<TrashEntry>, Error> {
        let mut all: Vec<TrashEntry> = Vec::new();
        loop {
            let after = all.last().map(|last| (last.path.clone(), last.hold));
            let page = ask!(self, MetadataRequest::Read(NamespaceQuery::Trash { after }), Trash)?;
            if page.is_empty() {
                return Ok(all);
            }
            all.extend(page);
        }
    }
}
