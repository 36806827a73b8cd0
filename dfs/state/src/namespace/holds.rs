//! Holds: scratch folders, trash and open writes, their expiry, and the freeing of what they leave behind.

use alloc::borrow::ToOwned;
use alloc::string::String;

use chunkmill_state::{Digest, Hasher, PagedMap, Table};
use serde::{Deserialize, Serialize};

use super::inode::FolderId;
use super::{Namespace, STEP_BUDGET, Touched};
use crate::{DfsPath, HoldId, Refusal, Timestamp, Uptime, Usage, WriteId};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Hold {
    pub expires: Option<Uptime>,
    pub purpose: Purpose,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Purpose {
    Scratch {
        owner: String,
        root: FolderId,
    },
    /// The root has one entry: what was at `from`, under the same name.
    Trash {
        from: DfsPath,
        removed: Timestamp,
        root: FolderId,
    },
    Write {
        owner: String,
    },
}

/// Whose a hold is.
pub enum Keeper<'a> {
    /// A scratch folder or an open write.
    Member(&'a str),
    /// The place of a running job of this member's.
    JobOf(&'a str),
    /// What was removed from this path.
    Trash(&'a DfsPath),
    /// It has ended, for good.
    Nobody,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Holds {
    by_id: Table<HoldId, Hold>,
    by_expiry: PagedMap<(Uptime, HoldId), ()>,
    /// The versions of one path sort from the oldest to the latest.
    pub trash_by_path: PagedMap<(DfsPath, HoldId), ()>,
    pub trash: Usage,
    pub scratch: Usage,
}

impl Digest for Hold {}

impl Digest for Holds {
    fn feed(&self, hasher: &mut Hasher) {
        self.by_id.feed(hasher.add(&(self.trash, self.scratch)));
    }
}

impl Holds {
    pub fn get(&self, id: HoldId) -> Option<&Hold> {
        self.by_id.get(&id)
    }

    pub fn root(&self, id: HoldId) -> Option<FolderId> {
        match self.get(id)?.purpose {
            Purpose::Scratch { root, .. } | Purpose::Trash { root, .. } => Some(root),
            Purpose::Write { .. } => None,
        }
    }

    /// Those of running jobs.
    pub fn roots_without_expiry(&self) -> impl Iterator<Item = FolderId> {
        self.by_id.iter().filter(|(_, hold)| hold.expires.is_none()).filter_map(|(id, _)| self.root(*id))
    }

    /// The running total that this hold's contents count towards.
    pub fn total_for(&mut self, id: HoldId) -> Option<&mut Usage> {
        match self.get(id)?.purpose {
            Purpose::Scratch { .. } => Some(&mut self.scratch),
            Purpose::Trash { .. } => Some(&mut self.trash),
            Purpose::Write { .. } => None,
        }
    }

    fn insert(&mut self, id: HoldId, hold: Hold) {
        if let Some(expires) = hold.expires {
            self.by_expiry.insert((expires, id), ());
        }
        if let Purpose::Trash { from, .. } = &hold.purpose {
            self.trash_by_path.insert((from.clone(), id), ());
        }
        self.by_id.insert(id, hold);
    }

    fn remove(&mut self, id: HoldId) -> Option<Hold> {
        let hold = self.by_id.remove(&id)?;
        if let Some(expires) = hold.expires {
            self.by_expiry.remove(&(expires, id));
        }
        if let Purpose::Trash { from, .. } = &hold.purpose {
            self.trash_by_path.remove(&(from.clone(), id));
        }
        Some(hold)
    }
}

impl Namespace {
    /// Makes an empty hidden folder, which counts as scratch space.
    pub fn create_hold(&mut self, owner: &str, expires: Option<Uptime>) -> HoldId {
        let root = self.tree.new_folder(self.now);
        self.add_hold(expires, Purpose::Scratch { owner: owner.to_owned(), root })
    }

    /// Each scratch folder, with its owner and what it holds. This takes a look at every hold.
    pub fn scratch_folders(&self) -> impl Iterator<Item = (HoldId, &str, Usage)> {
        self.holds.by_id.iter().filter_map(|(id, hold)| match &hold.purpose {
            Purpose::Scratch { owner, root } => Some((*id, owner.as_str(), self.tree.folder(*root).contents)),
            Purpose::Trash { .. } | Purpose::Write { .. } => None,
        })
    }

    /// An id that is yet to be issued is refused, since it may be anybody's a moment later.
    pub fn keeper(&self, id: HoldId) -> Result<Keeper<'_>, Refusal> {
        Ok(match self.holds.get(id) {
            Some(Hold { expires: None, purpose: Purpose::Scratch { owner, .. } }) => Keeper::JobOf(owner),
            Some(Hold { purpose: Purpose::Scratch { owner, .. } | Purpose::Write { owner }, .. }) => {
                Keeper::Member(owner)
            }
            Some(Hold { purpose: Purpose::Trash { from, .. }, .. }) => Keeper::Trash(from),
            None if self.history.issued(id.0) => Keeper::Nobody,
            None => return Err(Refusal::HoldGone(id)),
        })
    }

    pub fn has_hold(&self, id: HoldId) -> bool {
        self.holds.get(id).is_some()
    }

    pub fn set_hold_expiry(&mut self, id: HoldId, expires: Option<Uptime>) -> Result<(), Refusal> {
        let hold = self.holds.remove(id).ok_or(Refusal::HoldGone(id))?;
        self.holds.insert(id, Hold { expires, ..hold });
        Ok(())
    }

    /// Ends a hold at once, if it has not ended. What it held is freed in later steps.
    pub fn drop_hold(&mut self, id: HoldId) {
        if let Some(root) = self.take_hold(id) {
            self.tree.condemn(root);
        }
    }

    pub(super) fn add_hold(&mut self, expires: Option<Uptime>, purpose: Purpose) -> HoldId {
        let id = HoldId(self.history.issue());
        self.holds.insert(id, Hold { expires, purpose });
        id
    }

    /// Ends a hold and hands over its folder, if it has one.
    pub(super) fn take_hold(&mut self, id: HoldId) -> Option<FolderId> {
        self.copies.remove(&id);
        self.uploads.forget(id);
        let root = self.holds.root(id);
        if let Some((root, total)) = root.zip(self.holds.total_for(id)) {
            *total -= self.tree.folder(root).contents;
        }
        if let Purpose::Write { .. } = self.holds.remove(id)?.purpose {
            self.chunks.touch(Touched::Write(WriteId(id.0)));
        }
        root
    }

    fn next_expired(&self, now: Uptime) -> Option<HoldId> {
        let &((expires, id), ()) = self.holds.by_expiry.iter().next()?;
        (expires <= now && !self.in_safe_mode()).then_some(id)
    }

    /// Whether a sweep at `now` would find work.
    pub fn needs_sweep(&self, now: Uptime) -> bool {
        self.tree.has_condemned() || self.next_expired(now).is_some() || self.compaction.needs_sweep(now)
    }

    /// One step of freeing removed trees and ending expired holds.
    pub(super) fn sweep(&mut self) {
        self.compaction.sweep(self.uptime);
        let mut work = 0;
        while work < STEP_BUDGET {
            work += 1;
            if self.tree.has_condemned() {
                if let Some(inode) = self.tree.take_condemned() {
                    work += inode.weight() - 1;
                    self.discard(inode);
                }
            } else if let Some(expired) = self.next_expired(self.uptime) {
                self.drop_hold(expired);
            } else {
                break;
            }
        }
    }
}
