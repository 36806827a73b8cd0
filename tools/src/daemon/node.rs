//! The node daemon.

use anyhow::Context;
use chunkmill_common::identity::Role;
use chunkmill_common::rpc::Masters;
use chunkmill_dfs::node::{self, Node};
use chunkmill_mapreduce::worker;

use super::{Arguments, Daemon};

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let mut daemon = Daemon::open(arguments, Role::Node)?;
    let config = daemon.config.node.clone();
    let config = config.with_context(|| format!("daemon.toml in {} has no [node] table", daemon.folder.display()))?;
    let mut storage = node::NodeConfig::new(&daemon.folder, &config.rack);
    storage.capacity = config.capacity;
    let node = Node::open(storage, Masters::new(daemon.endpoint.clone(), daemon.cluster.masters.clone())).await?;
    let built_ins = std::env::current_exe().context("cannot find this program")?;
    let worker = worker::start(&node, &daemon.folder, config.slots.get(), built_ins)?;
    daemon.serve_until_stopped().await;
    worker.stop().await;
    node.shutdown().await;
    Ok(())
}
