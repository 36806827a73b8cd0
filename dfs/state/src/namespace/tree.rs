//! Folders and their entries. All folders share one map sorted by (folder, name), so an entry costs the same in a
//! folder of one file as in one of a million.

use alloc::vec::Vec;
use core::ops::ControlFlow;

use chunkmill_state::{Digest, DigestHasher, DigestedMap};
use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::inode::{FileInode, FolderId, FolderInode, Inode, PathBounds};
use crate::{DfsPath, Entry, EntryKind, Hidden, Timestamp, Usage, is_hidden};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct InodeTree {
    names: DigestedMap<(FolderId, CompactString), Inode>,
    folders: DigestedMap<FolderId, FolderInode>,
    /// Folders that have been removed from the tree, and are freed in steps.
    pending_deletion: DigestedMap<FolderId, ()>,
    last_folder: FolderId,
}

/// Called for each entry of a walk, and may end the walk.
pub(crate) type WalkVisitor<'a> = dyn FnMut(DfsPath, &Inode) -> ControlFlow<()> + 'a;

impl Default for InodeTree {
    fn default() -> Self {
        let mut folders = DigestedMap::default();
        folders.insert(Self::ROOT, FolderInode::default());
        Self {
            names: DigestedMap::default(),
            folders,
            pending_deletion: DigestedMap::default(),
            last_folder: Self::ROOT,
        }
    }
}

impl Digest for InodeTree {
    fn feed(&self, hasher: &mut DigestHasher) {
        self.names.feed(hasher.add(&self.last_folder));
        self.folders.feed(hasher);
        self.pending_deletion.feed(hasher);
    }
}

impl InodeTree {
    pub const ROOT: FolderId = FolderId(0);

    pub fn folder(&self, id: FolderId) -> &FolderInode {
        self.folders.get(&id).expect("a folder's record outlives its name")
    }

    pub fn edit_folder(&mut self, id: FolderId, edit: impl FnOnce(&mut FolderInode)) {
        self.folders.edit(&id, edit).expect("a folder's record outlives its name");
    }

    pub fn new_folder(&mut self, modified: Timestamp) -> FolderId {
        self.last_folder.0 += 1;
        self.folders.insert(self.last_folder, FolderInode { modified, ..FolderInode::default() });
        self.last_folder
    }

    pub fn get(&self, folder: FolderId, name: &str) -> Option<&Inode> {
        self.names.get(&(folder, name.into()))
    }

    /// What these names lead to from `top`.
    pub fn descend<'a, 'n>(&'a self, top: &'a Inode, mut names: impl Iterator<Item = &'n str>) -> Option<&'a Inode> {
        names.try_fold(top, |inode, name| match inode {
            Inode::Folder(folder) => self.get(*folder, name),
            Inode::File(_) => None,
        })
    }

    /// Swaps a file's record for one of the same length.
    pub fn rewrite(&mut self, folder: FolderId, name: &str, file: FileInode) {
        self.names.insert((folder, name.into()), Inode::File(file));
    }

    /// For changes that keep the file's length.
    pub fn edit_file<R>(&mut self, folder: FolderId, name: &str, edit: impl FnOnce(&mut FileInode) -> R) -> Option<R> {
        self.names.edit(&(folder, name.into()), |inode| match inode {
            Inode::File(file) => Some(edit(file)),
            Inode::Folder(_) => None,
        })?
    }

    /// Calls `grow` on the file at the end of `make_ancestors`, updates the totals of the folders above, and returns the growth.
    pub fn lengthen(
        &mut self,
        make_ancestors: &[(FolderId, &str)],
        now: Timestamp,
        grow: impl FnOnce(&mut FileInode),
    ) -> Usage {
        let grow = |file: &mut FileInode| {
            let before = file.length();
            grow(file);
            file.length() - before
        };
        let bytes = make_ancestors.last().and_then(|&(parent, name)| self.edit_file(parent, name, grow));
        let added = Usage { bytes: bytes.expect("the file was found"), ..Usage::default() };
        for &(id, _) in make_ancestors {
            self.edit_folder(id, |folder| {
                folder.contents += added;
                folder.last_arrival = now;
            });
        }
        added
    }

    /// Every file, in the main tree or not.
    pub fn files(&self) -> impl Iterator<Item = (&(FolderId, CompactString), &FileInode)> {
        self.names.iter().filter_map(|(key, inode)| match inode {
            Inode::File(file) => Some((key, file)),
            Inode::Folder(_) => None,
        })
    }

    /// A folder's entries in byte order, from the name `from` on.
    pub fn children(&self, folder: FolderId, from: &str) -> impl Iterator<Item = (&str, &Inode)> + use<'_> {
        let entries = self.names.iter_from(&(folder, from.into()));
        entries.take_while(move |((parent, _), _)| *parent == folder).map(|((_, name), inode)| (name.as_str(), inode))
    }

    /// A folder's entries below the name `before`, from the highest down.
    pub fn children_before(&self, folder: FolderId, before: &str) -> impl Iterator<Item = (&str, &Inode)> + use<'_> {
        let entries = self.names.iter_before(&(folder, before.into()));
        entries.take_while(move |((parent, _), _)| *parent == folder).map(|((_, name), inode)| (name.as_str(), inode))
    }

    pub fn usage(&self, inode: &Inode) -> Usage {
        match inode {
            Inode::File(file) => Usage { files: 1, folders: 0, bytes: file.length() },
            Inode::Folder(id) => {
                let contents = self.folder(*id).contents;
                Usage { folders: contents.folders + 1, ..contents }
            }
        }
    }

    pub fn reach(&self, inode: &Inode) -> PathBounds {
        match inode {
            Inode::File(_) => PathBounds::default(),
            Inode::Folder(id) => self.folder(*id).reach,
        }
    }

    pub fn entry(&self, path: DfsPath, inode: &Inode) -> Entry {
        let (kind, size, modified, replicas) = match inode {
            Inode::File(file) => (EntryKind::File, file.length(), file.modified, file.replicas()),
            Inode::Folder(id) => (EntryKind::Folder, 0, self.folder(*id).modified, 0),
        };
        Entry { path, kind, size, modified, replicas }
    }

    /// Adds `inode` under an unused name. `make_ancestors` pairs each folder from the root down with the next name on the path.
    pub fn link(&mut self, make_ancestors: &[(FolderId, &str)], inode: Inode, now: Timestamp) -> Usage {
        let (usage, mut reach) = (self.usage(&inode), self.reach(&inode));
        let &(parent, name) = make_ancestors.last().expect("the root has no name");
        for &(id, name) in make_ancestors.iter().rev() {
            reach = PathBounds { depth: reach.depth + 1, bytes: reach.bytes + 1 + name.len() };
            self.edit_folder(id, |folder| {
                folder.contents += usage;
                folder.last_arrival = now;
                folder.reach = PathBounds {
                    depth: folder.reach.depth.max(reach.depth),
                    bytes: folder.reach.bytes.max(reach.bytes),
                };
                if id == parent {
                    folder.modified = now;
                }
            });
        }
        self.names.insert((parent, name.into()), inode);
        usage
    }

    pub fn unlink(&mut self, make_ancestors: &[(FolderId, &str)], now: Timestamp) -> Option<(Inode, Usage)> {
        let &(parent, name) = make_ancestors.last()?;
        let inode = self.names.remove(&(parent, name.into()))?;
        let usage = self.usage(&inode);
        for &(id, _) in make_ancestors {
            self.edit_folder(id, |folder| {
                folder.contents -= usage;
                if folder.contents == Usage::default() {
                    folder.reach = PathBounds::default();
                }
                if id == parent {
                    folder.modified = now;
                }
            });
        }
        Some((inode, usage))
    }

    pub fn delete_later(&mut self, folder: FolderId) {
        self.pending_deletion.insert(folder, ());
    }

    pub fn pending_deletion(&self) -> impl Iterator<Item = FolderId> {
        self.pending_deletion.iter().map(|(folder, ())| *folder)
    }

    pub fn has_pending_deletion(&self) -> bool {
        !self.pending_deletion.is_empty()
    }

    /// Takes one entry out of a removed folder, or frees the folder if it is empty.
    pub fn take_pending_deletion(&mut self) -> Option<Inode> {
        let &(folder, ()) = self.pending_deletion.iter().next()?;
        let first = self.children(folder, "").next().map(|(name, _)| (folder, name.into()));
        if first.is_none() {
            self.pending_deletion.remove(&folder);
            self.folders.remove(&folder);
        }
        self.names.remove(&first?)
    }

    /// Visits all under `folder` in the byte order of whole paths, starting past the relative path `after`.
    ///
    /// That order is not the order of names: `a`, `a.txt`, `a/b`. So a folder waits on a stack until the names pass it.
    pub fn walk(
        &self,
        folder: FolderId,
        path: &DfsPath,
        hidden: Hidden,
        after: &str,
        visit: &mut WalkVisitor,
    ) -> ControlFlow<()> {
        let shown = |name: &str| hidden == Hidden::Include || !is_hidden(name);
        let (first, deeper) = after.split_once('/').unwrap_or((after, ""));
        // The folders that the cursor has passed without finishing them.
        let unfinished = first.match_indices(|next| next < '/').map(|(end, _)| (&first[..end], ""));
        let mut waiting: Vec<(&str, FolderId, &str)> = Vec::new();
        for (name, after) in unfinished.chain([(first, deeper)]) {
            if let Some(&Inode::Folder(id)) = self.get(folder, name).filter(|_| shown(name)) {
                waiting.push((name, id, after));
            }
        }
        for (name, inode) in self.children(folder, after).filter(|(name, _)| *name != after && shown(name)) {
            let passed = |waiter: &str| name.strip_prefix(waiter).is_none_or(|rest| rest > "/");
            while let Some((waiter, id, after)) = waiting.pop_if(|(waiter, ..)| passed(waiter)) {
                self.walk(id, &path.child(waiter), hidden, after, visit)?;
            }
            visit(path.child(name), inode)?;
            if let Inode::Folder(id) = inode {
                waiting.push((name, *id, ""));
            }
        }
        waiting
            .into_iter()
            .rev()
            .try_for_each(|(name, id, after)| self.walk(id, &path.child(name), hidden, after, visit))
    }

    #[cfg(test)]
    pub fn records(&self) -> usize {
        self.names.len() + self.folders.len()
    }
}
