//! The whole replicated state of the file system. It composes the parts, and routes each command to them.

use alloc::borrow::ToOwned;
use alloc::vec::Vec;
use core::ops::{Deref, DerefMut};

use chunkmill_state::codec::{CodecError, Format};
use chunkmill_state::identity::{Identity, Role, StoredAuthority};
use chunkmill_state::{Context, Digest, DigestHasher, Machine};
use serde::{Deserialize, Serialize};

use crate::s3::{self, ObjectAnswer, ObjectRead, S3State};
use crate::{
    AdminOperation, AuditAction, AuditEvent, AuditLog, Auditor, Change, ChangeOutcome, DfsAnswer, DfsCommand, Grants,
    MemberTable, Namespace, NodeAddress, NodeTable, Refusal, Settings, WriteId, WriteSettings, WriteTarget,
};

/// The file system's state. No part holds another, so whatever concerns several of them is done here.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DfsState {
    pub(crate) namespace: Namespace,
    pub(crate) members: MemberTable,
    pub(crate) nodes: NodeTable,
    pub(crate) s3: S3State,
    pub(crate) settings: Settings,
    pub(crate) audit: AuditLog,
}

impl Digest for DfsState {
    fn feed(&self, hasher: &mut DigestHasher) {
        let Self { namespace, members, nodes, s3, settings, audit: _ } = self;
        namespace.feed(hasher);
        members.feed(hasher);
        nodes.feed(hasher);
        s3.feed(hasher);
        settings.feed(hasher);
    }
}

impl Machine for DfsState {
    const FORMAT: Format = Format::new("namespace", *b"CMns", 2);
    type Command = DfsCommand;
    type Answer = DfsAnswer;

    fn replay(&mut self, _version: u16, context: Context, command: &[u8]) -> Result<DfsAnswer, CodecError> {
        self.replay_v1(context, command)
    }

    fn admits_master(&self, name: &str) -> bool {
        self.members.masters().any(|master| master == name)
    }

    /// Masters replay version 1 from different snapshots, so they would not agree on what it has recorded.
    fn finish_migration(&mut self) {
        self.audit = AuditLog::default();
    }

    fn begin_era(&mut self, context: Context) {
        let generation = self.namespace.generation();
        self.advance(context);
        if self.namespace.generation() != generation {
            self.record(AuditEvent::new("", AuditAction::Restore));
        }
    }

    fn apply(&mut self, context: Context, command: DfsCommand) -> DfsAnswer {
        self.advance(context);
        let Self { namespace, members, settings, .. } = self;
        let events = Auditor { namespace, members, settings }.events(&command);
        let answer = self.route(command);
        // A copy in steps has changed nothing until its last.
        if !matches!(answer, Err(_) | Ok(ChangeOutcome::Copying(_))) {
            events.into_iter().for_each(|event| self.record(event));
        }
        self.forget_ended_uploads();
        answer
    }
}

impl DfsState {
    /// The state with which a new cluster is formed.
    pub fn bootstrap(authority: StoredAuthority, founders: impl IntoIterator<Item = Identity>) -> Self {
        Self { members: MemberTable::bootstrap(authority, founders), ..Self::default() }
    }

    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    /// Lends the namespace to a machine that contains this state, for that machine's own commands.
    pub fn namespace_mut(&mut self) -> NamespaceMut<'_> {
        NamespaceMut(self)
    }

    pub fn members(&self) -> &MemberTable {
        &self.members
    }

    pub fn members_mut(&mut self) -> &mut MemberTable {
        &mut self.members
    }

    pub fn nodes(&self) -> &NodeTable {
        &self.nodes
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn write_settings(&self, target: &WriteTarget) -> WriteSettings {
        let replicas = self.namespace.copies_for(target);
        WriteSettings {
            chunk_size: self.settings.chunk_size,
            replicas,
            required: self.settings.required_copies(replicas),
        }
    }

    pub fn audit(&self) -> &AuditLog {
        &self.audit
    }

    /// Adds an event to the audit log, with the time of the latest log entry.
    pub fn record(&mut self, event: AuditEvent) {
        self.audit.record(self.namespace.now(), event, self.settings.audit_space);
    }

    /// Replaces the settings, and gives the namespace those that concern it.
    pub fn set_settings(&mut self, settings: Settings) {
        self.namespace.set_policy((&settings).into());
        self.settings = settings;
    }

    /// Moves to the time and era of a log entry. A machine that contains this state calls it before its own commands.
    pub fn advance(&mut self, context: Context) {
        self.namespace.advance(context);
    }

    /// Whether this cluster has issued an access key with this id.
    pub fn has_access_key(&self, id: &str) -> bool {
        self.s3.access_keys.contains(id)
    }

    /// Answers a question of the S3 gateway's, with the rights of the member `caller`.
    pub fn read_object(&self, caller: &str, read: &ObjectRead) -> Result<ObjectAnswer, Refusal> {
        self.s3.read(&self.namespace, &self.members, caller, read)
    }

    /// A state that holds only the paths that a user with these grants may see; see [`Namespace::seen_by`].
    pub fn seen_by(&self, grants: &Grants) -> Self {
        Self { namespace: self.namespace.seen_by(grants), ..Self::default() }
    }

    /// Prepares a backup's state for a cluster in which `master` is the only master. All invitations are withdrawn,
    /// since nobody can tell which were used after the backup.
    pub fn rebuild_master_group(&mut self, master: &str) -> Result<(), Refusal> {
        self.members.withdraw_invitations();
        let former = Vec::from_iter(self.members.masters().filter(|name| *name != master).map(str::to_owned));
        self.members.register(master, Role::Master);
        former.iter().try_for_each(|name| self.revoke(name))
    }

    fn route(&mut self, command: DfsCommand) -> DfsAnswer {
        let Self { namespace, members, nodes, .. } = self;
        match command {
            DfsCommand::Change { caller, change } => return self.route_change(&caller, change),
            DfsCommand::Operate(operation) | DfsCommand::OperateAs { operation, .. } => {
                self.route_operation(operation)?
            }

            DfsCommand::OpenWrite { caller, target } => {
                return namespace.open_write(&caller, &target).map(ChangeOutcome::Write);
            }
            DfsCommand::Commit(commit) => self.close_write(commit.write, |namespace| namespace.commit(&commit))?,
            DfsCommand::CommitAndOpen(commit, followed) => {
                let is_current = followed == self.write_settings(&commit.target);
                return self.close_write(commit.write, |namespace| match is_current {
                    true => namespace.commit_and_open(&commit).map(ChangeOutcome::Write),
                    false => Err(Refusal::WriteExpired),
                });
            }
            DfsCommand::CommitPack(pack) => {
                self.close_write(pack.commit.write, |namespace| namespace.commit_pack(&pack))?
            }
            DfsCommand::CommitObject(commit, options) => {
                self.close_write(commit.write, |namespace| s3::commit_object(namespace, &commit, &options))?
            }
            DfsCommand::Compact(step) => return namespace.compact(step),
            DfsCommand::Sweep => namespace.sweep(),
            DfsCommand::NoteForeignMark(mark) => namespace.note_foreign_mark(mark),
            DfsCommand::RaiseGeneration(above) => namespace.raise_generation(above),

            DfsCommand::RegisterMember(Identity { name, role }) => members.register(&name, role),
            DfsCommand::SetTicketSecret(secret) => members.set_ticket_secret_once(secret),
            DfsCommand::Invitation(command) => members.apply((namespace.now(), namespace.uptime()), command)?,

            DfsCommand::RegisterNode(node) => self.register_node(node),
            DfsCommand::Drained(node) => nodes.finish_drain(&node),
            DfsCommand::Balanced(serial) => nodes.finish_balancing(serial),
        }
        Ok(ChangeOutcome::Done)
    }

    fn route_change(&mut self, caller: &str, change: Change) -> DfsAnswer {
        let Self { namespace, members, s3, .. } = self;
        let copied = |progress: Option<_>| progress.map_or(ChangeOutcome::Done, ChangeOutcome::Copying);
        match change {
            Change::MakeFolder { place, parents } => namespace.make_named_folder(&place, parents)?,
            Change::Rename { from, to, if_exists } => namespace.rename(&from, &to, if_exists)?,
            Change::Publish { hold, paths, if_exists } => namespace.publish_each(hold, &paths, if_exists)?,
            Change::Remove { place, removal } => namespace.remove(&place, removal)?,
            Change::Copy { from, to, if_exists } => {
                return namespace.copy(caller, &from, &to, if_exists, None).map(copied);
            }
            Change::CopyMore { from, to, if_exists, progress } => {
                return namespace.copy(caller, &from, &to, if_exists, Some(progress)).map(copied);
            }
            Change::SetReplicas { place, replicas, after } => {
                let cursor = namespace.set_replicas(&place, replicas, after.as_ref())?;
                return Ok(cursor.map_or(ChangeOutcome::Done, ChangeOutcome::MoreAfter));
            }
            Change::SetAttribute { place, key, value } => namespace.set_attribute(&place, &key, value)?,
            Change::Undelete(path) => namespace.undelete(&path)?,
            Change::EmptyTrash => {
                let has_more = namespace.empty_trash(members.get(caller))?;
                return Ok(if has_more { ChangeOutcome::More } else { ChangeOutcome::Done });
            }
            Change::CreateHold { lifetime } => {
                return Ok(ChangeOutcome::Hold(namespace.create_hold(caller, Some(namespace.uptime() + lifetime))));
            }
            Change::RenewHold { hold, lifetime } => namespace.renew_lease(hold, lifetime)?,
            Change::DropHold(hold) => namespace.end_lease(hold),
            Change::Release => namespace.release(),
            Change::SetQuota { path, quota } => namespace.set_quota(&path, quota)?,
            Change::ClearQuota { path, space, files } => namespace.clear_quota(&path, space, files)?,

            Change::Enroll(member) => members.enroll(member)?,
            Change::SetGrants { name, grants } => members.set_grants(&name, grants)?,
            Change::Revoke(name) => self.revoke(&name)?,

            Change::SetSettings(settings) => self.set_settings(settings),
            Change::Object(change) => return s3.apply(namespace, members, caller, change),
        }
        Ok(ChangeOutcome::Done)
    }

    fn route_operation(&mut self, operation: AdminOperation) -> Result<(), Refusal> {
        match operation {
            AdminOperation::Set(assignments) => self.set_settings(self.settings.with(&assignments)?),
            AdminOperation::Drain(name) => self.nodes.drain(name)?,
            AdminOperation::Undrain(name) => self.nodes.undrain(&name)?,
            AdminOperation::Balance if self.namespace.in_safe_mode() => return Err(Refusal::SafeMode),
            AdminOperation::Balance => self.nodes.start_balancing(self.namespace.mark().serial),
            AdminOperation::StopBalancing => self.nodes.stop_balancing(),
        }
        Ok(())
    }

    /// Commits a write, or abandons it if the commit is refused.
    fn close_write<T>(
        &mut self,
        write: WriteId,
        commit: impl FnOnce(&mut Namespace) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        commit(&mut self.namespace).inspect_err(|_| self.namespace.abandon(write))
    }

    /// A revoked node stays forgotten, even if one of its heartbeats was still on the way.
    fn register_node(&mut self, node: NodeAddress) {
        if !self.members.is_revoked(&node.name) {
            self.nodes.register(node);
        }
    }

    fn revoke(&mut self, name: &str) -> Result<(), Refusal> {
        self.members.revoke(name)?;
        self.nodes.forget(name);
        self.s3.access_keys.remove_all_of(name);
        Ok(())
    }

    /// A multipart upload ends with its hold, whichever command has ended that.
    fn forget_ended_uploads(&mut self) {
        self.namespace.take_ended_holds().for_each(|hold| self.s3.uploads.forget(hold));
    }
}

/// A [`DfsState`]'s namespace, lent for changes. When it is dropped, the other parts learn which holds have ended.
pub struct NamespaceMut<'a>(&'a mut DfsState);

impl Deref for NamespaceMut<'_> {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.0.namespace
    }
}

impl DerefMut for NamespaceMut<'_> {
    fn deref_mut(&mut self) -> &mut Namespace {
        &mut self.0.namespace
    }
}

impl Drop for NamespaceMut<'_> {
    fn drop(&mut self) {
        self.0.forget_ended_uploads();
    }
}
