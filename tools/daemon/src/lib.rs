//! The master and node processes: their configuration, their log, and the services that each puts together.
//!
//! This crate is internal to Chunkmill, and its API may change with any release.

pub mod address;
mod config;
mod daemon;
pub mod folders;
mod log;
mod master;
mod memory;
mod node;
mod node_config;
pub mod probe;
pub mod process;
pub mod toml_file;
mod worker;

use std::net::SocketAddr;
use std::path::PathBuf;

use chunkmill_common::identity::{ClusterFolder, Role};

pub use self::config::DaemonConfig;
use self::daemon::Daemon;
pub use self::daemon::DaemonError;
pub use self::log::start_log;
pub use self::memory::keep_freed_buffers;
pub use self::node_config::{NodeConfig, Size};
use self::process::Lifetime;

/// Turns this process into the master or node whose folder this is, and serves until `shutdown` completes.
///
/// `cluster` is what the folder holds. `lifetime` is given if another command has started this process.
/// `on_serving` is called with the address that the daemon listens on, once it serves.
///
/// A process can do this only once: it keeps the folder's lock and its log until it exits.
pub async fn run(
    folder: PathBuf,
    cluster: ClusterFolder,
    lifetime: Option<Lifetime>,
    shutdown: impl Future<Output = ()>,
    on_serving: impl FnOnce(SocketAddr),
) -> Result<(), DaemonError> {
    let role = cluster.credentials.identity().role;
    let daemon = Daemon::open(folder, cluster, lifetime)?;
    if role == Role::Master {
        memory::merge_freed_blocks_at_once();
        return master::run(daemon, shutdown, on_serving).await;
    }
    tokio::spawn(memory::give_back_when_idle());
    node::run(daemon, shutdown, on_serving).await
}
