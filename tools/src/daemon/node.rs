//! The node daemon.

use anyhow::Context;
use chunkmill_dfs_node::{DuplicateNode, Node};

use super::Daemon;
use crate::cli::Stop;

pub(super) async fn run(mut daemon: Daemon) -> anyhow::Result<()> {
    let config = daemon.config.node.clone().unwrap_or_default();
    let unusable = || format!("cannot use the [node] table of daemon.toml in {}", daemon.folder.display());
    config.check(&daemon.folder).with_context(unusable)?;
    let resources = config.resources();
    let mut storage = chunkmill_dfs_node::StorageNodeConfig::new(&daemon.folder, config.rack());
    storage.disks = config.disk_folders(&daemon.folder);
    (storage.slots, storage.memory_bytes) = (resources.cores, resources.memory_bytes);
    storage.capacity = config.capacity.map(|size| size.0);
    storage.advertised = Some(daemon.config.advertised(daemon.cluster.masters.first().map(|master| master.address))?);
    let masters = daemon.masters();
    let node = Node::open(storage, masters.clone()).await?;
    let built_ins = std::env::current_exe().context("cannot find this program")?;
    let worker = super::worker::start(&node, &daemon.folder, resources, built_ins, config.task_policy(&daemon.folder))?;
    if let Some(http) = daemon.listen_for_http().await {
        http.serve_node(&node, &worker);
    }
    let refusal = |duplicate: DuplicateNode| Err(Stop::Refused(duplicate.to_string()).into());
    let served = match node.await_admission().await {
        Ok(()) => tokio::select! {
            served = daemon.serve_until_stopped(&masters) => served,
            duplicate = node.refused() => refusal(duplicate),
        },
        Err(duplicate) => refusal(duplicate),
    };
    worker.stop().await;
    node.shutdown().await;
    served
}
