//! What the daemons serve over HTTP: metrics and a health check, and on a master the status pages. It is all read-only.
//!
//! This crate is internal to Chunkmill, and its API may change with any release.

mod assets;
mod authorization;
mod charts;
mod config;
mod context;
mod listener;
mod metrics;
mod monitoring;
mod names;
mod pages;
mod pages_link;
mod proxy;
mod relay;
mod routes;
mod session;
mod text;
mod tokens;
mod workflow;

use std::path::Path;
use std::sync::Arc;

use chunkmill_common::rpc::Endpoint;
use chunkmill_dfs_master::Master;
use chunkmill_dfs_node::Node;
use chunkmill_mapreduce_server::overview::Overview;
use chunkmill_mapreduce_state::Cluster;
use chunkmill_mapreduce_worker::load::WorkerLoad;

use self::context::MasterContext;
use self::tokens::TokenKey;
pub use config::WebConfig;
pub use listener::Listener;
pub use pages_link::PagesLink;
pub use proxy::serve_proxy;

impl Listener {
    /// Serves a master's pages, metrics and health check in the background. `folder` is the master's own.
    pub fn serve_master(self, master: &Master<Cluster>, endpoint: &Endpoint, jobs: &Overview, folder: &Path) {
        let key = TokenKey::load_or_make(folder);
        let context =
            Arc::new(MasterContext { master: master.clone(), endpoint: endpoint.clone(), jobs: jobs.clone(), key });
        pages_link::serve(context.clone(), self.address());
        let probes = monitoring::of_master(context.clone(), self.metrics_token());
        let pages = routes::router(context.clone());
        relay::serve(context, pages.clone());
        self.serve(pages.merge(assets::router()).merge(probes));
    }

    /// Serves a node's metrics and health check in the background. `load` reads its worker's load.
    pub fn serve_node(self, node: &Node, load: impl Fn() -> WorkerLoad + Send + Sync + 'static) {
        let probes = monitoring::of_node(node.clone(), load, self.metrics_token());
        self.serve(probes);
    }
}
