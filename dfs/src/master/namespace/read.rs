//! Questions about files and folders.

use std::ops::ControlFlow;

use super::{
    Namespace,
    inode::{File, FolderId, Inode},
    tree::Tree,
};
use crate::{
    DfsPath, Entry, FileDescription, Hidden, Member, Page, PathError, Place, Refusal, Usage,
    path::opening,
    pattern,
    protocol::{Read, Response},
};

/// Bounds both the time for which a listing holds up changes and, even with the longest paths, its size.
const PAGE_WEIGHT: usize = 2048;
/// Each page of matches costs a whole expansion, so those pages are as large as a message comfortably carries.
const GLOB_PAGE_BYTES: usize = 8 << 20;

impl Namespace {
    pub(super) fn root_of(&self, place: &Place) -> Result<FolderId, Refusal> {
        place
            .hold
            .map_or(Ok(self.top.unwrap_or(Tree::ROOT)), |hold| self.holds.root(hold).ok_or(Refusal::HoldGone(hold)))
    }

    pub(super) fn find(&self, place: &Place) -> Result<Inode, Refusal> {
        let root = Inode::Folder(self.root_of(place)?);
        let found = place.path.names().try_fold(&root, |inode, name| match inode {
            Inode::Folder(folder) => self.tree.get(*folder, name),
            Inode::File(_) => None,
        });
        found.cloned().ok_or_else(|| Refusal::NotFound(place.clone()))
    }

    pub(super) fn find_file(&self, place: &Place) -> Result<File, Refusal> {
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

    /// Walks until the entries weigh `limit`, and always takes the first.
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

    /// What a pattern matches in the main tree, in byte order. Matching nothing is refused.
    pub fn glob(&self, pattern: &str) -> Result<Vec<Entry>, Refusal> {
        let needs_folder = |path: &str| path.ends_with('/') || path.ends_with("/.");
        if !pattern::is_pattern(pattern) {
            let entry = self.stat(&DfsPath::parse(pattern)?.into())?;
            if needs_folder(pattern) && !entry.is_folder() {
                return Err(Refusal::NotAFolder(entry.path.into()));
            }
            return Ok(vec![entry]);
        }
        if !pattern.starts_with('/') {
            return Err(PathError::Relative(opening(pattern)).into());
        }
        let place = |path: &str| DfsPath::parse(path).ok().map(Place::from);
        let find = |path: &str| self.find(&place(path)?).ok();
        let names = |folder: &str, prefix: &str| match find(folder) {
            Some(Inode::Folder(folder)) => {
                let names = self.tree.children(folder, prefix).map(|(name, _)| name);
                names.take_while(|name| name.starts_with(prefix)).map(str::to_owned).collect()
            }
            _ => Vec::new(),
        };
        let exists =
            |path: &str| find(path).is_some_and(|inode| matches!(inode, Inode::Folder(_)) || !needs_folder(path));
        let paths = pattern::expand(pattern, exists, names)?;
        let mut entries: Vec<Entry> = paths.iter().filter_map(|path| self.stat(&place(path)?).ok()).collect();
        // Resolving ".." may have brought paths together.
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        entries.dedup();
        if entries.is_empty() { Err(Refusal::NoMatch(pattern.to_owned())) } else { Ok(entries) }
    }

    fn glob_page(&self, pattern: &str, after: Option<&DfsPath>) -> Result<Page<Entry>, Refusal> {
        let mut matches = self.glob(pattern)?.into_iter().filter(|entry| Some(&entry.path) > after).peekable();
        let (mut items, mut bytes) = (Vec::new(), 0);
        while let Some(entry) = matches.next_if(|_| bytes < GLOB_PAGE_BYTES) {
            bytes += size_of::<Entry>() + entry.path.as_str().len();
            items.push(entry);
        }
        let next = matches.next().and(items.last()).map(|last| last.path.clone());
        Ok(Page { items, next })
    }

    pub(crate) fn answer(&self, asker: &Member, read: &Read) -> Result<Response, Refusal> {
        Ok(match read {
            Read::Stat(place) => Response::Entry(self.stat(place)?),
            Read::Describe(place) => Response::File(self.describe(place)?),
            Read::StatEach(paths) => Response::Entries(self.stat_each(paths)?),
            Read::DescribeEach(paths) => Response::Files(self.describe_each(paths)?),
            Read::Usage(place) => Response::Usage(self.usage(place)?),
            Read::List { place, after } => Response::Entries(self.list(place, after.as_ref(), PAGE_WEIGHT)?),
            Read::Walk { place, hidden, after } => {
                Response::Entries(self.walk(place, *hidden, after.as_ref(), PAGE_WEIGHT)?)
            }
            Read::WalkFiles { place, hidden, after } => {
                Response::Files(self.walk_files(place, *hidden, after.as_ref(), PAGE_WEIGHT)?)
            }
            Read::Glob { pattern, after } => Response::Entries(self.glob_page(pattern, after.as_ref())?),
            Read::Attribute { place, key } => Response::Attribute(self.attribute(place, key)?),
            Read::Trash { after } => Response::Trash(self.trash_for(asker, after.as_ref()).take(PAGE_WEIGHT).collect()),
            Read::Object(read) => Response::Object(self.read_object(&asker.name, read)?),
            Read::Settings => Response::Settings(self.settings),
            Read::Members => Response::Members(self.members().cloned().collect()),
        })
    }
}

fn cursor_within<'a>(place: &Place, after: Option<&'a DfsPath>) -> Result<&'a str, Refusal> {
    let Some(after) = after else { return Ok("") };
    after.relative_to(&place.path).ok_or_else(|| Refusal::Invalid(format!("the cursor {after} is not under {place}")))
}
