//! Says what each of the file system's commands puts into the audit log, if it succeeds.
//!
//! Every command is classified here, with no default. Fields are picked one by one, so that no secret gets in with a
//! whole command. The cluster's own upkeep and the work within holds are not recorded.

use alloc::format;
use alloc::vec;
use alloc::vec::Vec;

use super::record::{AuditAction as Action, AuditEvent};
use crate::s3::ObjectChange;
use crate::{
    AdminOperation, Change, Commit, DfsCommand, DfsPath, Grants, HoldOwner, IfExists, InvitationCommand, Member,
    MemberTable, Namespace, Place, Settings, abbreviate,
};

/// More files than this that appear together get one record, for the folder that holds them all. A large upload then
/// costs the log nothing for each file.
const MAX_NAMED_FILES: usize = 16;

/// The state to which a command is about to be applied.
#[derive(Clone, Copy)]
pub(crate) struct Auditor<'a> {
    pub namespace: &'a Namespace,
    pub members: &'a MemberTable,
    pub settings: &'a Settings,
}

impl Auditor<'_> {
    pub fn events(self, command: &DfsCommand) -> Vec<AuditEvent> {
        let event = match command {
            DfsCommand::Change { caller, change: Change::Publish { hold, paths, .. } } => {
                let usage = |path: &DfsPath| self.namespace.usage(&Place::in_hold(*hold, path.clone()));
                let size = |path| usage(path).map_or((0, 0), |usage| (usage.files, usage.bytes));
                return writes(caller, paths.iter().map(|path| (path, size(path))));
            }
            DfsCommand::CommitPack(pack) => {
                let Some(user) = self.writer(&pack.commit) else { return Vec::new() };
                let length = |parts: &[(u32, u32)]| parts.iter().map(|(length, _)| u64::from(*length)).sum();
                return writes(user, pack.files.iter().map(|file| (&file.path, (1, length(&file.parts)))));
            }
            DfsCommand::Change { caller, change } => self.of_change(caller, change),
            DfsCommand::Commit(commit) | DfsCommand::CommitAndOpen(commit, _) | DfsCommand::CommitObject(commit, _) => {
                self.writer(commit).map(|user| {
                    let is_append = commit.target.if_exists == IfExists::Append;
                    let event = AuditEvent::new(user, if is_append { Action::Append } else { Action::Write });
                    let bytes: u64 = commit.chunks.iter().map(|chunk| u64::from(chunk.length)).sum();
                    event.at(&commit.target.place.path).number("bytes", bytes)
                })
            }
            DfsCommand::Operate(operation) => Some(of_operation("", operation)),
            DfsCommand::OperateAs { caller, operation } => Some(of_operation(caller, operation)),
            DfsCommand::Invitation(InvitationCommand::Invite { by, terms, .. }) => {
                let event = AuditEvent::new(by, Action::Invite).text("role", terms.role);
                let event = terms.name.iter().fold(event, |event, name| event.text("member", name));
                Some(with_grants(event, &terms.grants).number("count", u64::from(terms.uses)))
            }
            DfsCommand::Invitation(InvitationCommand::Redeem { secret, applicant }) => {
                let time = (self.namespace.now(), self.namespace.uptime());
                self.members.applicant_as(time, *secret, applicant).ok().and_then(|member| self.of_join("", &member))
            }
            DfsCommand::RegisterMember(identity) => {
                self.of_join("", &Member::new(&identity.name, identity.role, Grants::default()))
            }
            DfsCommand::OpenWrite { .. }
            | DfsCommand::RegisterNode(_)
            | DfsCommand::Sweep
            | DfsCommand::NoteForeignMark(_)
            | DfsCommand::RaiseGeneration(_)
            | DfsCommand::SetTicketSecret(_)
            | DfsCommand::Compact(_)
            | DfsCommand::Drained(_)
            | DfsCommand::Balanced(_) => None,
        };
        Vec::from_iter(event)
    }

    fn of_change(self, user: &str, change: &Change) -> Option<AuditEvent> {
        let event = |action| AuditEvent::new(user, action);
        let in_tree = |action, place: &Place| place.hold.is_none().then(|| event(action).at(&place.path));
        Some(match change {
            Change::MakeFolder { place, .. } => in_tree(Action::MakeFolder, place).filter(|_| !self.exists(place))?,
            Change::Rename { from, to, .. } => {
                from.hold.and(to.hold).is_none().then(|| event(Action::Move).between(from, to))?
            }
            Change::Copy { from, to, .. } | Change::CopyMore { from, to, .. } => {
                in_tree(Action::Copy, to)?.between(from, to)
            }
            Change::Remove { place, removal } => {
                let event = in_tree(Action::Remove, place)?;
                let usage = self.namespace.usage(place).ok()?;
                event.number("files", usage.files).number("bytes", usage.bytes).flag("skip_trash", removal.skip_trash)
            }
            Change::SetReplicas { place, replicas, after } => in_tree(Action::SetReplicas, place)
                .filter(|_| after.is_none())?
                .number("replicas", u64::from(*replicas)),
            Change::SetAttribute { place, key, .. } => {
                in_tree(Action::SetAttribute, place)?.text("key", abbreviate(key))
            }
            Change::Undelete(path) => event(Action::Undelete).at(path),
            Change::EmptyTrash => event(Action::EmptyTrash),
            Change::SetQuota { path, quota } => {
                event(Action::SetQuota).at(path).number("space", quota.space).number("files", quota.files)
            }
            Change::ClearQuota { path, space, files } => {
                let limits = [("space", space), ("files", files)].into_iter().filter(|(_, is_cleared)| **is_cleared);
                event(Action::ClearQuota).at(path).list("limits", limits.map(|(name, _)| name))
            }
            Change::SetSettings(settings) => {
                let (earlier, mut changed) = (self.settings.pairs(), settings.pairs());
                changed.retain(|pair| !earlier.contains(pair));
                of_operation(user, &AdminOperation::Set(changed))
            }
            Change::Release => event(Action::Release),
            Change::Enroll(member) => self.of_join(user, member)?,
            Change::SetGrants { name, grants } => with_grants(event(Action::Grant).text("member", name), grants),
            Change::Revoke(name) => event(Action::Revoke).text("member", name),
            Change::Object(change) => self.of_object_change(user, change)?,
            // A publication has an event for each path.
            Change::Publish { .. } | Change::CreateHold { .. } | Change::RenewHold { .. } | Change::DropHold(_) => {
                return None;
            }
        })
    }

    fn of_object_change(self, user: &str, change: &ObjectChange) -> Option<AuditEvent> {
        let event = |action| AuditEvent::new(user, action);
        Some(match change {
            ObjectChange::MakeBucket(path) | ObjectChange::Mark { path, .. } => {
                (!self.exists(&path.into())).then(|| event(Action::MakeFolder).at(path))?
            }
            ObjectChange::RemoveBucket(path) => event(Action::Remove).at(path).number("files", 0).number("bytes", 0),
            ObjectChange::Remove { key, .. } => {
                // Deleting a missing key succeeds, and deleting a folder's key leaves the folder unless it is empty.
                let usage = self.namespace.usage(&(&key.path).into()).ok()?;
                let is_removed = (usage.files, usage.folders) == if key.is_folder { (0, 1) } else { (1, 0) };
                let event = is_removed.then(|| event(Action::Remove).at(&key.path))?;
                event.number("files", usage.files).number("bytes", usage.bytes)
            }
            ObjectChange::Copy { from, to, .. } | ObjectChange::CopyIfUnchanged { from, to, .. } => {
                event(Action::Copy).between(&from.into(), &to.into())
            }
            ObjectChange::CompleteUpload { upload, parts, .. } | ObjectChange::JoinParts { upload, parts, .. } => {
                let lengths = parts.iter().filter_map(|(number, _)| self.namespace.usage(&upload.part(*number)).ok());
                event(Action::Write).at(&upload.path).number("bytes", lengths.map(|part| part.bytes).sum::<u64>())
            }
            ObjectChange::SetHeaders { path, .. } => event(Action::SetAttribute).at(path).text("key", "s3"),
            ObjectChange::AddAccessKey { id, owner, .. } => {
                event(Action::AddKey).text("access_key", id).text("member", owner.as_deref().unwrap_or(user))
            }
            ObjectChange::RemoveAccessKey(id) => event(Action::RemoveKey).text("access_key", id),
            ObjectChange::BeginUpload { .. } | ObjectChange::AbortUpload(_) => return None,
        })
    }

    /// A member that no administrator has listed by hand has joined by itself. A repeated join is no event.
    fn of_join(self, admin: &str, member: &Member) -> Option<AuditEvent> {
        let event = AuditEvent::new(if admin.is_empty() { &member.name } else { admin }, Action::Join);
        let event = with_grants(event.text("member", &member.name).text("role", member.role), &member.grants);
        self.members.get(&member.name).is_none().then_some(event)
    }

    /// Who has opened the write, if it goes into the main tree.
    fn writer(&self, commit: &Commit) -> Option<&str> {
        match self.namespace.hold_owner(commit.write.hold()) {
            Ok(HoldOwner::Member(owner)) if commit.target.place.hold.is_none() => Some(owner),
            _ => None,
        }
    }

    fn exists(self, place: &Place) -> bool {
        self.namespace.find(place).is_ok()
    }
}

fn with_grants(event: AuditEvent, grants: &Grants) -> AuditEvent {
    event.list("read", &grants.read).list("write", &grants.write)
}

fn of_operation(user: &str, operation: &AdminOperation) -> AuditEvent {
    let event = |action| AuditEvent::new(user, action);
    match operation {
        AdminOperation::Set(pairs) => {
            event(Action::Set).list("settings", pairs.iter().map(|(key, value)| format!("{key}={value}")))
        }
        AdminOperation::Drain(node) => event(Action::Drain).text("node", node),
        AdminOperation::Undrain(node) => event(Action::Drain).text("node", node).flag("cancel", true),
        AdminOperation::Balance => event(Action::Balance),
        AdminOperation::StopBalancing => event(Action::Balance).flag("cancel", true),
    }
}

/// The events for files and trees that appear together, each given with its number of files and its bytes.
fn writes<'a>(user: &str, written: impl ExactSizeIterator<Item = (&'a DfsPath, (u64, u64))>) -> Vec<AuditEvent> {
    let event = |(path, (files, bytes)): (&DfsPath, (u64, u64))| {
        let files = Some(files).filter(|files| *files != 1);
        AuditEvent::new(user, Action::Write).at(path).number("files", files).number("bytes", bytes)
    };
    if written.len() <= MAX_NAMED_FILES {
        return written.map(event).collect();
    }
    let (mut common, mut total) = (None, (0_u64, 0_u64));
    for (path, (files, bytes)) in written {
        let folder: &mut DfsPath = common.get_or_insert_with(|| path.clone());
        while !path.starts_with(folder) {
            *folder = folder.parent().unwrap_or_else(DfsPath::root);
        }
        total = (total.0.saturating_add(files), total.1.saturating_add(bytes));
    }
    vec![event((&common.unwrap_or_else(DfsPath::root), total))]
}
