//! Sets quotas, and checks changes against them.
//!
//! Every folder has its totals already, so a quota stores no use and costs nothing for each file. The check is part of
//! the entry that makes the change, so the log settles any race.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use chunkmill_state::identity::Role;

use super::Namespace;
use super::inode::Inode;
use crate::{DfsPath, MAX_QUOTAS, Member, Place, Quota, QuotaStatus, QuotaUse, Refusal, WriteTarget};

/// What is at a path, before or after a change.
pub(crate) enum Content {
    Nothing,
    /// A file or a tree that exists, here or elsewhere.
    Stored(Inode),
    /// A file or a tree of which only the total is known, its top included.
    New(QuotaUse),
}

/// What a change does to one quota's use.
#[derive(Default)]
struct Tally {
    added: QuotaUse,
    removed: QuotaUse,
}

impl Namespace {
    pub fn has_quotas(&self) -> bool {
        !self.quotas.is_empty()
    }

    /// Sets the limits that `given` has, and keeps any other. The folder need not exist, and may be over them already.
    pub(crate) fn set_quota(&mut self, path: &DfsPath, given: Quota) -> Result<(), Refusal> {
        if self.find_file(&path.into()).is_ok() {
            return Err(Refusal::NotAFolder(path.into()));
        }
        let earlier = self.quotas.get(path);
        if earlier.is_none() && self.quotas.len() >= MAX_QUOTAS {
            return Err(Refusal::TooManyQuotas(MAX_QUOTAS));
        }
        let Quota { space, files } = earlier.unwrap_or_default();
        let quota = Quota { space: given.space.or(space), files: given.files.or(files) };
        self.quotas.set(path, quota, self.quota_status(path).used);
        Ok(())
    }

    /// Lifts the limit on space, that on files, or both.
    pub(crate) fn clear_quota(&mut self, path: &DfsPath, space: bool, files: bool) -> Result<(), Refusal> {
        let earlier = self.quotas.get(path).ok_or_else(|| Refusal::NoQuota(path.clone()))?;
        let quota = Quota { space: earlier.space.filter(|_| !space), files: earlier.files.filter(|_| !files) };
        self.quotas.set(path, quota, self.quota_status(path).used);
        Ok(())
    }

    /// The quotas in order of path.
    pub fn quotas(&self) -> impl Iterator<Item = QuotaStatus> {
        self.quotas.paths_after(None).map(|path| self.quota_status(path))
    }

    /// As [`Self::quotas`], for those on folders that the member may read, or that limit what the member may write.
    pub fn quotas_for(&self, member: &Member, after: Option<&DfsPath>) -> impl Iterator<Item = QuotaStatus> {
        let limits_writes = |path: &DfsPath| member.grants.write.iter().any(|granted| granted.starts_with(path));
        let is_shown = move |path: &&DfsPath| member.is_admin() || member.grants.may_read(path) || limits_writes(path);
        self.quotas.paths_after(after).filter(is_shown).map(|path| self.quota_status(path))
    }

    /// The most space that a user may fill under any one of their grants. `None` if some grant has no quota of space at
    /// or above it, and for all other roles.
    pub fn space_quota_of(&self, member: &Member) -> Option<u64> {
        let limit = |grant| self.quotas.at_or_above(grant).filter_map(|path| self.quotas.get(&path)?.space).min();
        let grants = &Some(member).filter(|member| member.role == Role::User)?.grants;
        grants.write.iter().try_fold(0, |most: u64, grant| Some(most.max(limit(grant)?)))
    }

    /// A quota counts one replica, so a user who is bound by quotas may not ask for more than the cluster's number.
    pub fn check_replicas_for(&self, member: &Member, asked: Option<u8>) -> Result<(), Refusal> {
        let most = self.policy.replicas;
        if asked > Some(most) && self.space_quota_of(member).is_some() {
            return Err(Refusal::ReplicaQuota { member: member.name.clone(), most });
        }
        Ok(())
    }

    /// Checks that a write of `bytes` could be committed now. Returns how many more it could have, if there is a limit.
    pub fn check_write_quota(&self, target: &WriteTarget, bytes: u64) -> Result<Option<u64>, Refusal> {
        if !self.has_quotas() {
            return Ok(None);
        }
        let earlier = self.appended_file(target).map_or(0, |file| file.length());
        self.check_quota(&target.place, QuotaUse::file(earlier.saturating_add(bytes)))
    }

    /// As [`Self::check_write_quota`], for a file or a tree of this size that replaces whatever is at `place`.
    pub fn check_quota(&self, place: &Place, size: QuotaUse) -> Result<Option<u64>, Refusal> {
        self.check_quotas(core::iter::once_with(|| (place.clone(), Content::New(size))))
    }

    /// Checks some removals and moves as one change, which [`Self::rename_past_quotas`] can then make step by step.
    /// No two of the places may overlap.
    pub fn check_move_quotas(
        &self,
        removals: impl IntoIterator<Item = Place>,
        moves: impl IntoIterator<Item = (Place, Place)>,
    ) -> Result<(), Refusal> {
        let ends = |(from, to): (Place, Place)| [(to, self.content(&from)), (from, Content::Nothing)];
        let removals = removals.into_iter().map(|place| (place, Content::Nothing));
        self.check_quotas(removals.chain(moves.into_iter().flat_map(ends))).map(drop)
    }

    /// Checks a change that puts each content at its place, in place of what is there. No two places may overlap.
    /// Without quotas, `changes` is not even iterated.
    pub(crate) fn check_quotas(
        &self,
        changes: impl IntoIterator<Item = (Place, Content)>,
    ) -> Result<Option<u64>, Refusal> {
        if !self.has_quotas() {
            return Ok(None);
        }
        let (mut tallies, mut made) = (BTreeMap::new(), BTreeSet::new());
        for (place, new) in changes.into_iter().filter(|(place, _)| place.hold.is_none()) {
            self.tally(&place, &new, &mut tallies, &mut made);
        }
        // The innermost quota is the one that a refusal names.
        tallies.iter().rev().try_fold(None, |least: Option<u64>, (path, Tally { added, removed })| {
            Ok(least.into_iter().chain(self.quota_status(path).check(*added, *removed)?).min())
        })
    }

    /// Adds one place's change to the tallies. `made` has the missing parents that are counted already.
    fn tally(
        &self,
        place: &Place,
        new: &Content,
        tallies: &mut BTreeMap<DfsPath, Tally>,
        made: &mut BTreeSet<DfsPath>,
    ) {
        let path = &place.path;
        let quotas = Vec::from_iter(self.quotas.at_or_above(path).chain(self.quotas.below(path)));
        if quotas.is_empty() {
            return;
        }
        let old = self.content(place);
        let first_parent = path.parent().filter(|_| !matches!(new, Content::Nothing));
        let is_missing = |folder: &DfsPath| self.find(&folder.into()).is_err() && made.insert(folder.clone());
        let parents = Vec::from_iter(core::iter::successors(first_parent, DfsPath::parent).take_while(is_missing));
        for quota in quotas {
            let (added, removed) = match quota.relative_to(path) {
                Some(relative) => (self.use_within(new, relative), self.use_within(&old, relative)),
                None => {
                    let files = parents.iter().filter(|folder| **folder != quota && folder.starts_with(&quota)).count();
                    (self.size_of(new) + QuotaUse { space: 0, files: files as u64 }, self.size_of(&old))
                }
            };
            let tally = tallies.entry(quota).or_default();
            (tally.added, tally.removed) = (tally.added + added, tally.removed + removed);
        }
    }

    fn quota_status(&self, path: &DfsPath) -> QuotaStatus {
        let used = self.use_within(&self.content(&path.into()), "");
        QuotaStatus { path: path.clone(), quota: self.quotas.get(path).unwrap_or_default(), used }
    }

    fn content(&self, place: &Place) -> Content {
        self.find(place).map_or(Content::Nothing, Content::Stored)
    }

    fn size_of(&self, content: &Content) -> QuotaUse {
        match content {
            Content::Nothing => QuotaUse::default(),
            Content::Stored(inode) => self.tree.usage(inode).into(),
            Content::New(size) => *size,
        }
    }

    /// What counts against a quota on the path `relative` within `content`: all that is there, but for its own name.
    fn use_within(&self, content: &Content, relative: &str) -> QuotaUse {
        let size = match content {
            _ if relative.is_empty() => self.size_of(content),
            Content::Stored(top) => {
                let found = self.tree.descend(top, relative.split('/'));
                found.map(|inode| self.tree.usage(inode).into()).unwrap_or_default()
            }
            Content::Nothing | Content::New(_) => QuotaUse::default(),
        };
        size - QuotaUse::FOLDER
    }
}
