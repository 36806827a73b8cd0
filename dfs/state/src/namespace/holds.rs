//! Holds, which keep data alive outside the main tree: scratch folders, trash and open writes. This file expires them,
//! and frees what they held.

use alloc::borrow::ToOwned;
use alloc::string::String;
use core::time::Duration;

use chunkmill_state::{Digest, DigestHasher, DigestedMap, PagedMap};
use serde::{Deserialize, Serialize};

use super::inode::FolderId;
use super::scratch_totals::ScratchTotals;
use super::{ChunkEvent, Namespace, STEP_BUDGET};
use crate::{DfsPath, HoldId, Refusal, Timestamp, Uptime, Usage, WriteId};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Hold {
    pub expires: Option<Uptime>,
    pub purpose: HoldKind,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum HoldKind {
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

/// Who owns a hold.
pub enum HoldOwner<'a> {
    /// A scratch folder or an open write.
    Member(&'a str),
    /// The scratch folder of a job that this member is running.
    JobOf(&'a str),
    /// What was removed from this path.
    Trash(&'a DfsPath),
    /// The hold has ended.
    Nobody,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Holds {
    by_id: DigestedMap<HoldId, Hold>,
    by_expiry: PagedMap<(Uptime, HoldId), ()>,
    /// The versions of one path sort from the oldest to the latest.
    pub trash_by_path: PagedMap<(DfsPath, HoldId), ()>,
    pub trash: Usage,
    pub scratch: Usage,
}

impl Digest for Hold {}

impl Digest for Holds {
    fn feed(&self, hasher: &mut DigestHasher) {
        self.by_id.feed(hasher.add(&(self.trash, self.scratch)));
    }
}

impl Holds {
    pub fn get(&self, id: HoldId) -> Option<&Hold> {
        self.by_id.get(&id)
    }

    pub fn root(&self, id: HoldId) -> Option<FolderId> {
        match self.get(id)?.purpose {
            HoldKind::Scratch { root, .. } | HoldKind::Trash { root, .. } => Some(root),
            HoldKind::Write { .. } => None,
        }
    }

    /// The root folders of the holds that never expire, which belong to running jobs.
    pub fn roots_without_expiry(&self) -> impl Iterator<Item = FolderId> {
        self.by_id.iter().filter(|(_, hold)| hold.expires.is_none()).filter_map(|(id, _)| self.root(*id))
    }

    fn insert(&mut self, id: HoldId, hold: Hold) {
        if let Some(expires) = hold.expires {
            self.by_expiry.insert((expires, id), ());
        }
        if let HoldKind::Trash { from, .. } = &hold.purpose {
            self.trash_by_path.insert((from.clone(), id), ());
        }
        self.by_id.insert(id, hold);
    }

    fn remove(&mut self, id: HoldId) -> Option<Hold> {
        let hold = self.by_id.remove(&id)?;
        if let Some(expires) = hold.expires {
            self.by_expiry.remove(&(expires, id));
        }
        if let HoldKind::Trash { from, .. } = &hold.purpose {
            self.trash_by_path.remove(&(from.clone(), id));
        }
        Some(hold)
    }
}

impl Namespace {
    /// Makes an empty hidden folder, which counts as scratch space.
    pub fn create_hold(&mut self, owner: &str, expires: Option<Uptime>) -> HoldId {
        let root = self.tree.new_folder(self.now);
        self.add_hold(expires, HoldKind::Scratch { owner: owner.to_owned(), root })
    }

    /// Each scratch folder, with its owner and its usage. This scans every hold.
    pub fn scratch_folders(&self) -> impl Iterator<Item = (HoldId, &str, Usage)> {
        self.holds.by_id.iter().filter_map(|(id, hold)| match &hold.purpose {
            HoldKind::Scratch { owner, root } => Some((*id, owner.as_str(), self.tree.folder(*root).contents)),
            HoldKind::Trash { .. } | HoldKind::Write { .. } => None,
        })
    }

    /// The bytes in a member's scratch folders, those of their jobs included.
    pub fn scratch_bytes_of(&self, owner: &str) -> u64 {
        self.scratch_totals.get(owner)
    }

    /// Adds up each member's scratch folders, for a state that was stored without these totals.
    pub(super) fn with_scratch_totals(self) -> Self {
        let mut scratch_totals = ScratchTotals::default();
        self.scratch_folders().for_each(|(_, owner, usage)| scratch_totals.change(owner, usage.bytes, 0));
        Self { scratch_totals, ..self }
    }

    /// Updates the running totals after a change in this hold. `None` is the main tree.
    pub(super) fn count_held(&mut self, hold: Option<HoldId>, added: Usage, removed: Usage) {
        let total = match hold.and_then(|id| self.holds.by_id.get(&id)).map(|hold| &hold.purpose) {
            Some(HoldKind::Scratch { owner, .. }) => {
                self.scratch_totals.change(owner, added.bytes, removed.bytes);
                &mut self.holds.scratch
            }
            Some(HoldKind::Trash { .. }) => &mut self.holds.trash,
            Some(HoldKind::Write { .. }) | None => return,
        };
        *total += added;
        *total -= removed;
    }

    /// Refuses an id that has not been issued yet, since it may be anybody's a moment later.
    pub fn hold_owner(&self, id: HoldId) -> Result<HoldOwner<'_>, Refusal> {
        Ok(match self.holds.get(id) {
            Some(Hold { expires: None, purpose: HoldKind::Scratch { owner, .. } }) => HoldOwner::JobOf(owner),
            Some(Hold { purpose: HoldKind::Scratch { owner, .. } | HoldKind::Write { owner }, .. }) => {
                HoldOwner::Member(owner)
            }
            Some(Hold { purpose: HoldKind::Trash { from, .. }, .. }) => HoldOwner::Trash(from),
            None if self.history.issued(id.0) => HoldOwner::Nobody,
            None => return Err(Refusal::HoldGone(id)),
        })
    }

    pub fn has_hold(&self, id: HoldId) -> bool {
        self.holds.get(id).is_some()
    }

    /// Whether the hold has passed to a job. It then has no expiry, and only the job may end it.
    pub(crate) fn is_job_hold(&self, id: HoldId) -> bool {
        self.holds.get(id).is_some_and(|hold| hold.expires.is_none())
    }

    /// Makes a client's hold last for `lifetime` from now. A late renewal must not put an end to a job's hold.
    pub(crate) fn renew_lease(&mut self, id: HoldId, lifetime: Duration) -> Result<(), Refusal> {
        if self.is_job_hold(id) { Ok(()) } else { self.set_hold_expiry(id, Some(self.uptime + lifetime)) }
    }

    /// Ends a client's hold. A late clean-up must not end a job's hold.
    pub(crate) fn end_lease(&mut self, id: HoldId) {
        if !self.is_job_hold(id) {
            self.drop_hold(id);
        }
    }

    pub fn set_hold_expiry(&mut self, id: HoldId, expires: Option<Uptime>) -> Result<(), Refusal> {
        let hold = self.holds.remove(id).ok_or(Refusal::HoldGone(id))?;
        self.holds.insert(id, Hold { expires, ..hold });
        Ok(())
    }

    /// Ends a hold at once, if it has not ended. What it held is freed in later steps.
    pub fn drop_hold(&mut self, id: HoldId) {
        if let Some(root) = self.take_hold(id) {
            self.tree.delete_later(root);
        }
    }

    pub(super) fn add_hold(&mut self, expires: Option<Uptime>, purpose: HoldKind) -> HoldId {
        let id = HoldId(self.history.issue());
        self.holds.insert(id, Hold { expires, purpose });
        id
    }

    /// Ends a hold without freeing its folder, and returns the folder if it has one.
    pub(super) fn take_hold(&mut self, id: HoldId) -> Option<FolderId> {
        self.copies.remove(&id);
        let root = self.holds.root(id);
        if let Some(root) = root {
            self.count_held(Some(id), Usage::default(), self.tree.folder(root).contents);
        }
        match self.holds.remove(id)?.purpose {
            HoldKind::Write { .. } => self.chunks.touch(ChunkEvent::Write(WriteId(id.0))),
            HoldKind::Scratch { .. } => self.ended_holds.push(id),
            HoldKind::Trash { from, .. } => self.quotas.forget_trash(&from, id),
        }
        root
    }

    /// The scratch holds that have ended since the last call, so that other parts can drop what they keep about them.
    pub(crate) fn take_ended_holds(&mut self) -> impl Iterator<Item = HoldId> {
        self.ended_holds.drain(..)
    }

    fn next_expired(&self, now: Uptime) -> Option<HoldId> {
        let expired = self.holds.by_expiry.iter().next().filter(|((expires, _), ())| *expires <= now);
        expired.map(|((_, id), ())| *id).or_else(|| self.quotas.next_excess_trash()).filter(|_| !self.in_safe_mode())
    }

    /// Whether a sweep at `now` would find work.
    pub fn needs_sweep(&self, now: Uptime) -> bool {
        self.tree.has_pending_deletion() || self.next_expired(now).is_some() || self.compaction.needs_sweep(now)
    }

    /// One step of freeing removed trees and ending expired holds.
    pub(crate) fn sweep(&mut self) {
        self.compaction.sweep(self.uptime);
        let mut work = 0;
        while work < STEP_BUDGET {
            work += 1;
            if self.tree.has_pending_deletion() {
                if let Some(inode) = self.tree.take_pending_deletion() {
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
