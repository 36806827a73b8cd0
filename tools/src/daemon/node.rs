//! The node daemon.

use anyhow::Context;
use chunkmill_common::identity::Role;
use chunkmill_common::rpc::Masters;
use chunkmill_dfs::node::{self, Node};
use chunkmill_mapreduce::worker;

use super::{Arguments, Daemon, secrets};

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let mut daemon = Daemon::open(arguments, Role::Node)?;
    let config = daemon.config.node.clone().unwrap_or_default();
    let unusable = || format!("cannot use the [node] table of daemon.toml in {}", daemon.folder.display());
    config.check(&daemon.folder).with_context(unusable)?;
    let resources = config.resources();
    let mut storage = node::NodeConfig::new(&daemon.folder, config.rack());
    storage.disks = config.disk_folders(&daemon.folder);
    (storage.slots, storage.memory_bytes) = (resources.cores, resources.memory_bytes);
    storage.capacity = config.capacity.map(|size| size.0);
    let node = Node::open(storage, Masters::new(daemon.endpoint.clone(), daemon.cluster.masters.clone())).await?;
    let built_ins = std::env::current_exe().context("cannot find this program")?;
    let hidden = secrets::folders(&daemon.folder, config.disk_folders(&daemon.folder));
    let worker = worker::start(&node, &daemon.folder, resources, built_ins, hidden)?;
    if let Some(http) = daemon.listen_for_http().await {
        http.serve_node(&node, &worker);
    }
    daemon.serve_until_stopped().await;
    worker.stop().await;
    node.shutdown().await;
    Ok(())
}
