//! `chunkmill master` and `chunkmill node`.

use std::path::PathBuf;

use anyhow::ensure;
use chunkmill_cluster_admin::member_folder::MemberFolder;
use chunkmill_common::identity::{ClusterFolder, Role};
use chunkmill_common::lock::FolderLock;
use chunkmill_daemon::DaemonError;
use chunkmill_daemon::process::{self, Lifetime};

use super::notices;
use crate::cli::{Interrupts, Stdout, Stop};

#[derive(clap::Args)]
pub struct DaemonArgs {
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
    lifetime: Option<LifetimeArg>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LifetimeArg {
    /// It outlives the command and its terminal.
    Detached,
    /// It stops when the command ends, however that happens.
    Attached,
}

pub async fn run(arguments: DaemonArgs, role: Role) -> anyhow::Result<()> {
    let home = MemberFolder::choose(arguments.dir.as_deref(), role)?;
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
            home.start(role, &notices::print).await?;
        }
        return Ok(Stdout::line(format_args!("The {role} in {folder} is running"))?);
    }
    home.check_owner()?;

    let name = identity.name.clone();
    let lifetime = arguments.lifetime.map(|lifetime| match lifetime {
        LifetimeArg::Detached => Lifetime::Detached,
        LifetimeArg::Attached => Lifetime::Attached,
    });
    // A command that has started this daemon waits for this line, but may have gone meanwhile.
    let on_serving = |address| drop(Stdout::line(format_args!("{name} is serving on {address}")));
    let mut interrupts = Interrupts::catch()?;
    let served = chunkmill_daemon::run(home.folder, cluster, lifetime, interrupts.next(), on_serving).await;
    served.map_err(|error| match error {
        DaemonError::Failed(error) => error,
        DaemonError::Revoked { .. } | DaemonError::Duplicate(_) => Stop::Refused(error.to_string()).into(),
    })
}
