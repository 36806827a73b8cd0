//! The handles on a master that all of its HTTP routes share.

use chunkmill_common::rpc::{Endpoint, Masters};
use chunkmill_dfs::ClusterStatus;
use chunkmill_dfs_client::ConnectionExt;
use chunkmill_dfs_master::Master;
use chunkmill_mapreduce_server::overview::Overview;
use chunkmill_mapreduce_state::Cluster;

use crate::tokens::TokenKey;

/// What a master's pages are made from.
pub struct MasterContext {
    pub master: Master<Cluster>,
    pub endpoint: Endpoint,
    pub jobs: Overview,
    pub key: TokenKey,
}

impl MasterContext {
    pub fn name(&self) -> &str {
        &self.endpoint.identity().name
    }

    pub async fn status(&self) -> Option<ClusterStatus> {
        self.leads().then_some(())?;
        chunkmill_dfs::Client::new(self.masters()).status().await.ok()
    }

    pub fn masters(&self) -> Masters {
        Masters::new(self.endpoint.clone(), self.master.log().members())
    }

    pub fn leads(&self) -> bool {
        self.master.leading().borrow().is_some()
    }
}
