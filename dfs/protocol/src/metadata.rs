//! The requests that clients send to the leader about files, folders, chunks and the state of the cluster.

use chunkmill_common::codec::Format;
use chunkmill_common::identity::Role;
use chunkmill_common::rpc::Protocol;
use chunkmill_dfs_state::s3::{ObjectAnswer, ObjectChange, ObjectRead, PutOptions};
use chunkmill_dfs_state::{
    Change, ChangeOutcome, ChunkId, Commit, DfsPath, Entry, FileDescription, Hidden, HoldId, Member, PackCommit, Page,
    Place, QuotaStatus, Refusal, Settings, TrashEntry, Usage, WriteId, WriteSettings, WriteTarget,
};
use serde::{Deserialize, Serialize};

use crate::ClaimedExtent;
use crate::pattern::is_pattern;
use crate::status::{ChunkLocation, ClusterStatus, KeptChunk, ScratchHolder};
use crate::ticket::{Chain, ChunkQuery};

/// The most chunks in one [`MetadataRequest::Locate`], and the most extents located by [`MetadataRequest::OpenFile`].
pub const LOCATE_LIMIT: usize = 2048;

/// Files, folders and the state of the cluster, served by the leader.
pub struct MetadataProtocol;

impl Protocol for MetadataProtocol {
    const FORMAT: Format = Format::protocol("metadata protocol", *b"CMmd");
    const CALLERS: &'static [Role] = &[Role::Master, Role::Node, Role::Admin, Role::User];
    type Request = ClientCall<MetadataRequest>;
    type Response = Result<MetadataResponse, Refusal>;
}

/// A request, and the member whose rights apply to it if that is not the caller.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClientCall<R> {
    /// Only an administrator may name another member.
    pub acting_for: Option<String>,
    pub request: R,
}

impl<R> From<R> for ClientCall<R> {
    fn from(request: R) -> Self {
        Self { acting_for: None, request }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MetadataRequest {
    Change(Change),
    Read(NamespaceQuery),
    OpenWrite {
        target: WriteTarget,
        near: Option<String>,
    },
    Allocate {
        write: WriteId,
        wanted: Allocation,
    },
    Commit(Commit),
    OpenFile(Place),
    /// Waits only while some chunk has no known location.
    Locate(Vec<ChunkQuery>),
    /// As `Locate`, but waits until the leader knows of every replica.
    LocateAfterReports(Vec<ChunkQuery>),
    /// Has the node verify the replica. A reader's report alone never marks a replica as corrupt.
    ReportBadReplica {
        chunk: ChunkId,
        node: String,
    },
    Status,
    KeptChunks {
        after: Option<ChunkId>,
    },
    CommitPack(PackCommit),
    /// Asks where compaction has moved these extents.
    Follow(Vec<ClaimedExtent>),
    CommitObject(Commit, PutOptions),
    ScratchHolders,
    /// Asks whether a write of this many bytes would fit its quotas now.
    CheckQuota {
        target: WriteTarget,
        bytes: u64,
    },
    /// Asks for scratch space for the first `bytes` of an open write to `place`.
    ReserveSpace {
        write: WriteId,
        place: Place,
        bytes: u64,
    },
    /// Commits a write that was opened under `settings`, and opens another for a file in the same hold, if any.
    CommitAndOpen {
        commit: Commit,
        settings: WriteSettings,
        near: Option<String>,
    },
}

/// A question that the namespace alone answers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum NamespaceQuery {
    Stat(Place),
    Describe(Place),
    Usage(Place),
    List {
        place: Place,
        after: Option<DfsPath>,
    },
    Walk {
        place: Place,
        hidden: Hidden,
        after: Option<DfsPath>,
    },
    WalkFiles {
        place: Place,
        hidden: Hidden,
        after: Option<DfsPath>,
    },
    Glob {
        pattern: String,
        after: Option<DfsPath>,
    },
    Attribute {
        place: Place,
        key: String,
    },
    Trash {
        after: Option<(DfsPath, HoldId)>,
    },
    Settings,
    Members,
    /// Answered with the entries of the paths that exist.
    StatEach(Vec<DfsPath>),
    /// Answered with the first of the files, and perhaps more. The client asks again for the rest.
    DescribeEach(Vec<DfsPath>),
    Object(ObjectRead),
    Quotas {
        after: Option<DfsPath>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MetadataResponse {
    Changed(ChangeOutcome),
    Entry(Entry),
    File(FileDescription),
    Usage(Usage),
    Entries(Page<Entry>),
    Files(Page<FileDescription>),
    Attribute(Option<Vec<u8>>),
    Trash(Vec<TrashEntry>),
    Settings(Settings),
    Opened(OpenedWrite),
    Chain(Chain),
    Located(LocatedFile),
    Locations(Vec<ChunkLocation>),
    Status(Box<ClusterStatus>),
    Kept(KeptPage),
    Members(Vec<Member>),
    Followed(Vec<ClaimedExtent>),
    Object(ObjectAnswer),
    ScratchHolders(Vec<ScratchHolder>),
    Quotas(Page<QuotaStatus>),
    /// How many bytes more would fit, if a quota limits them.
    QuotaLeft(Option<u64>),
    /// The length that the write may reach before it asks again.
    Reserved(u64),
    /// The write is committed. This is the next one, unless the master takes no more files.
    Spare(Option<OpenedWrite>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenedWrite {
    pub write: WriteId,
    pub chunk_size: u32,
    pub replicas: u8,
    /// The fewest copies with which a chunk counts as written.
    pub required: u8,
    /// A chain for the first chunk. It is absent if too few nodes are available, and `Allocate` then says why.
    pub chain: Option<Chain>,
    /// How many bytes would fit now, if a quota limits them.
    pub quota_left: Option<u64>,
    /// Whether the writer must send [`MetadataRequest::ReserveSpace`] before it stores bytes.
    pub must_reserve: bool,
}

impl OpenedWrite {
    pub fn settings(&self) -> WriteSettings {
        WriteSettings { chunk_size: self.chunk_size, replicas: self.replicas, required: self.required }
    }
}

/// Asks for a chain of nodes for one chunk. It is as long as `replicas` if it can be, and never shorter than required.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Allocation {
    pub replicas: u8,
    /// The chunk's length, or a bound on it.
    pub length: u32,
    /// The writer's own node, which then comes first.
    pub near: Option<String>,
    pub avoid: Vec<String>,
    /// Nodes that refused the chunk for lack of space, which their heartbeats may not show.
    pub full: Vec<String>,
}

impl Allocation {
    /// Asks for a chain with no preference for or against any node.
    pub fn new(replicas: u8, length: u32) -> Self {
        Self { replicas, length, near: None, avoid: Vec::new(), full: Vec::new() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LocatedFile {
    pub file: FileDescription,
    /// One for each of the first [`LOCATE_LIMIT`] extents.
    pub locations: Vec<ChunkLocation>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeptPage {
    pub chunks: Vec<KeptChunk>,
    pub next: Option<ChunkId>,
}

impl MetadataRequest {
    /// Whether it may list or change thousands of files.
    pub fn is_bulk(&self) -> bool {
        match self {
            Self::Change(Change::Object(change)) => matches!(change, ObjectChange::JoinParts { .. }),
            Self::Change(change) => matches!(
                change,
                Change::Copy { .. }
                    | Change::CopyMore { .. }
                    | Change::SetReplicas { .. }
                    | Change::Publish { .. }
                    | Change::EmptyTrash
            ),
            Self::Read(NamespaceQuery::Glob { pattern, .. }) => is_pattern(pattern),
            Self::Read(NamespaceQuery::Object(read)) => {
                matches!(read, ObjectRead::Objects(_) | ObjectRead::Uploads { .. } | ObjectRead::Parts { .. })
            }
            Self::Read(read) => matches!(
                read,
                NamespaceQuery::List { .. }
                    | NamespaceQuery::Walk { .. }
                    | NamespaceQuery::WalkFiles { .. }
                    | NamespaceQuery::StatEach(_)
                    | NamespaceQuery::DescribeEach(_)
                    | NamespaceQuery::Trash { .. }
                    | NamespaceQuery::Quotas { .. }
            ),
            other => matches!(other, Self::CommitPack(_) | Self::ScratchHolders),
        }
    }

    /// The number of replicas that it asks for, if it names one.
    pub fn replicas(&self) -> Option<u8> {
        match self {
            Self::Change(Change::SetReplicas { replicas, .. }) => Some(*replicas),
            Self::OpenWrite { target, .. } => target.replicas,
            Self::Commit(commit)
            | Self::CommitAndOpen { commit, .. }
            | Self::CommitObject(commit, _)
            | Self::CommitPack(PackCommit { commit, .. }) => commit.target.replicas,
            _ => None,
        }
    }

    /// Whether the answer may change when compaction, or the search after a restore, points files at other chunks.
    pub fn depends_on_extents(&self) -> bool {
        match self {
            Self::Read(read) => {
                matches!(
                    read,
                    NamespaceQuery::Describe(_)
                        | NamespaceQuery::DescribeEach(_)
                        | NamespaceQuery::WalkFiles { .. }
                        | NamespaceQuery::Object(_)
                )
            }
            other => matches!(other, Self::OpenFile(_) | Self::KeptChunks { .. } | Self::Change(Change::Release)),
        }
    }
}
