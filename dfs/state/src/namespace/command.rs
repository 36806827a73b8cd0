//! The entries of the log, and what applying each does. They are stored: add variants only at the end.

use alloc::string::String;

use chunkmill_state::codec::{CodecError, Format};
use chunkmill_state::identity::Identity;
use chunkmill_state::{Context, Machine};
use serde::{Deserialize, Serialize};

use super::{AdmissionCommand, Namespace, Step};
use crate::object::Terms;
use crate::{Change, Commit, Mark, NodeAddress, Operation, Outcome, PackCommit, Refusal, WriteTarget};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    Change {
        caller: String,
        change: Change,
    },
    OpenWrite {
        caller: String,
        target: WriteTarget,
    },
    Commit(Commit),
    RegisterNode(NodeAddress),
    Sweep,
    /// A node has seen this mark. The log judges it when the entry is applied, since the proposer may have lagged.
    Doubt(Mark),
    /// A node obeys a leader of this generation, so ours must rise above it.
    Outrank(u64),
    /// The holder of this certificate has shown itself, and is not in the table of members.
    Acquaint(Identity),
    /// Only the first counts.
    Secret([u8; 32]),
    CommitPack(PackCommit),
    Compact(Step),
    Admission(AdmissionCommand),
    Operate(Operation),
    /// Nothing depends on this node any more.
    Drained(String),
    /// The balancing with this serial is over.
    Balanced(u64),
    CommitObject(Commit, Terms),
}

pub type Answer = Result<Outcome, Refusal>;

impl Machine for Namespace {
    const FORMAT: Format = Format::new("namespace", *b"CMns", 2);
    type Command = Command;
    type Answer = Answer;

    fn replay(&mut self, _version: u16, context: Context, command: &[u8]) -> Result<Answer, CodecError> {
        self.replay_v1(context, command)
    }

    fn admits_master(&self, name: &str) -> bool {
        self.masters().any(|master| master == name)
    }

    fn begin_era(&mut self, context: Context) {
        self.advance(context);
    }

    fn apply(&mut self, context: Context, command: Command) -> Answer {
        self.advance(context);
        match command {
            Command::Change { caller, change } => return self.change(&caller, change),
            Command::OpenWrite { caller, target } => return self.open_write(&caller, &target).map(Outcome::Write),
            Command::Commit(commit) => self.commit(&commit).inspect_err(|_| self.abandon(commit.write))?,
            Command::CommitPack(pack) => self.commit_pack(&pack).inspect_err(|_| self.abandon(pack.commit.write))?,
            Command::CommitObject(commit, terms) => {
                self.commit_object(&commit, &terms).inspect_err(|_| self.abandon(commit.write))?
            }
            Command::Compact(step) => return self.compact(step),
            Command::RegisterNode(node) => self.register_node(node),
            Command::Acquaint(Identity { name, role }) => self.acquaint(&name, role),
            Command::Secret(secret) => self.secret = self.secret.or(Some(secret)),
            Command::Admission(command) => self.admit(command)?,
            Command::Sweep => self.sweep(),
            Command::Doubt(mark) => self.history.doubt(mark),
            Command::Outrank(generation) => self.history.outrank(generation),
            Command::Operate(operation) => self.operate(operation)?,
            Command::Drained(node) => self.finish_drain(&node),
            Command::Balanced(serial) => self.finish_balancing(serial),
        }
        Ok(Outcome::Done)
    }
}

impl Namespace {
    fn change(&mut self, caller: &str, change: Change) -> Answer {
        let copied = |progress: Option<_>| progress.map_or(Outcome::Done, Outcome::Copying);
        match change {
            Change::MakeFolder { place, parents } => {
                if parents { self.make_folders(&place) } else { self.make_folder(&place) }?;
                self.keep_folder(&place);
            }
            Change::Rename { from, to, if_exists } => self.rename(&from, &to, if_exists)?,
            Change::Publish { hold, paths, if_exists } => self.publish_each(hold, &paths, if_exists)?,
            Change::Remove { place, removal } => self.remove(&place, removal)?,
            Change::Copy { from, to, if_exists } => return self.copy(caller, &from, &to, if_exists, None).map(copied),
            Change::CopyMore { from, to, if_exists, progress } => {
                return self.copy(caller, &from, &to, if_exists, Some(progress)).map(copied);
            }
            Change::SetReplicas { place, replicas, after } => {
                return Ok(self
                    .set_replicas(&place, replicas, after.as_ref())?
                    .map_or(Outcome::Done, Outcome::MoreAfter));
            }
            Change::SetAttribute { place, key, value } => self.set_attribute(&place, &key, value)?,
            Change::Undelete(path) => self.undelete(&path)?,
            Change::EmptyTrash => return Ok(if self.empty_trash(caller)? { Outcome::More } else { Outcome::Done }),
            Change::CreateHold { lifetime } => {
                return Ok(Outcome::Hold(self.create_hold(caller, Some(self.uptime + lifetime))));
            }
            // A hold with no expiry has passed to a job, and a client's late renewal or clean-up must not end it.
            Change::RenewHold { hold, .. } | Change::DropHold(hold)
                if self.holds.get(hold).is_some_and(|hold| hold.expires.is_none()) => {}
            Change::RenewHold { hold, lifetime } => self.set_hold_expiry(hold, Some(self.uptime + lifetime))?,
            Change::DropHold(hold) => self.drop_hold(hold),
            Change::SetSettings(settings) => self.settings = settings,
            Change::Release => self.release(),
            Change::Enroll(member) => self.enroll(member)?,
            Change::SetGrants { name, grants } => self.set_grants(&name, grants)?,
            Change::Revoke(name) => self.revoke(&name)?,
            Change::Object(change) => return self.change_object(caller, change),
        }
        Ok(Outcome::Done)
    }
}
