//! Why the master refuses a request.

use alloc::string::String;

use serde::{Deserialize, Serialize};

use crate::{
    BATCH_PATHS, DfsPath, Extent, Grants, HoldId, InvitationTerms, MAX_REPLICAS, Member, PACK_FILES, PathError, Place,
};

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
    /// The request is malformed, or cannot be served as it is. The text says why.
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
    NotAdmitted(#[from] JoinRefusal),
    #[error(transparent)]
    Object(#[from] ObjectRefusal),
    /// `full` names the first few of the full nodes, each with its disks.
    #[error(
        "no space is left on {}{}: {with_room} of {up} live nodes have room and {required} copies are required; the \
         trash holds {}: see \"dfs df\", free space with \"dfs trash empty\" or \"dfs rm --skip-trash\", or add nodes",
        .full.join(", "),
        if .full.len() < .up.saturating_sub(*.with_room) as usize { " and other nodes" } else { "" },
        bytesize::ByteSize(*.trash_bytes)
    )]
    DisksFull { full: alloc::vec::Vec<String>, with_room: u32, up: u32, required: u8, trash_bytes: u64 },
    /// The client turns this into [`Refusal::Invalid`].
    #[error("the master cannot use the request: {0}")]
    BadRequest(#[from] BadRequest),
    /// In bytes, counting one replica of each file.
    #[error(
        "the quota of {path} would be exceeded: it uses {} of {}, and this needs at least {} more; remove files \
         there, or ask an administrator for more with \"dfs quota set\"",
        bytesize::ByteSize(*.used),
        bytesize::ByteSize(*.limit),
        bytesize::ByteSize(*.needed)
    )]
    SpaceQuota { path: DfsPath, used: u64, limit: u64, needed: u64 },
    #[error(
        "the quota of {path} would be exceeded: it uses {used} of {limit} files and folders, and this needs at least \
         {needed} more; remove files there, or ask an administrator for more with \"dfs quota set\""
    )]
    FileQuota { path: DfsPath, used: u64, limit: u64, needed: u64 },
    #[error("{0} has no quota of its own; see \"dfs quota ls\"")]
    NoQuota(DfsPath),
    #[error("{0} folders have a quota, which is the limit; remove some with \"dfs quota clear\"")]
    TooManyQuotas(usize),
    /// In bytes, counting one replica of each file.
    #[error(
        "the scratch space of {member} would be exceeded: their unfinished uploads, jobs and intermediate \
         results use {} of the {} that the free space allows, and this needs at least {} more; see \"dfs df\", end \
         some of them or run \"dfs trash empty\", or ask an administrator for a larger quota",
        bytesize::ByteSize(*.used),
        bytesize::ByteSize(*.limit),
        bytesize::ByteSize(*.needed)
    )]
    ScratchQuota { member: String, used: u64, limit: u64, needed: u64 },
    #[error(
        "{member} is bound by quotas, and so may not exceed the setting replicas, which is {most}; leave the number \
         out, or ask an administrator to run \"dfs setrep\""
    )]
    ReplicaQuota { member: String, most: u8 },
}

impl Refusal {
    /// Whether a quota has refused the change.
    pub fn is_over_quota(&self) -> bool {
        matches!(
            self,
            Self::SpaceQuota { .. } | Self::FileQuota { .. } | Self::ScratchQuota { .. } | Self::ReplicaQuota { .. }
        )
    }
}

/// The rule that a malformed request breaks. It is stored like a [`Refusal`], so new variants go at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum BadRequest {
    #[error("chunk {0} is empty, repeated or out of range")]
    Chunk(u32),
    #[error("a pack has more than {PACK_FILES} files")]
    PackTooLarge,
    #[error("the files of a pack do not add up to its chunks")]
    PackLengths,
    #[error("it names more than {BATCH_PATHS} paths")]
    TooManyPaths,
    #[error("it uses the name {0} twice")]
    RepeatedName(String),
    #[error("a copy cannot end in its own hold")]
    CopyIntoOwnHold,
    #[error("the cursor {cursor} is not under {place}")]
    CursorOutside { cursor: DfsPath, place: Place },
    #[error("{0} is not a top-level folder")]
    NotABucket(DfsPath),
    #[error("the access key is malformed, or is in use")]
    AccessKey,
    /// Holds the message of a [`SettingError`](crate::SettingError).
    #[error("{0}")]
    Setting(String),
    #[error("its id was used for another request")]
    ReusedId,
    #[error("it asks for more than {0} extents")]
    TooManyExtents(usize),
    #[error("it asks for more than {0} chunks")]
    TooManyChunks(usize),
    #[error("the masters hold no authority")]
    NoAuthority,
    #[error("it ships files that it has not uploaded")]
    NotUploaded,
    #[error("it ships a local path, which only --local can")]
    LocalPathShipped,
}

/// Why an invitation, a join or the removal of a master is refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum JoinRefusal {
    #[error("the token has expired or has been withdrawn; ask an administrator for another")]
    Expired,
    #[error("the token has been used; ask an administrator for another")]
    Used,
    #[error("the token is for the name {0}; leave out --name")]
    OtherName(String),
    #[error("a token is for 1 to {} uses, or for one if it names its member", InvitationTerms::MAX_USES)]
    BadCount,
    #[error("a token lasts at most {} days", InvitationTerms::MAX_LIFETIME.as_secs() / 86_400)]
    BadLifetime,
    #[error("the cluster has {0} masters, which is the most; revoke one first")]
    EnoughMasters(usize),
    #[error("{0} is the only master; have another join first")]
    LastMaster(String),
    #[error("without {leaving}, too few masters would be up to lead; start or revoke {down} first")]
    NoMajority { leaving: String, down: String },
}

/// Why an S3 request is refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum ObjectRefusal {
    #[error("there is no folder {0}; make the bucket first")]
    NoSuchBucket(DfsPath),
    #[error("{0} is not empty; remove what it holds first")]
    BucketNotEmpty(DfsPath),
    #[error("there is no object at {0}")]
    NoSuchKey(DfsPath),
    #[error("what is at {0} does not meet the request's condition")]
    ConditionFailed(DfsPath),
    #[error("{0} changed while it was being read; try again")]
    SourceChanged(DfsPath),
    #[error("no such upload to {0} is under way: it was completed or aborted, has expired, or is another member's")]
    NoSuchUpload(DfsPath),
    #[error("part {0} has not been uploaded, or has another ETag; upload it again")]
    NoSuchPart(u16),
    #[error("the parts must be listed in ascending order, each once")]
    PartsOutOfOrder,
    #[error("there is no access key {0:?} that you may use; see \"chunkmill s3 keys\"")]
    NoSuchAccessKey(String),
    #[error("{0} has {limit} access keys already; remove some with \"chunkmill s3 remove-key\"", limit = Member::MAX_ACCESS_KEYS)]
    TooManyAccessKeys(String),
    #[error("{0} is a master or a node, and only users and administrators have access keys")]
    NotAPerson(String),
}
