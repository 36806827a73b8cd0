//! Makes this machine the only master, from the latest metadata that a master or a node has left.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use chunkmill_common::identity::{Authority, ClusterFolder, MasterAddress, Role};
use chunkmill_common::lock::FolderLock;
use chunkmill_common::rpc::Masters;
use chunkmill_daemon::folders::is_local_cluster;
use chunkmill_dfs::Client;
use chunkmill_dfs_client::ConnectionExt;
use chunkmill_dfs_protocol::running_master;

use super::metadata_search::{MetadataSearch, MetadataSources};
use super::sole_master::{self, SoleMaster, SoleMasterOptions};
use crate::member_folder::MemberFolder;
use crate::notice::Notify;
use crate::readiness::await_service;

/// Where the new master lives, and where its metadata is looked for.
pub struct RecoverOptions {
    pub master: SoleMasterOptions,
    /// The folder of a node on this machine. By default it is the usual one.
    pub node_dir: Option<PathBuf>,
    pub sources: MetadataSources,
}

/// A master whose folder has been written, and which has yet to be started.
pub struct RecoveredMaster {
    pub sole: SoleMaster,
    /// Whether the members must rejoin, because they do not know the master's address or do not trust its authority.
    pub needs_rejoin: bool,
    home: MemberFolder,
    node: MemberFolder,
    admin_folder: Option<PathBuf>,
}

/// Gathers what is left of the metadata, and writes the master's folder. It refuses while another master answers.
pub async fn recover(options: RecoverOptions, notify: Notify<'_>) -> anyhow::Result<RecoveredMaster> {
    let home = MemberFolder::choose(options.master.dir.as_deref(), Role::Master)?;
    let node = MemberFolder::choose(options.node_dir.as_deref(), Role::Node)?;
    for folder in [&home.folder, &node.folder].into_iter().filter_map(|folder| folder.parent()) {
        ensure!(
            !is_local_cluster(folder),
            "{} is a local cluster; name it with --cluster, and leave out --dir and --node-dir",
            folder.display()
        );
    }
    ensure!(
        node.is_taken() || (home.is_taken() && options.node_dir.is_none()),
        "there is no node in {}; run this on the machine of a node or of a master that is left, or name its folder with \
         --node-dir or --dir",
        node.folder.display()
    );
    home.create()?;
    let lock = FolderLock::acquire(&home.folder).context("stop the master before you recover from it")?;
    let recovered = rebuild(&options, &home, &node, notify).await;
    // Reading a log may have created files, even if the recovery failed.
    home.chown_to_owner()?;
    drop(lock);
    let (sole, needs_rejoin) = recovered?;
    Ok(RecoveredMaster { sole, needs_rejoin, home, node, admin_folder: options.master.admin_folder })
}

/// Also returns whether the members must rejoin.
async fn rebuild(
    options: &RecoverOptions,
    home: &MemberFolder,
    node: &MemberFolder,
    notify: Notify<'_>,
) -> anyhow::Result<(SoleMaster, bool)> {
    let own = home.is_taken().then(|| member_in(home, Role::Master)).transpose()?;
    let mut neighbour = node.is_taken().then(|| member_in(node, Role::Node)).transpose()?;
    if own.iter().zip(&neighbour).any(|(own, node)| own.credentials.cluster_id() != node.credentials.cluster_id()) {
        ensure!(
            options.node_dir.is_none(),
            "that node is of another cluster than the master in {}",
            home.folder.display()
        );
        neighbour = None;
    }
    let member = neighbour.as_ref().or(own.as_ref()).context("the daemon's folder has gone")?;
    let (id, masters) = (member.credentials.cluster_id(), Masters::connect(member)?);
    let own_name = own.as_ref().map(|own| own.credentials.identity().name.as_str());
    let listed = own.iter().chain(&neighbour).flat_map(|folder| folder.masters.clone());
    let others = Vec::from_iter(listed.filter(|master| Some(master.name.as_str()) != own_name));
    if let Some(MasterAddress { name, address }) = running_master(masters.endpoint(), others).await {
        bail!(
            "a master answers at {address}, the address of {name}; if a majority of the masters can run, start them; if \
             the cluster has been recovered already, use \"chunkmill rejoin\"; else stop that master first"
        );
    }

    let mut search = MetadataSearch::new(options.sources.clone(), notify);
    search.read_master(own_name.unwrap_or("this master"), &home.folder, Some(id)).await?;
    let mut nodes = search.known_nodes();
    if let Some(neighbour) = &neighbour {
        nodes.extend(search.read_node(&neighbour.credentials.identity().name, &node.folder));
    }
    search.ask_nodes(masters.endpoint(), nodes).await;
    let trusted = member.credentials.authority_id();
    let state = search.finish(id, &home.folder, |found| match found.filter(|it| it.is_or_succeeds(trusted)) {
        Some(authority) => Ok(authority),
        None => Ok(Authority::succeeding(&member.credentials)?),
    });
    let sole = sole_master::install(state.await?, home, &options.master, notify)?;
    let is_known = |master: &MasterAddress| master.address == sole.master.address;
    let needs_rejoin = sole.token.cluster != trusted || !member.masters.iter().any(is_known);
    Ok((sole, needs_rejoin))
}

fn member_in(home: &MemberFolder, role: Role) -> anyhow::Result<ClusterFolder> {
    let folder = ClusterFolder::load(&home.folder)?;
    ensure!(folder.credentials.identity().role == role, "{} is not a {role}'s folder", home.folder.display());
    Ok(folder)
}

impl RecoveredMaster {
    /// Starts the master and waits until it is up. Returns the members on this machine that must rejoin.
    pub async fn start(self, notify: Notify<'_>) -> anyhow::Result<Vec<MemberFolder>> {
        let SoleMaster { master, token } = self.sole;
        self.home.start(Role::Master, notify).await?;
        let client = Client::connect(&self.home.folder)?;
        await_service(&client, &master.name).await?;
        if !self.needs_rejoin {
            return Ok(Vec::new());
        }
        let id = client.masters().endpoint().cluster_id();
        let is_behind = |it: ClusterFolder| {
            let is_current = it.credentials.authority_id() == token.cluster && it.masters.contains(&master);
            it.credentials.cluster_id() == id && !is_current
        };
        let homes = [self.node, MemberFolder::choose(self.admin_folder.as_deref(), Role::Admin)?];
        Ok(homes.into_iter().filter(|home| ClusterFolder::load(&home.folder).is_ok_and(is_behind)).collect())
    }
}
