//! What the daemons serve over HTTP: metrics and a health check, and on a master the status pages. It is all read-only.

mod access;
mod charts;
mod config;
mod gate;
mod link;
mod listener;
mod metrics;
mod pages;
mod probes;
mod routes;

use std::path::Path;
use std::sync::Arc;

use chunkmill_common::rpc::{Endpoint, Masters};
use chunkmill_dfs::ClusterStatus;
use chunkmill_dfs_client::ConnectionExt;
use chunkmill_dfs_master::Master;
use chunkmill_dfs_node::Node;
use chunkmill_mapreduce_server::overview::Overview;
use chunkmill_mapreduce_state::Cluster;

use self::access::Key;
pub use config::WebConfig;
pub use link::Link;
pub use listener::Listener;

/// What a master's pages are made from.
struct Site {
    master: Master<Cluster>,
    endpoint: Endpoint,
    jobs: Overview,
    key: Key,
}

impl Listener {
    /// `folder` is the master's own.
    pub fn serve_master(self, master: &Master<Cluster>, endpoint: &Endpoint, jobs: &Overview, folder: &Path) {
        let key = Key::load_or_make(folder);
        let site = Arc::new(Site { master: master.clone(), endpoint: endpoint.clone(), jobs: jobs.clone(), key });
        link::serve(site.clone(), self.address());
        let probes = probes::of_master(site.clone(), self.metrics_token());
        self.serve(routes::router(site).merge(probes));
    }

    pub fn serve_node(self, node: &Node, worker: &crate::daemon::worker::Running) {
        let probes = probes::of_node(node.clone(), worker.gauge(), self.metrics_token());
        self.serve(probes);
    }
}

impl Site {
    fn name(&self) -> &str {
        &self.endpoint.identity().name
    }

    async fn status(&self) -> Option<ClusterStatus> {
        self.leads().then_some(())?;
        chunkmill_dfs::Client::new(self.masters()).status().await.ok()
    }

    fn masters(&self) -> Masters {
        Masters::new(self.endpoint.clone(), self.master.log().members())
    }

    fn leads(&self) -> bool {
        self.master.leading().borrow().is_some()
    }
}
