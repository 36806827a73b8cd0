//! The master daemon.

use std::path::Path;

use chunkmill_common::identity::MasterAddress;
use chunkmill_dfs_master::{Master, MembershipService};
use chunkmill_dfs_state::Namespace;
use chunkmill_mapreduce_state::Cluster;
use chunkmill_raft::LogError;

use super::Daemon;

pub fn form(folder: &Path, masters: &[MasterAddress], namespace: Namespace) -> Result<(), LogError> {
    chunkmill_raft::form_with(folder, masters, Cluster::from(namespace))
}

/// The masters in the folder's list and this one, which is not listed before it has got its vote.
fn group(daemon: &Daemon) -> anyhow::Result<Vec<MasterAddress>> {
    let (name, mut masters) = (&daemon.endpoint.identity().name, daemon.cluster.masters.clone());
    if daemon.config.advertise.is_some() || masters.iter().all(|master| master.name != *name) {
        masters.retain(|master| master.name != *name);
        let address = daemon.config.advertised(masters.first().map(|master| master.address))?;
        masters.push(MasterAddress { name: name.clone(), address });
    }
    Ok(masters)
}

pub(super) async fn run(mut daemon: Daemon) -> anyhow::Result<()> {
    let certificate_lifetime = daemon.config.certificate_lifetime()?;
    daemon.cluster.masters = group(&daemon)?;
    let master = tokio::select! {
        started = Master::<Cluster>::start(&daemon.folder, &daemon.endpoint, &daemon.cluster.masters, None, ()) => started?,
        // On a full disk the start may have to wait.
        _ = daemon.interrupts.next() => {
            tracing::info!("stopping");
            return Ok(());
        }
    };
    let jobs = chunkmill_mapreduce_server::serve(&master, &daemon.endpoint, &daemon.folder, crate::jobs::program);
    if let Some(http) = daemon.listen_for_http().await {
        http.serve_master(&master, &daemon.endpoint, &jobs, &daemon.folder);
    }
    let membership = MembershipService::serve(&master, &daemon.endpoint, certificate_lifetime)?;
    let (masters, folder) = (daemon.masters(), daemon.folder.clone());
    let served = tokio::select! {
        biased;
        never = membership.run(folder) => match never {},
        served = daemon.serve_until_stopped(&masters) => served,
        error = master.log().failed() => return Err(error.into()),
    };
    master.shutdown().await;
    jobs.close();
    daemon.endpoint.shutdown().await;
    served
}
