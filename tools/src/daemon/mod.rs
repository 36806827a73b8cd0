//! `chunkmill master` and `chunkmill node`: what both do around the service that they run.

pub mod address;
mod config;
mod log;
pub mod master;
mod memory;
mod new_log;
mod node;
mod node_config;
pub mod process;
mod secrets;
pub mod worker;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use chunkmill_common::durable::{Disk, RealDisk};
use chunkmill_common::identity::{ClusterFolder, MasterAddress, Role};
use chunkmill_common::lock::FolderLock;
use chunkmill_common::rpc::{Endpoint, Masters, RpcError};
use chunkmill_dfs_protocol::PingProtocol;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustix::process::Signal;

use crate::cli::{Interrupts, Stdout, Stop};
use crate::machine::home::Home;
use crate::web::Listener;
pub use config::DaemonConfig;
pub use log::start_log;
pub use new_log::NewLog;
pub use node_config::{NodeConfig, Size};

const PING_WAIT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Arguments {
    /// The daemon's own folder, with its credentials, daemon.toml and data [default: where init or join put it
    /// without --dir]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Start it in the background, with its log in its folder
    #[arg(long)]
    detach: bool,
    /// Stop it, and wait until it has ended
    #[arg(long, conflicts_with = "detach")]
    stop: bool,
    #[arg(long, hide = true)]
    lifetime: Option<Lifetime>,
}

/// How a daemon that another command starts is tied to that command.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Lifetime {
    /// It outlives the command and its terminal.
    Detached,
    /// It stops when the command ends, however that happens.
    Attached,
}

pub async fn run(arguments: Arguments, role: Role) -> anyhow::Result<()> {
    let home = Home::choose(arguments.dir.as_deref(), role)?;
    let folder = home.folder.display();
    ensure!(
        home.is_taken(),
        "there is no {role} in {folder}; run \"chunkmill init\" or \"chunkmill join\", or give --dir"
    );
    let cluster = ClusterFolder::load(&home.folder)?;
    let identity = cluster.credentials.identity();
    ensure!(
        identity.role == role,
        "{folder} belongs to {}, which is not a {role}; give the daemon's own folder",
        identity.name
    );
    if arguments.stop {
        let verb = if process::stop(&home.folder).await? { "has stopped" } else { "was not running" };
        return Ok(Stdout::line(format_args!("The {role} in {folder} {verb}"))?);
    }
    if arguments.detach {
        if !FolderLock::is_held(&home.folder) {
            home.start(role).await?;
        }
        return Ok(Stdout::line(format_args!("The {role} in {folder} is running"))?);
    }
    home.check_owner()?;
    let daemon = Daemon::open(home.folder, cluster, arguments.lifetime)?;
    if role == Role::Master {
        memory::merge_freed_blocks_at_once();
        return master::run(daemon).await;
    }
    tokio::spawn(memory::give_back_when_idle());
    node::run(daemon).await
}

/// A daemon that owns its folder and its port, and has yet to serve.
pub struct Daemon {
    folder: PathBuf,
    cluster: ClusterFolder,
    config: DaemonConfig,
    endpoint: Endpoint,
    interrupts: Interrupts,
}

impl Daemon {
    fn open(folder: PathBuf, cluster: ClusterFolder, lifetime: Option<Lifetime>) -> anyhow::Result<Self> {
        let interrupts = Interrupts::catch()?;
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
        crate::doctor::serve(&endpoint, folder.clone());
        Ok(Self { folder, cluster, config, endpoint, interrupts })
    }

    async fn listen_for_http(&self) -> Option<Listener> {
        Listener::bind(self.config.web.as_ref(), self.endpoint.local_address()).await
    }

    /// A client of the masters that keeps this daemon's folder current.
    fn masters(&self) -> Masters {
        Masters::new(self.endpoint.clone(), self.cluster.masters.clone()).keeping(&self.folder)
    }

    /// Says on standard output that the daemon serves. Returns when it is told to stop, or fails once it is revoked.
    async fn serve_until_stopped(&mut self, masters: &Masters) -> anyhow::Result<()> {
        let name = &self.cluster.credentials.identity().name;
        let refused = |revoked: RpcError| Stop::Refused(format!("{name} stops: {revoked}"));
        ask_whether_revoked(masters).await.map_err(refused)?;
        tracing::info!(name, address = %self.config.listen, version = env!("CARGO_PKG_VERSION"), "serving");
        // Whoever started the daemon may not have stayed to hear this.
        let _ = Stdout::line(format_args!("{name} is serving on {}", self.config.listen));
        tokio::select! {
            _ = self.interrupts.next() => tracing::info!("stopping"),
            revoked = masters.keep_up() => return Err(refused(revoked).into()),
        }
        Ok(())
    }
}

/// The first other master that answers decides. A daemon must also start while none is up.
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

impl Lifetime {
    fn begin(self) -> std::io::Result<()> {
        if let Self::Attached = self {
            rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?;
        }
        rustix::process::setsid()?;
        Ok(())
    }
}
