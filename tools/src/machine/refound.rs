//! `chunkmill restore --as-master`: this machine becomes the only master of the cluster in a backup.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use chunkmill_common::identity::{Authority, ClusterFolder, MasterAddress, Role, Secret, Token};
use chunkmill_common::lock::FolderLock;
use chunkmill_mapreduce_state::Cluster;
use chunkmill_raft::Backup;

use super::home::Home;
use super::init::ADMIN;
use super::network::Network;
use super::usual_name;
use crate::cli::{ClusterOption, Stdout, note};
use crate::daemon::{DaemonConfig, NewLog};

#[derive(clap::Args)]
#[group(id = "refound", multiple = true, args = ["dir", "listen", "advertise"], requires = "as_master")]
pub struct Arguments {
    /// Make this machine the only master of the backup's cluster, and revoke the others
    #[arg(long)]
    pub as_master: bool,
    /// The master's folder [default: as for "chunkmill join"]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    #[command(flatten)]
    network: Network,
}

/// The only master of a cluster that has been formed anew.
pub(super) struct Refounded {
    pub master: MasterAddress,
    /// For `chunkmill rejoin`. It is no invitation.
    pub token: Token,
}

pub fn run(arguments: Arguments, file: &Path, cluster: &ClusterOption) -> anyhow::Result<()> {
    let backup = Backup::<Cluster>::read(file)?;
    let home = Home::choose(arguments.dir.as_deref(), Role::Master)?;
    home.create()?;
    let _lock = FolderLock::acquire(&home.folder).context("stop the master before you restore it")?;
    let Refounded { master: MasterAddress { name, address }, token } =
        install(backup, &home, &arguments.network, cluster)?;
    Ok(Stdout::line(format_args!(
        "Restored as {name} at {address}. Start it with: {}\nIf no master had this address, then run on every machine:\n  \
         chunkmill rejoin {token}\nCheck with \"dfs fsck\"; nothing is deleted until \"chunkmill release\".",
        home.start_command(Role::Master)
    ))?)
}

/// Makes a folder, which the caller has locked, that of the state's only master. It can be repeated if interrupted.
pub(super) fn install(
    mut state: Backup<Cluster>,
    home: &Home,
    network: &Network,
    cluster: &ClusterOption,
) -> anyhow::Result<Refounded> {
    let namespace = &mut state.machine().namespace;
    let authority = namespace.authority().map(Authority::from).context("the backup holds no authority")?;
    let former = home.is_taken().then(|| ClusterFolder::load(&home.folder)).transpose()?.map(|it| it.credentials);
    ensure!(
        former.iter().all(|it| it.cluster_id() == authority.cluster_id() && it.identity().role == Role::Master),
        "{} is not a master's folder of the backup's cluster; choose another --dir",
        home.folder.display()
    );
    let config = if DaemonConfig::exists(&home.folder) && !network.is_given() {
        DaemonConfig::load(&home.folder)?
    } else {
        network.configure(Role::Master, None)?.0
    };
    let former = former.map(|former| former.identity().name.clone());
    let name = former.filter(|name| namespace.masters().any(|master| master == name));
    let name = name.unwrap_or_else(|| namespace.free_name(&usual_name(Role::Master)));
    namespace.refound(&name)?;
    let admin_home = Home::choose(cluster.folder().as_deref(), Role::Admin)?;
    let admin = (!admin_home.is_taken()).then(|| namespace.enroll_like(ADMIN, Role::Admin)).transpose()?;

    let master = MasterAddress { name, address: config.advertised(None)? };
    let (masters, credentials) = (vec![master.clone()], authority.issue(&master.name, Role::Master)?);
    let log = NewLog::build(&home.folder, &state, &masters)?;
    log.set_old_aside()?;
    log.install()?;
    config.save(&home.folder)?;
    let (pinned, secret) = (credentials.authority_id(), Secret::generate());
    ClusterFolder::new(masters.clone(), credentials).save(&home.folder)?;
    home.hand_over()?;
    if let Some(admin) = admin {
        admin_home.create()?;
        ClusterFolder::new(masters, authority.issue(&admin, Role::Admin)?).save(&admin_home.folder)?;
        admin_home.hand_over()?;
        note(format_args!("You are the admin {admin}, with credentials in {}", admin_home.folder.display()));
    }
    Ok(Refounded { token: Token { cluster: pinned, secret, role: Role::User, masters: vec![master.address] }, master })
}
