//! The quotas by path, and what each one's folder has in the trash.
//!
//! The trash does not count against a quota, so that removing a file always makes room. Writing and removing in turn
//! would then fill the disks, so each folder's trash has an allowance of its own, beyond which the oldest entries go.

use chunkmill_state::{Digest, DigestHasher, DigestedMap, PagedMap};
use serde::{Deserialize, Serialize};

use crate::{DfsPath, HoldId, Quota, QuotaUse};

/// A quota belongs to a path, as a grant does. It thus outlasts the folder, which its user may remove or replace.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct QuotaTable {
    by_path: DigestedMap<DfsPath, FolderQuota>,
    /// The paths whose trash is over its allowance.
    excess_trash: PagedMap<DfsPath, ()>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct FolderQuota {
    quota: Quota,
    trash_allowance: Quota,
    /// What has been removed from the folder since it got its quota, oldest first.
    trash: PagedMap<HoldId, QuotaUse>,
    trash_total: QuotaUse,
}

impl Digest for FolderQuota {
    fn feed(&self, hasher: &mut DigestHasher) {
        hasher.add(&(self.quota, self.trash_allowance, self.trash_total, self.trash.len()));
    }
}

impl Digest for QuotaTable {
    fn feed(&self, hasher: &mut DigestHasher) {
        if !self.is_empty() {
            self.by_path.feed(hasher);
        }
    }
}

impl QuotaTable {
    pub fn is_empty(&self) -> bool {
        self.by_path.is_empty()
    }

    pub fn len(&self) -> usize {
        self.by_path.len()
    }

    pub fn get(&self, path: &DfsPath) -> Option<Quota> {
        self.by_path.get(path).map(|folder| folder.quota)
    }

    /// The paths that have a quota, in order.
    pub fn paths_after(&self, cursor: Option<&DfsPath>) -> impl Iterator<Item = &DfsPath> + use<'_> {
        self.by_path.iter_after(cursor).map(|(path, _)| path)
    }

    /// Those of `path` and the folders above it that have a quota.
    pub fn at_or_above(&self, path: &DfsPath) -> impl Iterator<Item = DfsPath> {
        let first = (!self.is_empty()).then(|| path.clone());
        core::iter::successors(first, DfsPath::parent).filter(|path| self.by_path.get(path).is_some())
    }

    /// The paths under `top` that have a quota.
    pub fn below(&self, top: &DfsPath) -> impl Iterator<Item = DfsPath> {
        // Only with its slash is a subtree contiguous: `/a.b` sorts between `/a` and `/a/b`.
        self.paths_after(Some(&top.child(""))).take_while(|path| path.starts_with(top)).cloned()
    }

    /// The trash may hold as much as the quota allows, and at least all that is in the folder and its trash now. So
    /// setting a quota empties no trash, and a folder that is removed whole can always be brought back.
    pub fn set(&mut self, path: &DfsPath, quota: Quota, used: QuotaUse) {
        let earlier = self.by_path.remove(path).unwrap_or_default();
        self.excess_trash.remove(path);
        if quota != Quota::default() {
            let trash_allowance = quota.at_least(used + earlier.trash_total);
            self.by_path.insert(path.clone(), FolderQuota { quota, trash_allowance, ..earlier });
        }
    }

    /// Notes that `size` has been removed from `from` into this hold.
    pub fn add_trash(&mut self, from: &DfsPath, hold: HoldId, size: QuotaUse) {
        self.edit_trash(from, |path, folder| {
            // The folder itself does not count against its own quota, but no entry of the trash is free.
            let size = if path == from && size.files > 1 { size - QuotaUse::FOLDER } else { size };
            folder.trash.insert(hold, size);
            folder.trash_total = folder.trash_total + size;
        });
    }

    /// Notes that `size`, a part of what was removed from `from`, has been brought back.
    pub fn shrink_trash(&mut self, from: &DfsPath, hold: HoldId, size: QuotaUse) {
        self.edit_trash(from, |_, folder| {
            if let Some(entry) = folder.trash.get_mut(&hold) {
                folder.trash_total = folder.trash_total - *entry + (*entry - size);
                *entry = *entry - size;
            }
        });
    }

    pub fn forget_trash(&mut self, from: &DfsPath, hold: HoldId) {
        self.edit_trash(from, |_, folder| {
            folder.trash_total = folder.trash_total - folder.trash.remove(&hold).unwrap_or_default();
        });
    }

    /// The oldest entry of some folder's trash that is over its allowance.
    pub fn next_excess_trash(&self) -> Option<HoldId> {
        let (path, ()) = self.excess_trash.iter().next()?;
        self.by_path.get(path)?.trash.iter().next().map(|(hold, _)| *hold)
    }

    fn edit_trash(&mut self, from: &DfsPath, edit: impl Fn(&DfsPath, &mut FolderQuota)) {
        for path in alloc::vec::Vec::from_iter(self.at_or_above(from)) {
            let is_excess = self.by_path.edit(&path, |folder| {
                edit(&path, folder);
                folder.trash_allowance.is_exceeded_by(folder.trash_total)
            });
            if is_excess == Some(true) {
                self.excess_trash.insert(path, ());
            } else {
                self.excess_trash.remove(&path);
            }
        }
    }
}
