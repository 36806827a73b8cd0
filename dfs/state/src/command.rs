//! The entries of the log. They are encoded by position and stored, so new variants go at the end.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use chunkmill_state::identity::Identity;
use serde::{Deserialize, Serialize};

use crate::s3::{self, ObjectChange};
use crate::{
    ChangeOutcome, Commit, CompactionStep, CopyProgress, DfsPath, Grants, HoldId, IfExists, InvitationCommand,
    LogPosition, Member, NodeAddress, PackCommit, Place, Quota, Refusal, Removal, Settings, WriteSettings, WriteTarget,
};

/// One entry of the file system's log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum DfsCommand {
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
    /// Ends expired holds and frees removed trees, one bounded step at a time.
    Sweep,
    /// A node has seen this log position, which the leader did not recognise. Whether this log issued it is decided
    /// when the entry is applied, since the proposer's state may have been stale.
    NoteForeignMark(LogPosition),
    /// A node has followed a leader of this generation, so the log's generation must rise above it.
    RaiseGeneration(u64),
    /// Adds the holder of a valid certificate to the table of members, unless it is there already.
    RegisterMember(Identity),
    /// Sets the secret with which tickets are signed. Only the first such entry has an effect.
    SetTicketSecret([u8; 32]),
    CommitPack(PackCommit),
    Compact(CompactionStep),
    Invitation(InvitationCommand),
    Operate(AdminOperation),
    /// This node's drain is complete: nothing depends on it any more.
    Drained(String),
    /// The request to balance with this serial number is complete.
    Balanced(u64),
    CommitObject(Commit, s3::PutOptions),
    /// As `Operate`, naming the administrator for the audit log.
    OperateAs {
        caller: String,
        operation: AdminOperation,
    },
    /// Commits a write, and opens another for the same owner. The write may be older than its file, so it counts as
    /// expired unless the settings that its writer has followed still apply.
    CommitAndOpen(Commit, WriteSettings),
}

/// What applying a command gives its proposer.
pub type DfsAnswer = Result<ChangeOutcome, Refusal>;

/// A change that a client asks for, and that goes into the log as it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    MakeFolder {
        place: Place,
        parents: bool,
    },
    Rename {
        from: Place,
        to: Place,
        if_exists: IfExists,
    },
    Remove {
        place: Place,
        removal: Removal,
    },
    /// Copies a file or a small tree at once. For a large tree, it copies one batch into a new hold and answers
    /// `Copying`.
    Copy {
        from: Place,
        to: Place,
        if_exists: IfExists,
    },
    CopyMore {
        from: Place,
        to: Place,
        if_exists: IfExists,
        progress: CopyProgress,
    },
    SetReplicas {
        place: Place,
        replicas: u8,
        after: Option<DfsPath>,
    },
    SetAttribute {
        place: Place,
        key: String,
        value: Option<Vec<u8>>,
    },
    Undelete(DfsPath),
    /// Drops some of the trash, and answers whether more remains.
    EmptyTrash,
    CreateHold {
        lifetime: Duration,
    },
    RenewHold {
        hold: HoldId,
        lifetime: Duration,
    },
    DropHold(HoldId),
    SetSettings(Settings),
    /// Leaves safe mode.
    Release,
    Enroll(Member),
    SetGrants {
        name: String,
        grants: Grants,
    },
    Revoke(String),
    /// Moves each path out of the hold, to the same path in the main tree. They all move, or none does.
    Publish {
        hold: HoldId,
        paths: Vec<DfsPath>,
        if_exists: IfExists,
    },
    Object(ObjectChange),
    /// Sets the limits that `quota` has, and keeps any other.
    SetQuota {
        path: DfsPath,
        quota: Quota,
    },
    /// Lifts the limits that are named.
    ClearQuota {
        path: DfsPath,
        space: bool,
        files: bool,
    },
}

/// An administrator's change to the cluster. Settings are logged in their canonical form.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AdminOperation {
    /// Changes these settings, all or none, and leaves the others as they are.
    Set(Vec<(String, String)>),
    Drain(String),
    Undrain(String),
    Balance,
    StopBalancing,
}
