//! Decides which member may make which request. Every request is classified here, with no I/O and no default.
//!
//! The answer depends on paths and on who owns a hold, never on what exists. So a refusal reveals nothing about files,
//! and a request that is allowed here is still allowed when the log applies it, or when it is repeated.

use chunkmill_common::identity::Role;
use chunkmill_dfs_protocol::{MetadataRequest, NamespaceQuery, pattern};
use chunkmill_dfs_state::{Change, DfsPath, HoldId, HoldOwner, Member, Namespace, PackCommit, Place, Refusal};

/// What one member may do.
#[derive(Clone, Copy)]
pub struct Rights<'a> {
    pub member: &'a Member,
    pub namespace: &'a Namespace,
}

type Permission = Result<(), Refusal>;

#[derive(Clone, Copy, PartialEq)]
enum AccessKind {
    Read,
    Write,
}

impl Rights<'_> {
    pub fn check(self, request: &MetadataRequest) -> Permission {
        match request {
            MetadataRequest::Change(change) => self.check_change(change),
            MetadataRequest::Read(read) => self.check_read(read),
            MetadataRequest::OpenWrite { target, .. } | MetadataRequest::CheckQuota { target, .. } => {
                self.write(&target.place)
            }
            MetadataRequest::Allocate { write, .. } => self.own(write.hold()),
            MetadataRequest::ReserveSpace { write, place, .. } => self.own(write.hold()).and(self.write(place)),
            // A commit names its chunks by their numbers in the write, so it cannot take in anybody else's.
            MetadataRequest::Commit(commit) | MetadataRequest::CommitAndOpen { commit, .. } => {
                self.own(commit.write.hold()).and(self.write(&commit.target.place))
            }
            MetadataRequest::CommitObject(commit, _) => {
                self.person().and(self.own(commit.write.hold())).and(self.write(&commit.target.place))
            }
            MetadataRequest::CommitPack(PackCommit { commit, files }) => {
                self.own(commit.write.hold()).and(self.write(&commit.target.place))?;
                files.iter().try_for_each(|file| self.write(&commit.target.place.with_path(file.path.clone())))
            }
            MetadataRequest::Follow(claimed) => {
                claimed.iter().flat_map(|claimed| &claimed.claim).try_for_each(|claim| self.read(&claim.place))
            }
            MetadataRequest::OpenFile(place) => self.read(place),
            // A chunk's location is no secret. Its bytes are, and a user's ticket covers only the claimed extents.
            MetadataRequest::Locate(query) | MetadataRequest::LocateAfterReports(query) => {
                query.iter().flat_map(|query| &query.claims).try_for_each(|claim| self.read(&claim.place))
            }
            MetadataRequest::ReportBadReplica { .. } | MetadataRequest::Status => Ok(()),
            // A user is shown only their own scratch space.
            MetadataRequest::ScratchHolders => self.person(),
            MetadataRequest::KeptChunks { .. } => self.admin(),
        }
    }

    fn check_change(self, change: &Change) -> Permission {
        match change {
            Change::MakeFolder { place, .. } if self.leads_to(place, self.member.grants.write.iter()) => Ok(()),
            Change::MakeFolder { place, .. }
            | Change::Remove { place, .. }
            | Change::SetReplicas { place, .. }
            | Change::SetAttribute { place, .. } => self.write(place),
            Change::Rename { from, to, .. } => self.write(from).and(self.write(to)),
            Change::Publish { hold, paths, .. } => {
                self.write(&(*hold).into()).and_then(|()| paths.iter().try_for_each(|path| self.write(&path.into())))
            }
            Change::Copy { from, to, .. } => self.person().and(self.read(from)).and(self.write(to)),
            Change::CopyMore { from, to, progress, .. } => {
                self.person().and(self.read(from)).and(self.write(to)).and(self.write(&progress.hold.into()))
            }
            Change::Undelete(path) => self.write(&path.into()),
            // For a user, it takes only what that user may write.
            Change::EmptyTrash => self.person(),
            // The namespace applies the grants to objects itself.
            Change::Object(_) => self.person(),
            Change::CreateHold { .. } => self.person(),
            Change::RenewHold { hold, .. } | Change::DropHold(hold) => self.own(*hold),
            Change::SetSettings(_)
            | Change::Release
            | Change::SetQuota { .. }
            | Change::ClearQuota { .. }
            | Change::Enroll(_)
            | Change::SetGrants { .. }
            | Change::Revoke(_) => self.admin(),
        }
    }

    fn check_read(self, read: &NamespaceQuery) -> Permission {
        match read {
            NamespaceQuery::Describe(place) | NamespaceQuery::Attribute { place, .. } => self.read(place),
            NamespaceQuery::Stat(place)
            | NamespaceQuery::Usage(place)
            | NamespaceQuery::List { place, .. }
            | NamespaceQuery::Walk { place, .. }
            | NamespaceQuery::WalkFiles { place, .. } => self.look(place),
            NamespaceQuery::StatEach(paths) => paths.iter().try_for_each(|path| self.look(&path.into())),
            NamespaceQuery::DescribeEach(paths) => paths.iter().try_for_each(|path| self.read(&path.into())),
            NamespaceQuery::Glob { pattern, .. } => self.glob(pattern),
            // A user is shown only what that user may read.
            NamespaceQuery::Trash { .. } | NamespaceQuery::Object(_) | NamespaceQuery::Quotas { .. } => self.person(),
            NamespaceQuery::Settings => Ok(()),
            NamespaceQuery::Members => self.admin(),
        }
    }

    /// Whether an allowed query reaches beyond the member's grants, and so must be answered from
    /// [`Namespace::seen_by`].
    pub(crate) fn needs_view(self, read: &NamespaceQuery) -> bool {
        match read {
            NamespaceQuery::Stat(place)
            | NamespaceQuery::Usage(place)
            | NamespaceQuery::List { place, .. }
            | NamespaceQuery::Walk { place, .. }
            | NamespaceQuery::WalkFiles { place, .. } => self.read(place).is_err(),
            NamespaceQuery::StatEach(paths) => paths.iter().any(|path| self.read(&path.into()).is_err()),
            NamespaceQuery::Glob { pattern, .. } => self.glob_needs_view(pattern),
            _ => false,
        }
    }

    /// Whether a pattern may match anything that the member cannot read.
    pub fn glob_needs_view(self, pattern: &str) -> bool {
        let top = if pattern::is_pattern(pattern) { Some(DfsPath::root()) } else { DfsPath::parse(pattern).ok() };
        top.is_some_and(|top| self.read(&top.into()).is_err())
    }

    pub fn admin(self) -> Permission {
        if self.member.is_admin() { Ok(()) } else { Err(Refusal::NotAllowed) }
    }

    /// Allows any member but a node.
    pub fn person(self) -> Permission {
        if self.member.role == Role::Node { Err(Refusal::NotAllowed) } else { Ok(()) }
    }

    pub fn read(self, place: &Place) -> Permission {
        let refusal = || Refusal::MayNotRead { member: self.member.name.clone(), place: place.clone() };
        self.may(AccessKind::Read, place)?.then_some(()).ok_or_else(refusal)
    }

    pub fn write(self, place: &Place) -> Permission {
        let refusal = || Refusal::MayNotWrite { member: self.member.name.clone(), place: place.clone() };
        self.may(AccessKind::Write, place)?.then_some(()).ok_or_else(refusal)
    }

    /// Allows a hold or an open write that the member made.
    pub fn own(self, hold: HoldId) -> Permission {
        if self.member.is_admin() {
            return Ok(());
        }
        match self.namespace.hold_owner(hold)? {
            HoldOwner::Member(owner) | HoldOwner::JobOf(owner) if owner == self.member.name => Ok(()),
            HoldOwner::Nobody => Ok(()),
            _ => Err(Refusal::MayNotWrite { member: self.member.name.clone(), place: hold.into() }),
        }
    }

    /// The member must be able to see the folders that the pattern names before its first wildcard. The member's view
    /// limits what it matches further down.
    pub fn glob(self, pattern: &str) -> Permission {
        self.person()?;
        let outright: String = pattern.split_inclusive('/').take_while(|name| !pattern::is_pattern(name)).collect();
        // A pattern that is not a valid path is refused when it is expanded, with a better message.
        DfsPath::parse(&outright).map_or(Ok(()), |top| self.look(&top.into()))
    }

    /// As [`Self::read`], but also for the folders above a grant.
    fn look(self, place: &Place) -> Permission {
        let is_root = place.hold.is_none() && place.path.is_root() && self.member.role == Role::User;
        if is_root || self.leads_to(place, self.member.grants.prefixes()) { Ok(()) } else { self.read(place) }
    }

    fn leads_to<'p>(self, place: &Place, mut prefixes: impl Iterator<Item = &'p DfsPath>) -> bool {
        place.hold.is_none() && prefixes.any(|prefix| prefix.starts_with(&place.path))
    }

    fn may(self, wanted: AccessKind, place: &Place) -> Result<bool, Refusal> {
        let Member { name, role, grants, .. } = self.member;
        if self.member.is_admin() {
            return Ok(true);
        }
        let Some(hold) = place.hold else {
            return Ok(if wanted == AccessKind::Read {
                grants.may_read(&place.path)
            } else {
                grants.may_write(&place.path)
            });
        };
        Ok(match self.namespace.hold_owner(hold)? {
            HoldOwner::Nobody => true,
            HoldOwner::Member(owner) => owner == name,
            HoldOwner::JobOf(owner) => *role == Role::Node || (owner == name && wanted == AccessKind::Read),
            HoldOwner::Trash(from) => {
                let was_at = from.parent().and_then(|folder| folder.join(place.path.as_str()).ok());
                wanted == AccessKind::Read && was_at.is_some_and(|path| grants.may_read(&path))
            }
        })
    }
}
