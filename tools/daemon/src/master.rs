//! The master daemon: the file system's master, the scheduler and the status pages in one process.

use std::net::SocketAddr;
use std::pin::pin;

use chunkmill_common::identity::MasterAddress;
use chunkmill_dfs_master::{Master, MembershipService};
use chunkmill_mapreduce_state::Cluster;

use crate::daemon::{Daemon, DaemonError};

/// The masters that the folder lists, and this one. A new master is not listed until it has become a voter.
fn group(daemon: &Daemon) -> anyhow::Result<Vec<MasterAddress>> {
    let (name, mut masters) = (&daemon.endpoint.identity().name, daemon.cluster.masters.clone());
    if daemon.config.advertise.is_some() || masters.iter().all(|master| master.name != *name) {
        masters.retain(|master| master.name != *name);
        let address = daemon.config.advertised(masters.first().map(|master| master.address))?;
        masters.push(MasterAddress { name: name.clone(), address });
    }
    Ok(masters)
}

pub(super) async fn run(
    mut daemon: Daemon,
    shutdown: impl Future<Output = ()>,
    on_serving: impl FnOnce(SocketAddr),
) -> Result<(), DaemonError> {
    let mut shutdown = pin!(shutdown);
    let certificate_lifetime = daemon.config.certificate_lifetime()?;
    daemon.cluster.masters = group(&daemon)?;
    let master = tokio::select! {
        started = Master::<Cluster>::start(&daemon.folder, &daemon.endpoint, &daemon.cluster.masters, None, ()) => {
            started.map_err(anyhow::Error::from)?
        }
        // On a full disk the start may have to wait.
        () = &mut shutdown => {
            tracing::info!("stopping");
            return Ok(());
        }
    };
    let jobs = chunkmill_mapreduce_server::serve(&master, &daemon.endpoint, &daemon.folder, chunkmill_builtin::program);
    if let Some(http) = daemon.listen_for_http().await {
        http.serve_master(&master, &daemon.endpoint, &jobs, &daemon.folder);
    }
    let membership =
        MembershipService::serve(&master, &daemon.endpoint, certificate_lifetime).map_err(anyhow::Error::from)?;
    let (masters, folder) = (daemon.masters(), daemon.folder.clone());
    let served = tokio::select! {
        biased;
        never = membership.run(folder) => match never {},
        served = daemon.serve_until_stopped(&masters, shutdown, on_serving) => served,
        error = master.log().failed() => return Err(DaemonError::Failed(error.into())),
    };
    master.shutdown().await;
    jobs.close();
    daemon.endpoint.shutdown().await;
    served
}
