//! The main tree as a user sees it: the granted paths, and above them only the folders that lead there.

use alloc::vec;

use super::Namespace;
use super::inode::Inode;
use super::tree::InodeTree;
use crate::{DfsPath, Grants, Place};

impl Namespace {
    /// A copy-on-write view that holds only what these grants allow. Everything else is absent from it, so listings,
    /// walks, totals and patterns need no access checks of their own.
    pub fn seen_by(&self, grants: &Grants) -> Self {
        let mut view = Self { tree: self.tree.clone(), ..Self::default() };
        view.top = Some(view.tree.new_folder(self.now));
        let mut ways = vec![DfsPath::root()];
        for prefix in grants.outermost() {
            let place = Place::from(prefix);
            match self.find(&place) {
                _ if prefix.is_root() => return Self { top: Some(InodeTree::ROOT), ..view },
                Ok(inode) => view.attach(&place, inode),
                Err(_) => {}
            }
            ways.extend(core::iter::successors(prefix.parent(), DfsPath::parent));
        }
        let modified = |place: &Place| match self.find(place) {
            Ok(Inode::Folder(id)) => Some(self.tree.folder(id).modified),
            _ => None,
        };
        // Deeper folders go first, since making one changes the time of the folder that it is in.
        ways.sort_by(|a, b| b.cmp(a));
        ways.dedup();
        for place in ways.into_iter().map(Place::from) {
            if let Some(modified) = modified(&place)
                && let Ok(Inode::Folder(id)) = view.make_folders(&place).and_then(|()| view.find(&place))
            {
                view.tree.edit_folder(id, |folder| folder.modified = modified);
            }
        }
        view
    }
}
