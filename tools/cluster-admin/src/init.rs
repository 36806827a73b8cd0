//! Forms a new cluster, with its first master, its first node and its administrator on this machine.

use std::path::PathBuf;

use anyhow::ensure;
use chunkmill_common::identity::{Authority, ClusterFolder, Identity, MasterAddress, Role};
use chunkmill_daemon::DaemonConfig;
use chunkmill_dfs::{Client, Settings};
use chunkmill_dfs_state::DfsState;
use chunkmill_mapreduce_state::Cluster;

use crate::member_folder::{MemberFolder, check_vacant};
use crate::naming::{ADMIN, usual_name};
use crate::network::DaemonAddresses;
use crate::notice::Notify;
use crate::readiness::await_service;

/// Where and how the first machine of a cluster is set up.
pub struct InitOptions {
    /// One folder for the master, the node and the administrator's credentials. By default each has its usual place.
    pub dir: Option<PathBuf>,
    /// Where the administrator's credentials go if there is no `dir`.
    pub admin_folder: Option<PathBuf>,
    /// The master's addresses. The node's follow from them.
    pub network: DaemonAddresses,
    pub rack: Option<String>,
    /// Keep no data and run no tasks on this machine.
    pub no_node: bool,
    /// Write the folders, and start nothing.
    pub no_start: bool,
    /// Cluster settings, each written `KEY=VALUE`.
    pub settings: Vec<String>,
}

/// A cluster that has just been formed.
pub struct FormedCluster {
    pub master: MasterAddress,
    /// This machine's master, and then its node if it has one.
    pub daemons: Vec<(Role, MemberFolder)>,
    /// The administrator's credentials.
    pub admin: MemberFolder,
}

struct Founder {
    identity: Identity,
    home: MemberFolder,
    config: Option<DaemonConfig>,
}

/// Writes the folders, starts the daemons, and returns when they are up.
pub async fn init(options: InitOptions, notify: Notify<'_>) -> anyhow::Result<FormedCluster> {
    let (master, mut founders) = plan(&options)?;
    let authority = Authority::generate()?;
    let mut dfs = DfsState::bootstrap(authority.clone().into(), founders.iter().map(|it| it.identity.clone()));
    dfs.set_settings(Settings::parse(options.settings.iter().map(String::as_str))?);
    let masters = vec![master.clone()];
    founders.iter().try_for_each(|founder| founder.home.create())?;
    chunkmill_raft::form_with(&founders[0].home.folder, &masters, Cluster::from(dfs))?;
    for Founder { identity, home, config } in &founders {
        config.iter().try_for_each(|config| config.save(&home.folder))?;
        ClusterFolder::new(masters.clone(), authority.issue(&identity.name, identity.role)?).save(&home.folder)?;
        home.chown_to_owner()?;
    }

    let admin = founders.pop().expect("there is an administrator").home;
    if !options.no_start {
        for Founder { identity, home, .. } in &founders {
            home.start(identity.role, notify).await?;
            await_service(&Client::connect(&admin.folder)?, &identity.name).await?;
        }
    }
    let daemons = founders.into_iter().map(|founder| (founder.identity.role, founder.home)).collect();
    Ok(FormedCluster { master, daemons, admin })
}

/// The master comes first and the administrator last. Nothing is written yet.
fn plan(options: &InitOptions) -> anyhow::Result<(MasterAddress, Vec<Founder>)> {
    let daemon = |role: Role, config| {
        let home = MemberFolder::choose(options.dir.as_ref().map(|dir| dir.join(role.as_str())).as_deref(), role)?;
        anyhow::Ok(Founder { identity: Identity { name: usual_name(role), role }, home, config })
    };
    let mut founders = vec![daemon(Role::Master, None)?];
    if !options.no_node {
        founders.push(daemon(Role::Node, None)?);
    }
    let taken = founders.iter().any(|founder| founder.identity.name == ADMIN);
    let identity = Identity { name: if taken { format!("{ADMIN}-2") } else { ADMIN.to_owned() }, role: Role::Admin };
    let home =
        MemberFolder::choose(options.dir.clone().or_else(|| options.admin_folder.clone()).as_deref(), Role::Admin)?;
    founders.push(Founder { identity, home, config: None });
    for Founder { home, .. } in &founders {
        check_vacant(&home.folder, "see \"chunkmill status\", or choose another --dir")?;
        ensure!(
            !chunkmill_raft::is_formed(&home.folder),
            "{} holds a master's metadata; move it away, or choose another --dir",
            home.folder.display()
        );
    }

    let (config, address) = options.network.configure(Role::Master, None)?;
    if !options.no_node {
        let (node, _) = DaemonAddresses::beside(&config, address).configure(Role::Node, Some(address))?;
        founders[1].config = Some(node.in_rack(options.rack.clone())?);
    }
    founders[0].config = Some(config);
    Ok((MasterAddress { name: founders[0].identity.name.clone(), address }, founders))
}
