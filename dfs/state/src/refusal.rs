//! Why the master refuses a request.

use alloc::string::String;

use serde::{Deserialize, Serialize};

use crate::{DfsPath, Extent, Grants, HoldId, MAX_REPLICAS, Member, PathError, Place};

/// The master's reason for saying no. A refused request has changed nothing.
// Refusals are kept in snapshots as remembered answers, so new variants go at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    #[error("{0}: no such file or folder; see \"dfs ls\"")]
    NotFound(Place),
    #[error("{0} already exists; choose another name, or replace it with -f")]
    Exists(Place),
    #[error("{0} already exists and will not be replaced; choose another name, or move or remove it first")]
    Occupied(Place),
    #[error("{0} is a file, and a folder is needed there; choose another path")]
    NotAFolder(Place),
    #[error("{0} is a folder, and a file is needed there; name a file in it")]
    IsAFolder(Place),
    #[error("{0} is a folder; use -r to take it with all that it holds")]
    NotRecursive(Place),
    #[error("the root folder cannot be moved, replaced or removed; name what is in it")]
    Root,
    #[error("{from} and {to} are the same or one lies in the other; choose another target")]
    Overlap { from: Place, to: Place },
    #[error(transparent)]
    Path(#[from] PathError),
    #[error("{0} matches no file or folder; see \"dfs ls\"")]
    NoMatch(String),
    #[error("the pattern {0} stands for too many paths; use a narrower one, or name a folder")]
    PatternTooWide(String),
    #[error("{0} is not in the trash; see \"dfs trash ls\"")]
    NotInTrash(DfsPath),
    #[error("the scratch folder {0} has expired or its job has ended; start again")]
    HoldGone(HoldId),
    #[error("the write was abandoned for too long and has expired; write the file again")]
    WriteExpired,
    #[error("a file cannot have {0} copies; ask for 1 to {MAX_REPLICAS}")]
    BadReplicas(u8),
    #[error("{0} would have more than {limit} chunks; split it, or raise chunk-size", limit = Extent::MAX_PER_FILE)]
    FileTooLarge(Place),
    #[error("the attributes of {0} would exceed 8 KiB; store less in them")]
    AttributesTooLarge(Place),
    #[error(
        "{up} of {known} nodes {} up and {required} copies are required; see \"chunkmill status\"{}",
        if *.up == 1 { "is" } else { "are" },
        if *.up > 0 && *.up == *.known { ", and add nodes or lower the setting replicas" } else { "" }
    )]
    TooFewNodes { up: u32, known: u32, required: u8 },
    #[error(
        "{with_room} of {up} live nodes have room and {required} copies are required; the trash holds {}: free space \
         with \"dfs trash empty\" or \"dfs rm --skip-trash\", or add nodes",
        bytesize::ByteSize(*.trash_bytes)
    )]
    NoSpace { with_room: u32, up: u32, required: u8, trash_bytes: u64 },
    #[error(
        "only {reachable} of {known} nodes can be reached and {required} copies are required; see \"chunkmill status\""
    )]
    TooFewReachable { reachable: u32, known: u32, required: u8 },
    #[error(
        "the master started from a backup or an old copy and deletes nothing; look at \"chunkmill kept\", then run \
         \"chunkmill release\""
    )]
    SafeMode,
    #[error("only an administrator may do that; use an administrator's cluster folder")]
    NotAllowed,
    #[error("the request is too old to tell whether it was carried out; look at the result before repeating it")]
    TooOld,
    #[error("the master cannot use the request: {0}")]
    Invalid(String),
    #[error(
        "the master has just taken over and still waits for nodes to report; see \"chunkmill status\" and try again"
    )]
    AwaitingReports,
    #[error("cannot write {0}: nodes were lost meanwhile, with too many copies of an earlier part; write it again")]
    CopiesLost(Place),
    #[error("{0} has changed since the given time, and stays; look at it again")]
    Changed(Place),
    #[error(
        "{0:?} cannot name a member; use up to {limit} letters, digits and . - _ @, starting with a letter or a digit",
        limit = Member::MAX_NAME_BYTES
    )]
    BadMemberName(String),
    #[error("the cluster has or had a member named {0}, and no name is used twice; choose another")]
    NameTaken(String),
    #[error("the cluster has no member named {0}; see \"chunkmill members\"")]
    NoSuchMember(String),
    #[error("{0} has been revoked; ask an administrator for an invitation, and join under another name")]
    Revoked(String),
    #[error("{0} is the only administrator; have another join before you revoke this one")]
    LastAdmin(String),
    #[error("only a user has grants; leave out --read and --write")]
    GrantsAreForUsers,
    #[error("a user can have at most {limit} grants; name folders that are higher up", limit = Grants::MAX_PREFIXES)]
    TooManyGrants,
    #[error("{member} may not read {place}; an administrator can allow it with \"chunkmill grant\"")]
    MayNotRead { member: String, place: Place },
    #[error("{member} may not write {place}; an administrator can allow it with \"chunkmill grant\"")]
    MayNotWrite { member: String, place: Place },
    #[error("this certificate is for another {0} than the one whom the cluster knows; ask for an invitation")]
    OtherMember(String),
    #[error("a large folder in {0} was moved or removed while it was being copied; copy it again")]
    Rearranged(Place),
    #[error("there is no node {0:?}; see \"chunkmill status\"")]
    NoSuchNode(String),
    #[error("{0}")]
    UnusableDisk(String),
    #[error(transparent)]
    NotAdmitted(#[from] crate::NotAdmitted),
    #[error(transparent)]
    Object(#[from] crate::object::ObjectRefusal),
    /// `full` names the first few of the full nodes, each with its disks.
    #[error(
        "no space is left on {}{}: {with_room} of {up} live nodes have room and {required} copies are required; the \
         trash holds {}: see \"dfs df\", free space with \"dfs trash empty\" or \"dfs rm --skip-trash\", or add nodes",
        .full.join(", "),
        if .full.len() < .up.saturating_sub(*.with_room) as usize { " and other nodes" } else { "" },
        bytesize::ByteSize(*.trash_bytes)
    )]
    DisksFull { full: alloc::vec::Vec<String>, with_room: u32, up: u32, required: u8, trash_bytes: u64 },
}
