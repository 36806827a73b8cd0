//! The client of the file system.
//!
//! `chunkmill-dfs` re-exports the part that is a stable API. The rest, which includes every trait here, is internal to
//! Chunkmill and may change with any release.
// The traits have one implementation each, so their futures are as `Send` as those of inherent methods.
#![allow(async_fn_in_trait)]

mod admin;
mod chunk_requests;
mod data_path;
mod error;
mod fsck;
mod namespace;
mod read;
mod s3_objects;
mod suspect_nodes;
mod write;

use std::path::Path;
use std::sync::Arc;

use chunkmill_common::identity::ClusterFolder;
use chunkmill_common::rpc::Masters;
use chunkmill_dfs_protocol::short_circuit::LocalStore;
use chunkmill_dfs_protocol::{ClientCall, MetadataProtocol, MetadataRequest, MetadataResponse};
use chunkmill_dfs_state::NodeAddress;

use crate::data_path::DataPath;

pub use admin::maintenance::MaintenanceExt;
pub use admin::members::MembersExt;
pub use chunk_requests::ChunkExt;
pub use error::Error;
pub use namespace::batches::BatchExt;
pub use namespace::quotas::QuotaExt;
pub use read::chunk_fetch::ChunkFetch;
pub use read::fingerprint::Fingerprint;
pub use read::reader::{ReadExt, Reader, ReaderExt};
pub use s3_objects::Objects;
pub use write::chunk_upload::{UploadError, upload_chunk};
pub use write::pack::Pack;
pub use write::writer::{WriteOptions, Writer, WriterExt};

/// Sends a request, and unwraps the one variant of the response that fits it.
macro_rules! ask {
    ($client:expr, $request:expr, $variant:ident) => {
        $client.call($request).await.and_then(|response| match response {
            chunkmill_dfs_protocol::MetadataResponse::$variant(content) => Ok(content),
            _ => Err($crate::Error::UnexpectedAnswer),
        })
    };
}
use ask;

/// A connection to a cluster. Clones share it, and any number of calls may run at once.
///
/// While the masters restart or elect a leader, a call keeps trying for 30 seconds; a change is applied only once.
///
/// ```no_run
/// # use chunkmill_dfs_client as chunkmill_dfs;
/// # async fn example() -> Result<(), chunkmill_dfs::Error> {
/// let client = chunkmill_dfs::Client::connect("my-cluster")?;
/// for entry in client.glob("/logs/*.txt").await? {
///     println!("{} {}", entry.size, entry.path);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Client {
    masters: Masters,
    near: Option<NodeAddress>,
    acting_for: Option<Arc<str>>,
    data: Arc<DataPath>,
}

impl Client {
    /// Uses the addresses and credentials in a cluster's folder. It needs a tokio runtime, and sends nothing yet.
    pub fn connect(cluster_folder: impl AsRef<Path>) -> Result<Self, Error> {
        let folder = ClusterFolder::load(cluster_folder.as_ref()).map_err(|error| Error::Cluster(error.to_string()))?;
        Ok(Self::new(Masters::connect(&folder)?.with_refresh(cluster_folder)))
    }

    async fn call(&self, request: MetadataRequest) -> Result<MetadataResponse, Error> {
        Ok(self.masters.call::<MetadataProtocol>(&self.call_of(request)).await??)
    }
}

/// The client's connection, which other services share.
#[easy_ext::ext(ConnectionExt)]
pub impl Client {
    fn new(masters: Masters) -> Self {
        Self { masters, near: None, acting_for: None, data: Arc::default() }
    }

    /// Says which node this client runs on, so that it writes there first and reads nearby.
    fn near(self, node: NodeAddress) -> Self {
        Self { near: Some(node), ..self }
    }

    /// A client on the same connections that has that member's rights (impersonation). For administrators.
    fn acting_for(&self, member: &str) -> Self {
        Self { acting_for: Some(member.into()), ..self.clone() }
    }

    /// Wraps a request with the member that this client acts for, if any.
    fn call_of<R>(&self, request: R) -> ClientCall<R> {
        ClientCall { acting_for: self.acting_for.as_deref().map(str::to_owned), request }
    }

    fn masters(&self) -> &Masters {
        &self.masters
    }

    /// Gives the client the store of a node in this process, so that it uses that node's replicas without the network.
    fn with_store(self, store: Arc<dyn LocalStore>) -> Self {
        Self { data: Arc::new(DataPath { store: Some(store), ..DataPath::default() }), ..self }
    }
}
