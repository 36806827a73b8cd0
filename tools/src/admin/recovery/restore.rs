//! `chunkmill restore`.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use chunkmill_cluster_admin::local::LocalCluster;
use chunkmill_cluster_admin::recovery::{SoleMaster, SoleMasterOptions, restore_as_master};
use chunkmill_common::identity::{MasterAddress, Role};
use chunkmill_daemon::folders::is_local_cluster;

use crate::admin::network::NetworkArgs;
use crate::admin::notices;
use crate::cli::{ClusterChoice, ClusterOption, Stdout};

#[derive(clap::Args)]
#[group(id = "new_master", multiple = true, args = ["dir", "listen", "advertise"], requires = "as_master")]
pub struct RestoreArgs {
    /// Make this machine the only master of the backup's cluster, and revoke the others
    #[arg(long)]
    as_master: bool,
    /// The master's folder [default: as for "chunkmill join"]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    #[command(flatten)]
    network: NetworkArgs,
}

pub fn run(arguments: RestoreArgs, file: &Path, cluster: &ClusterOption) -> anyhow::Result<()> {
    let RestoreArgs { as_master, dir, network } = arguments;
    if !as_master {
        return restore_local(&cluster.choose()?, file);
    }
    let options = SoleMasterOptions { dir, network: network.into(), admin_folder: cluster.folder() };
    let (home, SoleMaster { master: MasterAddress { name, address }, token }) =
        restore_as_master(file, &options, &notices::print)?;
    Ok(Stdout::line(format_args!(
        "Restored as {name} at {address}. Start it with: {}\nIf no master had this address, then run on every machine:\n  \
         chunkmill rejoin {token}\nCheck with \"dfs fsck\"; nothing is deleted until \"chunkmill release\".",
        home.start_command(Role::Master)
    ))?)
}

fn restore_local(cluster: &ClusterChoice, file: &Path) -> anyhow::Result<()> {
    ensure!(
        is_local_cluster(&cluster.folder),
        "there is no local cluster in {}; to make this machine the master of the backup's cluster, add --as-master",
        cluster.folder.display()
    );
    LocalCluster::open(&cluster.folder)?.restore(file, &notices::print)?;
    Ok(Stdout::line(
        "Restored. Start the cluster with \"chunkmill local up\" and check it with \"dfs fsck\". It deletes nothing \
         until \"chunkmill release\".",
    )?)
}
