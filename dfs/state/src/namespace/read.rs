//! Queries about files and folders: stat, listings and walks.

use alloc::vec::Vec;
use core::ops::ControlFlow;

use super::Namespace;
use super::inode::{FileInode, FolderId, Inode};
use super::tree::InodeTree;
use crate::{BadRequest, DfsPath, Entry, FileDescription, Hidden, Page, Place, Refusal, Usage};

impl Namespace {
    pub(crate) fn root_of(&self, place: &Place) -> Result<FolderId, Refusal> {
        place.hold.map_or(Ok(self.top.unwrap_or(InodeTree::ROOT)), |hold| {
            self.holds.root(hold).ok_or(Refusal::HoldGone(hold))
        })
    }

    pub(crate) fn find(&self, place: &Place) -> Result<Inode, Refusal> {
        let root = Inode::Folder(self.root_of(place)?);
        self.tree.descend(&root, place.path.names()).cloned().ok_or_else(|| Refusal::NotFound(place.clone()))
    }

    pub(crate) fn find_file(&self, place: &Place) -> Result<FileInode, Refusal> {
        match self.find(place)? {
            Inode::File(file) => Ok(file),
            Inode::Folder(_) => Err(Refusal::IsAFolder(place.clone())),
        }
    }

    pub fn stat(&self, place: &Place) -> Result<Entry, Refusal> {
        Ok(self.tree.entry(place.path.clone(), &self.find(place)?))
    }

    pub fn describe(&self, place: &Place) -> Result<FileDescription, Refusal> {
        Ok(self.find_file(place)?.describe(place.path.clone()))
    }

    pub fn usage(&self, place: &Place) -> Result<Usage, Refusal> {
        Ok(self.tree.usage(&self.find(place)?))
    }

    pub fn attribute(&self, place: &Place, key: &str) -> Result<Option<Vec<u8>>, Refusal> {
        Ok(match self.find(place)? {
            Inode::File(file) => file.attributes().get(key).cloned(),
            Inode::Folder(id) => self.tree.folder(id).attributes.get(key).cloned(),
        })
    }

    /// A folder's entries by name. A file lists itself.
    pub fn list(&self, place: &Place, after: Option<&DfsPath>, limit: usize) -> Result<Page<Entry>, Refusal> {
        let Inode::Folder(folder) = self.find(place)? else {
            return self.walk(place, Hidden::Include, after, limit);
        };
        let after = cursor_within(place, after)?;
        let mut children = self.tree.children(folder, after).filter(|(name, _)| *name != after);
        let entry = |(name, inode)| self.tree.entry(place.path.child(name), inode);
        let items: Vec<Entry> = children.by_ref().take(limit.max(1)).map(entry).collect();
        let next = children.next().and(items.last()).map(|last| last.path.clone());
        Ok(Page { items, next })
    }

    /// The names in a folder, in byte order from `first` on. It is empty if `place` is not a folder.
    pub fn names(&self, place: &Place, first: &str) -> impl Iterator<Item = &str> + use<'_> {
        let folder = if let Ok(Inode::Folder(folder)) = self.find(place) { Some(folder) } else { None };
        folder.map(|folder| self.tree.children(folder, first)).into_iter().flatten().map(|(name, _)| name)
    }

    /// Everything under a folder, in the byte order of the paths. A file yields itself.
    pub fn walk(
        &self,
        place: &Place,
        hidden: Hidden,
        after: Option<&DfsPath>,
        limit: usize,
    ) -> Result<Page<Entry>, Refusal> {
        self.gather(place, hidden, after, limit, |_| 1, |path, inode| Some(self.tree.entry(path, inode)))
    }

    /// As [`Self::walk`], for files alone. Folders and extents count towards `limit`.
    pub fn walk_files(
        &self,
        place: &Place,
        hidden: Hidden,
        after: Option<&DfsPath>,
        limit: usize,
    ) -> Result<Page<FileDescription>, Refusal> {
        self.gather(place, hidden, after, limit, Inode::weight, |path, inode| match inode {
            Inode::File(file) => Some(file.describe(path)),
            Inode::Folder(_) => None,
        })
    }

    /// Walks until the entries' weights add up to `limit`, but always takes at least one entry.
    pub(super) fn gather<T>(
        &self,
        place: &Place,
        hidden: Hidden,
        after: Option<&DfsPath>,
        limit: usize,
        weigh: impl Fn(&Inode) -> usize,
        item: impl Fn(DfsPath, &Inode) -> Option<T>,
    ) -> Result<Page<T>, Refusal> {
        let mut page = Page { items: Vec::new(), next: None };
        let folder = match self.find(place)? {
            Inode::Folder(folder) => folder,
            file => {
                page.items.extend(item(place.path.clone(), &file).filter(|_| after.is_none()));
                return Ok(page);
            }
        };
        let mut weight = 0;
        let _ = self.tree.walk(folder, &place.path, hidden, cursor_within(place, after)?, &mut |path, inode| {
            weight += weigh(inode);
            page.next = (weight >= limit).then(|| path.clone());
            page.items.extend(item(path, inode));
            if page.next.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        Ok(page)
    }
}

fn cursor_within<'a>(place: &Place, after: Option<&'a DfsPath>) -> Result<&'a str, Refusal> {
    let Some(after) = after else { return Ok("") };
    after
        .relative_to(&place.path)
        .ok_or_else(|| BadRequest::CursorOutside { cursor: after.clone(), place: place.clone() }.into())
}
