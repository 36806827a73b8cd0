//! `chunkmill recover`: this machine becomes the only master, from what is left of the metadata.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use chunkmill_common::identity::{Authority, ClusterFolder, MasterAddress, Role};
use chunkmill_common::lock::FolderLock;
use chunkmill_common::rpc::Masters;
use chunkmill_dfs::Client;
use chunkmill_dfs_client::ConnectionExt;
use chunkmill_dfs_protocol::running_master;

use super::home::Home;
use super::network::Network;
use super::refound::{self, Refounded};
use super::salvage::{self, Salvage};
use super::{await_service, rejoin};
use crate::cli::{ClusterOption, Stdout, Stop, note};
use crate::local::{self, LocalCluster};

#[derive(clap::Args)]
pub struct Arguments {
    /// The master's folder [default: as for "chunkmill join"]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// The folder of a node on this machine [default: as for "chunkmill join"]
    #[arg(long, value_name = "DIR")]
    node_dir: Option<PathBuf>,
    #[command(flatten)]
    network: Network,
    #[command(flatten)]
    salvage: salvage::Options,
}

const THEN_CHECK: &str = "check it with \"dfs fsck\". It deletes nothing until \"chunkmill release\".";

pub async fn run(arguments: Arguments, cluster: &ClusterOption) -> anyhow::Result<()> {
    let home = Home::choose(arguments.dir.as_deref(), Role::Master)?;
    let node = Home::choose(arguments.node_dir.as_deref(), Role::Node)?;
    let names_daemon = arguments.dir.is_some() || arguments.node_dir.is_some();
    let has_daemon = cluster.folder().is_none() && (home.is_taken() || node.is_taken());
    let local = cluster.choose_local().ok().map(|it| it.folder).filter(|folder| local::is_local(folder));
    if let Some(local) = local.filter(|_| !names_daemon && !has_daemon) {
        if arguments.network.is_given() {
            return Err(
                Stop::Usage("a local cluster keeps its addresses; leave out --listen and --advertise".into()).into()
            );
        }
        LocalCluster::open(&local)?.recover(Salvage::new(arguments.salvage)).await?;
        return Ok(Stdout::line(format_args!(
            "Recovered. Start the cluster with \"chunkmill local up\" and {THEN_CHECK}"
        ))?);
    }
    for folder in [&home.folder, &node.folder].into_iter().filter_map(|folder| folder.parent()) {
        ensure!(
            !local::is_local(folder),
            "{} is a local cluster; name it with --cluster, and leave out --dir and --node-dir",
            folder.display()
        );
    }
    ensure!(
        node.is_taken() || (home.is_taken() && arguments.node_dir.is_none()),
        "there is no node in {}; run this on the machine of a node or of a master that is left, or name its folder with \
         --node-dir or --dir",
        node.folder.display()
    );
    home.create()?;
    let lock = FolderLock::acquire(&home.folder).context("stop the master before you recover from it")?;
    let recovered = recover(arguments, &home, &node, cluster).await;
    // Reading a log may have made files, even if nothing came of it.
    home.hand_over()?;
    drop(lock);
    start(&home, node, recovered?, cluster).await
}

async fn recover(arguments: Arguments, home: &Home, node: &Home, cluster: &ClusterOption) -> anyhow::Result<Recovered> {
    let own = home.is_taken().then(|| member_in(home, Role::Master)).transpose()?;
    let mut neighbour = node.is_taken().then(|| member_in(node, Role::Node)).transpose()?;
    if own.iter().zip(&neighbour).any(|(own, node)| own.credentials.cluster_id() != node.credentials.cluster_id()) {
        ensure!(
            arguments.node_dir.is_none(),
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

    let mut salvage = Salvage::new(arguments.salvage);
    salvage.read_master(own_name.unwrap_or("this master"), &home.folder, Some(id)).await?;
    let mut nodes = salvage.known_nodes();
    if let Some(neighbour) = &neighbour {
        nodes.extend(salvage.read_node(&neighbour.credentials.identity().name, &node.folder));
    }
    salvage.ask_nodes(masters.endpoint(), nodes).await;
    let trusted = member.credentials.authority_id();
    let state = salvage.finish(id, &home.folder, |found| match found.filter(|it| it.stands_for(trusted)) {
        Some(authority) => Ok(authority),
        None => Ok(Authority::succeeding(&member.credentials)?),
    });
    let refounded = refound::install(state.await?, home, &arguments.network, cluster)?;
    let is_known = |master: &MasterAddress| master.address == refounded.master.address;
    let is_found = refounded.token.cluster == trusted && member.masters.iter().any(is_known);
    Ok(Recovered { refounded, is_found })
}

struct Recovered {
    refounded: Refounded,
    /// Whether the members know the master's address and trust its authority.
    is_found: bool,
}

fn member_in(home: &Home, role: Role) -> anyhow::Result<ClusterFolder> {
    let folder = ClusterFolder::load(&home.folder)?;
    ensure!(folder.credentials.identity().role == role, "{} is not a {role}'s folder", home.folder.display());
    Ok(folder)
}

async fn start(home: &Home, node: Home, recovered: Recovered, cluster: &ClusterOption) -> anyhow::Result<()> {
    let Recovered { refounded: Refounded { master, token }, is_found } = recovered;
    Stdout::line(format_args!("Recovered: {} at {} is the only master.", master.name, master.address))?;
    if !is_found {
        Stdout::line(format_args!(
            "On every other machine, run this, which holds no secret:\n  chunkmill rejoin {token}"
        ))?;
    }
    home.start(Role::Master).await?;
    let client = Client::connect(&home.folder)?;
    await_service(&client, &master.name).await?;
    if !is_found {
        let id = client.masters().endpoint().cluster_id();
        let is_behind = |it: ClusterFolder| {
            let is_current = it.credentials.authority_id() == token.cluster && it.masters.contains(&master);
            it.credentials.cluster_id() == id && !is_current
        };
        let must_rejoin = |home: &Home| ClusterFolder::load(&home.folder).is_ok_and(is_behind);
        let homes = [node, Home::choose(cluster.folder().as_deref(), Role::Admin)?];
        rejoin::all(homes.into_iter().filter(must_rejoin), &token).await?;
    }
    note(format_args!("Once \"chunkmill status\" shows every node up, {THEN_CHECK}"));
    Ok(())
}
