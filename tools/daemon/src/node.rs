//! The node daemon: a chunk store and a worker in one process.

use std::net::SocketAddr;

use anyhow::Context;
use chunkmill_common::rpc::Masters;
use chunkmill_dfs_node::Node;

use crate::daemon::{Daemon, DaemonError};
use crate::worker::{self, NodeWorker};

async fn start(daemon: &Daemon, masters: &Masters) -> anyhow::Result<(Node, NodeWorker)> {
    let config = daemon.config.node.clone().unwrap_or_default();
    let unusable = || format!("cannot use the [node] table of daemon.toml in {}", daemon.folder.display());
    config.check(&daemon.folder).with_context(unusable)?;
    let resources = config.resources();
    let mut storage = chunkmill_dfs_node::StorageNodeConfig::new(&daemon.folder, config.rack());
    storage.disks = config.disk_folders(&daemon.folder);
    (storage.slots, storage.memory_bytes) = (resources.cores, resources.memory_bytes);
    storage.capacity = config.capacity.map(|size| size.0);
    storage.advertised = Some(daemon.config.advertised(daemon.cluster.masters.first().map(|master| master.address))?);
    let node = Node::open(storage, masters.clone()).await?;
    let built_ins = std::env::current_exe().context("cannot find this program")?;
    let worker = worker::start(&node, &daemon.folder, &config, built_ins)?;
    Ok((node, worker))
}

pub(super) async fn run(
    daemon: Daemon,
    shutdown: impl Future<Output = ()>,
    on_serving: impl FnOnce(SocketAddr),
) -> Result<(), DaemonError> {
    let masters = daemon.masters();
    let (node, worker) = start(&daemon, &masters).await?;
    if let Some(http) = daemon.listen_for_http().await {
        http.serve_node(&node, worker.load_reader());
    }
    let served = match node.await_admission().await {
        Ok(()) => tokio::select! {
            served = daemon.serve_until_stopped(&masters, shutdown, on_serving) => served,
            duplicate = node.refused() => Err(DaemonError::Duplicate(duplicate)),
        },
        Err(duplicate) => Err(DaemonError::Duplicate(duplicate)),
    };
    worker.stop().await;
    node.shutdown().await;
    served
}
