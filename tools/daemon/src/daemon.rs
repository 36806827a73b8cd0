//! What a master and a node both do around their service: take the folder, open the port, and serve until told to stop.

use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use chunkmill_common::durable::{Disk, RealDisk};
use chunkmill_common::identity::{ClusterFolder, MasterAddress};
use chunkmill_common::lock::FolderLock;
use chunkmill_common::rpc::{Endpoint, Masters, RpcError};
use chunkmill_dfs_node::DuplicateNode;
use chunkmill_dfs_protocol::PingProtocol;
use chunkmill_web::Listener;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::config::DaemonConfig;
use crate::log::start_log;
use crate::probe;
use crate::process::{self, Lifetime};

const PING_WAIT: Duration = Duration::from_secs(1);

/// Why a daemon has ended without being told to.
#[derive(Debug, thiserror::Error)]
pub enum DaemonError {
    /// The member has been revoked, so starting it again is of no use.
    #[error("{name} stops: {reason}")]
    Revoked { name: String, reason: RpcError },
    /// A node of the same name runs elsewhere, so starting this one again is of no use.
    #[error(transparent)]
    Duplicate(DuplicateNode),
    /// Anything else, such as a disk that has failed or a configuration that cannot be used.
    #[error(transparent)]
    Failed(#[from] anyhow::Error),
}

/// A daemon that owns its folder and its port, and has yet to serve.
pub(crate) struct Daemon {
    pub folder: PathBuf,
    pub cluster: ClusterFolder,
    pub config: DaemonConfig,
    pub endpoint: Endpoint,
}

impl Daemon {
    pub fn open(folder: PathBuf, cluster: ClusterFolder, lifetime: Option<Lifetime>) -> anyhow::Result<Self> {
        if let Some(lifetime) = lifetime {
            lifetime.begin().context("cannot leave the terminal")?;
        }
        // The kernel releases the lock as the process ends, which is when no thread can write to the folder any more.
        std::mem::forget(FolderLock::acquire(&folder)?);
        process::record_pid(&folder)?;
        // The last run may have ended between a file's rename and its sync.
        RealDisk.sync_folder(&folder).with_context(|| format!("cannot sync {}; check its disk", folder.display()))?;
        start_log(Some(&folder))?;
        if let Err(error) = close_to_others(&folder) {
            tracing::warn!(%error, "cannot close the folder to other accounts, which can read jobs' data in it");
        }
        let config = DaemonConfig::load(&folder)?;
        let endpoint = Endpoint::server(&cluster.credentials, config.listen)?;
        probe::serve(&endpoint, folder.clone());
        Ok(Self { folder, cluster, config, endpoint })
    }

    pub async fn listen_for_http(&self) -> Option<Listener> {
        Listener::bind(self.config.web.as_ref(), self.endpoint.local_address()).await
    }

    /// A client of the masters that keeps this daemon's folder current.
    pub fn masters(&self) -> Masters {
        Masters::new(self.endpoint.clone(), self.cluster.masters.clone()).with_refresh(&self.folder)
    }

    /// Calls `on_serving` and waits for `shutdown`. Fails once the daemon is revoked.
    pub async fn serve_until_stopped(
        &self,
        masters: &Masters,
        shutdown: impl Future<Output = ()>,
        on_serving: impl FnOnce(SocketAddr),
    ) -> Result<(), DaemonError> {
        let name = &self.cluster.credentials.identity().name;
        let refused = |reason| DaemonError::Revoked { name: name.clone(), reason };
        ask_whether_revoked(masters).await.map_err(refused)?;
        tracing::info!(name, address = %self.config.listen, version = env!("CARGO_PKG_VERSION"), "serving");
        on_serving(self.config.listen);
        tokio::select! {
            () = shutdown => tracing::info!("stopping"),
            revoked = masters.refresh_forever() => return Err(refused(revoked)),
        }
        Ok(())
    }
}

/// Pings the other masters, and the first answer decides. No answer counts as not revoked, since a daemon must be able
/// to start while no master is up.
async fn ask_whether_revoked(masters: &Masters) -> Result<(), RpcError> {
    let endpoint = masters.endpoint();
    let others = masters.addresses().into_iter().filter(|master| master.name != endpoint.identity().name);
    let ping =
        async |master: MasterAddress| endpoint.call::<PingProtocol>(master.address, &(), PING_WAIT).await.map(drop);
    let mut answers = FuturesUnordered::from_iter(others.map(ping));
    while let Some(answer) = answers.next().await {
        if matches!(answer, Ok(()) | Err(RpcError::Revoked)) {
            return answer;
        }
    }
    Ok(())
}

/// A daemon's folder comes to hold map outputs, jobs' files and what tasks have printed.
fn close_to_others(folder: &Path) -> std::io::Result<()> {
    let mode = folder.metadata()?.permissions().mode();
    if mode & 0o077 == 0 { Ok(()) } else { std::fs::set_permissions(folder, PermissionsExt::from_mode(mode & !0o077)) }
}
