//! The trash: each thing removed or overwritten lies in a hold of its own until `trash-for` has passed.

use alloc::vec;
use alloc::vec::Vec;

use super::holds::HoldKind;
use super::inode::Inode;
use super::{Namespace, STEP_BUDGET};
use crate::{DfsPath, HoldId, IfExists, LogPosition, Member, Place, Refusal, TrashEntry};

/// The key of one thing in the trash.
type Removed = (DfsPath, HoldId);

/// Where `path`, which was removed as `removed` or as part of it, lies in that removal's hold.
fn place_in_trash(hold: HoldId, removed: &DfsPath, path: &DfsPath) -> Option<Place> {
    Some(Place::in_hold(hold, DfsPath::root().child(path.relative_to(&removed.parent()?)?)))
}

impl Namespace {
    /// Disposes of what was detached from `place`. It goes to the trash if `place` is in the main tree.
    pub(super) fn trash_or_free(&mut self, place: &Place, inode: Inode) {
        if place.hold.is_some() || self.policy.trash_for.is_zero() {
            return self.discard(inode);
        }
        let root = self.tree.new_folder(self.now);
        let purpose = HoldKind::Trash { from: place.path.clone(), removed: self.now, root };
        let hold = self.add_hold(Some(self.uptime + self.policy.trash_for), purpose);
        self.quotas.add_trash(&place.path, hold, self.tree.usage(&inode).into());
        self.attach(&place_in_trash(hold, &place.path, &place.path).expect("the root is never removed"), inode);
    }

    /// The trash in order of path, and the versions of one path oldest first.
    pub fn trash(&self, after: Option<&Removed>) -> impl Iterator<Item = TrashEntry> {
        self.removals_under(vec![DfsPath::root()], after).filter_map(|removed| self.trash_entry(removed))
    }

    /// As [`Self::trash`], for what was at paths that the member may read.
    pub fn trash_for(&self, member: &Member, after: Option<&Removed>) -> impl Iterator<Item = TrashEntry> {
        let readable =
            if member.is_admin() { vec![DfsPath::root()] } else { member.grants.prefixes().cloned().collect() };
        self.removals_under(readable, after).filter_map(|removed| self.trash_entry(removed))
    }

    /// The trash entries at or under `tops`, in order. The rest of the trash is skipped without being scanned.
    fn removals_under(&self, mut tops: Vec<DfsPath>, after: Option<&Removed>) -> impl Iterator<Item = &Removed> {
        tops.sort();
        // Paths with one string prefix are contiguous, but a subtree is not: `/a.b` sorts between `/a` and `/a/b`.
        let mut runs = tops.clone();
        runs.dedup_by(|later, earlier| later.as_str().starts_with(earlier.as_str()));
        let removals = runs.into_iter().flat_map(move |top| {
            let before_all = (top.clone(), HoldId(LogPosition::default()));
            let from = after.cloned().max(Some(before_all));
            let removals = self.holds.trash_by_path.iter_after(from.as_ref()).map(|(removed, ())| removed);
            removals.take_while(move |(path, _)| path.as_str().starts_with(top.as_str()))
        });
        removals.filter(move |(path, _)| tops.iter().any(|top| path.starts_with(top)))
    }

    fn trash_entry(&self, (path, id): &Removed) -> Option<TrashEntry> {
        let hold = self.holds.get(*id)?;
        let HoldKind::Trash { removed, .. } = hold.purpose else { return None };
        let place = place_in_trash(*id, path, path)?;
        let (kind, usage) = (self.stat(&place).ok()?.kind, self.usage(&place).ok()?);
        let expires = self.now + hold.expires?.since(self.uptime);
        Some(TrashEntry { path: path.clone(), kind, usage, removed, expires, hold: *id })
    }

    /// Brings back the latest version of `path`, whether it was removed alone or within a folder.
    pub fn undelete(&mut self, path: &DfsPath) -> Result<(), Refusal> {
        let removals = core::iter::successors(Some(path.clone()), DfsPath::parent).flat_map(|removed| {
            let versions = self.holds.trash_by_path.iter_from(&(removed.clone(), HoldId(LogPosition::default())));
            versions.map(|(key, ())| key).take_while(move |(from, _)| *from == removed)
        });
        let places =
            removals.filter_map(|(removed, hold)| Some((*hold, place_in_trash(*hold, removed, path)?, removed)));
        let latest = places.filter(|(_, place, _)| self.find(place).is_ok()).max();
        let (hold, place, removed) = latest.ok_or_else(|| Refusal::NotInTrash(path.clone()))?;
        let (removed, size) = (removed.clone(), self.usage(&place)?);
        if self.find(&path.into()).is_ok() {
            return Err(Refusal::Occupied(path.into()));
        }
        self.rename(&place, &path.into(), IfExists::Refuse)?;
        self.quotas.shrink_trash(&removed, hold, size.into());
        if place.path.names().count() == 1 {
            self.drop_hold(hold);
        }
        Ok(())
    }

    /// Drops a step's worth of the trash, and says whether more remains. A user drops only what that user may write.
    pub fn empty_trash(&mut self, caller: Option<&Member>) -> Result<bool, Refusal> {
        if self.in_safe_mode() {
            return Err(Refusal::SafeMode);
        }
        let user = caller.filter(|member| !member.is_admin());
        let tops = user.map_or_else(|| vec![DfsPath::root()], |user| user.grants.write.clone());
        let step: Vec<HoldId> = self.removals_under(tops.clone(), None).take(STEP_BUDGET).map(|(_, id)| *id).collect();
        step.into_iter().for_each(|id| self.drop_hold(id));
        Ok(self.removals_under(tops, None).next().is_some())
    }
}
