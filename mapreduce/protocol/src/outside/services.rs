//! The three services for outside storage. Their requests may take any time, and end when the caller goes away.

use std::time::Duration;

use bytes::Bytes;
use chunkmill_common::codec::Format;
use chunkmill_common::identity::Role;
use chunkmill_common::rpc::{Message, Protocol, RpcError, RpcStream};
use chunkmill_dfs::{DfsPath, FileDescription, HoldId};
use chunkmill_dfs_protocol::ClientCall;
use chunkmill_mapreduce_state::ids::JobId;
use serde::{Deserialize, Serialize};

use super::access::{Access, Credentials, EncryptedCredentials};
use super::storage::{Object, OutsideError, StorageRequest, StorageResponse};

/// How long a job whose credentials were lost waits for its owner to give them again.
pub const CREDENTIALS_WAIT: Duration = Duration::from_secs(5 * 60);
/// The most files in one [`SyncBatch`].
pub const MAX_SYNC_FILES: usize = 256;
/// The attribute of a DFS file that says of which version of an object it is a copy.
pub const SYNC_ATTRIBUTE: &str = "synced-from";

/// From a client to the leader, on a stream that then carries one `Result<OutsideResponse, OutsideError>`.
pub struct OutsideService;

impl Protocol for OutsideService {
    const FORMAT: Format = Format::protocol("outside storage protocol", *b"CMos");
    const CALLERS: &'static [Role] = &[Role::Admin, Role::User];
    type Request = ClientCall<(Session, OutsideRequest)>;
    type Response = ();
}

/// The requests of one submission or one command. The leader lists each place only once for them all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Session {
    /// Drawn at random by the client.
    pub id: u64,
    pub access: Access,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum OutsideRequest {
    /// At most `most` of the files that an input stands for and that are not empty, after the first `skip`.
    InputFiles {
        pattern: String,
        skip: u64,
        most: u32,
    },
    Read {
        object: Object,
        offset: u64,
        length: u32,
    },
    /// A page of all that is under a prefix.
    List {
        prefix: String,
        cursor: Option<String>,
    },
    Remove(Vec<String>),
    Sync(SyncBatch),
    /// Whether the session's endpoint is a gateway of this cluster.
    IsOwnGateway,
    /// These two are as in [`StorageRequest`].
    Resolve(String),
    OutputsReached {
        input: String,
        outputs: Vec<String>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum OutsideResponse {
    Done,
    InputFiles(Vec<Object>),
    Bytes(Bytes),
    Page {
        objects: Vec<Object>,
        next: Option<String>,
    },
    /// For each file of the batch, whether the two sides differed.
    Synced(Vec<bool>),
    IsOwnGateway(bool),
    Path(String),
    Indexes(Vec<usize>),
}

/// Some files of `dfs sync`, which one node compares and copies.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SyncBatch {
    pub options: SyncSettings,
    /// An object that does not exist has only its path, and `exists` is false.
    pub files: Vec<SyncPair>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SyncSettings {
    pub to_dfs: bool,
    pub dry_run: bool,
    pub replicas: Option<u8>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SyncPair {
    pub path: DfsPath,
    pub object: Object,
    pub exists: bool,
}

/// A [`SyncPair`] with what the leader knows of its DFS file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SyncFile {
    pub pair: SyncPair,
    pub stored: Option<FileDescription>,
    /// The file's [`SYNC_ATTRIBUTE`].
    pub synced_from: Option<Vec<u8>>,
}

/// From the leader to a node, on a stream that then carries one `Result<NodeResponse, OutsideError>`.
pub struct OutsideNodeService;

impl Protocol for OutsideNodeService {
    const FORMAT: Format = Format::protocol("outside storage node protocol", *b"CMon");
    const CALLERS: &'static [Role] = &[Role::Master];
    type Request = NodeRequest;
    type Response = ();
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum NodeRequest {
    Storage(Access, StorageRequest),
    /// Files for the DFS are written into `hold`, under their own paths.
    Sync {
        access: Access,
        options: SyncSettings,
        hold: Option<HoldId>,
        files: Vec<SyncFile>,
    },
    /// Has the node remember a job's credentials, so that they outlive this leader.
    KeepCredentials(JobId, EncryptedCredentials),
    RecallCredentials(JobId),
    StopAttempts(JobId),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum NodeResponse {
    Done,
    Storage(StorageResponse),
    Synced(Vec<bool>),
    Credentials(EncryptedCredentials),
}

/// From a node to the leader.
pub struct CredentialService;

impl Protocol for CredentialService {
    const FORMAT: Format = Format::protocol("credential protocol", *b"CMcr");
    const CALLERS: &'static [Role] = &[Role::Node];
    type Request = JobId;
    type Response = CredentialAnswer;
}

#[derive(Debug, Serialize, Deserialize)]
pub enum CredentialAnswer {
    /// The node keeps the encrypted ones for the next leader.
    Known(Credentials, EncryptedCredentials),
    /// The node is not known to work for the job, or they are lost and the job's owner may yet give them again.
    Awaited,
    Lost,
    /// The job is over, so its credentials must be forgotten.
    Ended,
}

/// Sends the result of `work` on a stream, unless the caller goes away first.
pub async fn answer_unless_abandoned<T: Message>(
    stream: RpcStream,
    work: impl Future<Output = Result<T, OutsideError>>,
) -> Result<(), RpcError> {
    let RpcStream { mut sender, mut receiver, .. } = stream;
    tokio::select! {
        answer = work => sender.send(&answer).await?,
        ended = receiver.next::<()>() => return ended.map(drop),
    }
    receiver.next::<()>().await.map(drop)
}
