//! The client of the file system.

mod admin;
mod admission;
mod changes;
mod chunks;
mod data;
mod fetch;
mod fingerprint;
mod fsck;
mod gather;
mod listing;
mod members;
mod objects;
mod pack;
mod reader;
mod rewrite;
mod suspects;
mod upkeep;
mod upload;
mod verify;
mod writer;

use std::{path::Path, sync::Arc};

use chunkmill_common::{identity::ClusterFolder, rpc::Masters};

pub(crate) use fetch::Fetch;
pub use fingerprint::Fingerprint;
pub use objects::Objects;
pub use pack::Pack;
pub use reader::Reader;
pub use writer::{WriteOptions, Writer};

use crate::{
    Error, NodeAddress,
    protocol::{Call, Metadata, Request, Response},
};

/// Sends a request and takes the content of the one kind of response that fits it.
macro_rules! ask {
    ($client:expr, $request:expr, $variant:ident) => {
        $client.call($request).await.and_then(|response| match response {
            $crate::protocol::Response::$variant(content) => Ok(content),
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
    data: Arc<data::DataPath>,
}

impl Client {
    /// Uses the addresses and credentials in a cluster's folder. It needs a tokio runtime, and sends nothing yet.
    pub fn connect(cluster_folder: impl AsRef<Path>) -> Result<Self, Error> {
        let folder = ClusterFolder::load(cluster_folder.as_ref()).map_err(|error| Error::Cluster(error.to_string()))?;
        Ok(Self::new(Masters::connect(&folder)?.keeping(cluster_folder)))
    }

    #[doc(hidden)]
    pub fn new(masters: Masters) -> Self {
        Self { masters, near: None, acting_for: None, data: Arc::default() }
    }

    /// Says which node this client runs on, so that it writes there first and reads nearby.
    #[doc(hidden)]
    pub fn near(self, node: NodeAddress) -> Self {
        Self { near: Some(node), ..self }
    }

    /// A client on the same connections to which the master gives that member's rights. For administrators.
    #[doc(hidden)]
    pub fn acting_for(&self, member: &str) -> Self {
        Self { acting_for: Some(member.into()), ..self.clone() }
    }

    /// Says for whom a request is made.
    #[doc(hidden)]
    pub fn call_of<R>(&self, request: R) -> Call<R> {
        Call { acting_for: self.acting_for.as_deref().map(str::to_owned), request }
    }

    #[doc(hidden)]
    pub fn masters(&self) -> &Masters {
        &self.masters
    }

    async fn call(&self, request: Request) -> Result<Response, Error> {
        Ok(self.masters.call::<Metadata>(&self.call_of(request)).await??)
    }
}
