//! Copies files and trees, sharing their chunks. A tree is built in a hold, in steps, and then appears atomically.
//!
//! The copy shows the tree as of the first step: anything that is about to change before its turn is copied first.

use core::time::Duration;

use chunkmill_state::{Digest, DigestHasher, DigestedMap};
use serde::{Deserialize, Serialize};

use super::edit::check_reach;
use super::inode::{FileInode, Inode};
use super::quotas::Content;
use super::{Namespace, STEP_BUDGET};
use crate::{BadRequest, CopyProgress, DfsPath, EntryKind, Hidden, HoldId, IfExists, Place, QuotaUse, Refusal};

/// How long a half-made copy waits for its next step.
const STEP_LEASE: Duration = Duration::from_secs(120);

/// The progress of a tree's copy between two steps.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct TreeCopy {
    from: Place,
    /// Everything up to this path has been copied.
    cursor: Option<DfsPath>,
    /// Paths that were copied ahead of the cursor because they were about to change. Later steps skip their subtrees.
    settled: DigestedMap<DfsPath, ()>,
    /// The copy has failed, because more was about to change than one step can copy.
    must_restart: bool,
}

impl Digest for TreeCopy {
    fn feed(&self, hasher: &mut DigestHasher) {
        self.settled.feed(hasher.add(&(&self.from, &self.cursor, self.must_restart)));
    }
}

impl TreeCopy {
    fn is_settled(&self, path: &DfsPath) -> bool {
        !self.settled.is_empty()
            && core::iter::successors(Some(path.clone()), DfsPath::parent).any(|path| self.settled.get(&path).is_some())
    }
}

impl Namespace {
    pub fn copy_file(&mut self, from: &Place, to: &Place, if_exists: IfExists) -> Result<(), Refusal> {
        let file = self.find_file(from)?;
        self.check_transfer(from, to, if_exists)?;
        self.check_quota(to, QuotaUse::file(file.length()))?;
        self.add_copy(to, file);
        Ok(())
    }

    /// Takes the first or the next step of a copy. Returns its progress, or `None` once it is finished.
    pub fn copy(
        &mut self,
        owner: &str,
        from: &Place,
        to: &Place,
        if_exists: IfExists,
        progress: Option<CopyProgress>,
    ) -> Result<Option<CopyProgress>, Refusal> {
        let source = self.check_transfer(from, to, if_exists)?;
        let (hold, mut copying) = match progress {
            None if matches!(source, Inode::File(_)) => return self.copy_file(from, to, if_exists).map(|()| None),
            None => {
                self.check_quotas([(to.clone(), Content::Stored(source))])?;
                let settled = DigestedMap::default();
                (
                    self.create_hold(owner, None),
                    TreeCopy { from: from.clone(), cursor: None, settled, must_restart: false },
                )
            }
            Some(CopyProgress { hold, .. }) if to.hold == Some(hold) => {
                return Err(BadRequest::CopyIntoOwnHold.into());
            }
            Some(CopyProgress { hold, .. }) => {
                let copying = self.copies.get(&hold).filter(|copying| copying.from == *from);
                (hold, copying.ok_or(Refusal::HoldGone(hold))?.clone())
            }
        };
        if copying.must_restart {
            self.drop_hold(hold);
            return Err(Refusal::Rearranged(from.clone()));
        }
        self.set_hold_expiry(hold, Some(self.uptime + STEP_LEASE))?;
        copying.cursor = self.copy_step(hold, &copying, from, copying.cursor.as_ref())?;
        if let Some(after) = copying.cursor.clone() {
            self.copies.insert(hold, copying);
            return Ok(Some(CopyProgress { hold, after }));
        }
        // The source may have been deeper at the first step than it is now.
        let copy = self.find(&hold.into())?;
        check_reach(&to.path, self.tree.reach(&copy))?;
        // Other changes may have used the quota up since the first step.
        self.check_quotas([(to.clone(), Content::Stored(copy))]).inspect_err(|_| self.drop_hold(hold))?;
        let root = self.take_hold(hold).ok_or(Refusal::HoldGone(hold))?;
        self.attach(to, Inode::Folder(root));
        Ok(None)
    }

    /// Copies a step's worth of what is at or under `top`, and returns the cursor if there may be more.
    fn copy_step(
        &mut self,
        hold: HoldId,
        copying: &TreeCopy,
        top: &Place,
        after: Option<&DfsPath>,
    ) -> Result<Option<DfsPath>, Refusal> {
        let item = |path: DfsPath, inode: &Inode| {
            let is_due = Some(&path) > copying.cursor.as_ref() && !copying.is_settled(&path);
            let relative = path.relative_to(&copying.from.path).filter(|_| is_due)?;
            Some((Place::in_hold(hold, DfsPath::root().child(relative)), inode.clone()))
        };
        let step = self.gather(top, Hidden::Include, after, STEP_BUDGET, Inode::weight, item)?;
        let own = self.find(top).ok().filter(|inode| matches!(inode, Inode::Folder(_)) && *top != copying.from);
        for (target, inode) in own.and_then(|folder| item(top.path.clone(), &folder)).into_iter().chain(step.items) {
            match inode {
                Inode::Folder(_) => self.make_folders(&target)?,
                Inode::File(file) => {
                    self.check_target(&target, EntryKind::File, IfExists::Refuse)?;
                    self.add_copy(&target, file);
                }
            }
        }
        Ok(step.next)
    }

    /// Call this before anything at `place` is added, removed or changed, so that unfinished copies save it first.
    pub(super) fn copy_before_change(&mut self, place: &Place) {
        if !self.copies.values().any(|copying| place.starts_with(&copying.from) || copying.from.starts_with(place)) {
            return;
        }
        let mut copies = core::mem::take(&mut self.copies);
        for (hold, copying) in copies.iter_mut().filter(|(_, copying)| !copying.must_restart) {
            if copying.from.starts_with(place) {
                copying.must_restart = true;
            } else if place.starts_with(&copying.from) && !copying.is_settled(&place.path) {
                self.settle(*hold, copying, place);
            }
        }
        self.copies = copies;
    }

    fn settle(&mut self, hold: HoldId, copying: &mut TreeCopy, place: &Place) {
        let way = core::iter::successors(Some(place.path.clone()), DfsPath::parent);
        let first_missing = way.take_while(|path| self.find(&place.with_path(path.clone())).is_err()).last();
        let cursor = copying.cursor.as_ref();
        let within = cursor.filter(|cursor| cursor.starts_with(&place.path));
        let is_passed =
            within.is_none() && cursor.is_some_and(|cursor| cursor.as_str() > place.path.child("").as_str());
        if first_missing.is_none() && !is_passed {
            copying.must_restart = self.copy_step(hold, copying, place, within) != Ok(None);
        }
        copying.settled.insert(first_missing.unwrap_or_else(|| place.path.clone()), ());
    }

    fn add_copy(&mut self, to: &Place, mut file: FileInode) {
        file.modified = self.now;
        self.add_file(to, file);
    }
}
