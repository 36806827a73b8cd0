//! The entries of the log. They are encoded by position and stored, so new variants go at the end.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use chunkmill_state::identity::Identity;
use serde::{Deserialize, Serialize};

use crate::s3::{self, ObjectChange};
use crate::{
    ChangeOutcome, Commit, CompactionStep, CopyProgress, DfsPath, Grants, HoldId, IfExists, InvitationCommand, LogMark,
    Member, NodeAddress, PackCommit, Place, Refusal, Removal, Settings, WriteTarget,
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
    /// A node has seen this mark, which the leader did not know. Whether the log issued it is decided when the entry is
    /// applied, since the proposer may have lagged.
    NoteForeignMark(LogMark),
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
    /// Nothing depends on this node any more.
    Drained(String),
    /// The balancing with this serial is over.
    Balanced(u64),
    CommitObject(Commit, s3::PutOptions),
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
    /// Copies a file or a small tree at once. Of a large tree it copies a step into a new hold, and answers `Copying`.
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
}

/// What an administrator asks of the cluster. Settings are logged in their normal spelling.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AdminOperation {
    /// Changes these settings, all or none, and leaves the others as they are.
    Set(Vec<(String, String)>),
    Drain(String),
    Undrain(String),
    Balance,
    StopBalancing,
}
