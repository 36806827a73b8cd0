//! The master daemon, and the two ways in which its log comes to be.

use std::path::Path;

use chunkmill_common::identity::{MasterAddress, Role};
use chunkmill_common::replicated::{self, LogError};
use chunkmill_dfs::master::Master;
use chunkmill_mapreduce::master::{self, Cluster};

use super::{Arguments, Daemon};

pub fn form(folder: &Path, masters: &[MasterAddress]) -> Result<(), LogError> {
    replicated::form::<Cluster>(folder, masters)
}

pub fn restore(folder: &Path, masters: &[MasterAddress], backup: &Path) -> Result<(), LogError> {
    replicated::restore::<Cluster>(folder, masters, backup)
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let mut daemon = Daemon::open(arguments, Role::Master)?;
    let master = Master::<Cluster>::start(&daemon.folder, &daemon.endpoint, &daemon.cluster.masters, None, ()).await?;
    let jobs = master::serve(&master, &daemon.endpoint, &daemon.folder, crate::jobs::program)?;
    if let Some(http) = daemon.listen_for_http().await {
        http.serve_master(&master, &daemon.endpoint, &jobs, &daemon.folder);
    }
    tokio::select! {
        () = daemon.serve_until_stopped() => {}
        error = master.log().failed() => return Err(error.into()),
    }
    master.shutdown().await;
    jobs.close();
    daemon.endpoint.shutdown().await;
    Ok(())
}
