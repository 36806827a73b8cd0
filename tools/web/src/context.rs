//! The handles on a master that all of its HTTP routes share.

use std::sync::Arc;

use chunkmill_common::identity::Identity;
use chunkmill_common::rpc::{Endpoint, Masters, NotLeader};
use chunkmill_dfs::{ClusterStatus, Refusal};
use chunkmill_dfs_client::ConnectionExt;
use chunkmill_dfs_master::{ActiveLeader, Master};
use chunkmill_dfs_state::Member;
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

    /// The member as this master knows them now. It fails once they are revoked.
    pub fn identify(&self, visitor: &Identity) -> Result<Arc<Member>, Refusal> {
        self.master.log().peek(|cluster| cluster.dfs.members().identify(visitor, None))
    }

    pub fn leading(&self) -> Result<ActiveLeader<Cluster>, NotLeader> {
        let leading = self.master.leading().borrow().clone();
        leading.ok_or_else(|| self.master.log().not_leader())
    }

    pub fn leads(&self) -> bool {
        self.master.leading().borrow().is_some()
    }
}
