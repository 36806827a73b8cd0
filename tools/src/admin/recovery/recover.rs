//! `chunkmill recover`.

use std::path::PathBuf;

use chunkmill_cluster_admin::DaemonAddresses;
use chunkmill_cluster_admin::local::LocalCluster;
use chunkmill_cluster_admin::member_folder::MemberFolder;
use chunkmill_cluster_admin::recovery::{self, MetadataSources, RecoverOptions, SoleMasterOptions};
use chunkmill_common::identity::Role;
use chunkmill_daemon::folders::is_local_cluster;

use super::rejoin;
use crate::admin::network::NetworkArgs;
use crate::admin::notices;
use crate::cli::{ClusterOption, Stdout, Stop, note};

#[derive(clap::Args)]
pub struct RecoverArgs {
    /// The master's folder [default: as for "chunkmill join"]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// The folder of a node on this machine [default: as for "chunkmill join"]
    #[arg(long, value_name = "DIR")]
    node_dir: Option<PathBuf>,
    #[command(flatten)]
    network: NetworkArgs,
    /// Use what this master or node has, even if another has later metadata
    #[arg(long, value_name = "NAME")]
    from: Option<String>,
    /// Take the authority's key and S3 secrets, which the nodes' copies lack, from a backup of any age
    #[arg(long, value_name = "BACKUP")]
    keys_from: Option<PathBuf>,
}

const THEN_CHECK: &str = "check it with \"dfs fsck\". It deletes nothing until \"chunkmill release\".";

pub async fn run(arguments: RecoverArgs, cluster: &ClusterOption) -> anyhow::Result<()> {
    let local = local_cluster(&arguments, cluster)?;
    let RecoverArgs { dir, node_dir, network, from, keys_from } = arguments;
    let (network, sources) = (DaemonAddresses::from(network), MetadataSources { from, keys_from });
    if let Some(local) = local {
        if network.is_given() {
            return Err(
                Stop::Usage("a local cluster keeps its addresses; leave out --listen and --advertise".into()).into()
            );
        }
        LocalCluster::open(&local)?.recover(sources, &notices::print).await?;
        return Ok(Stdout::line(format_args!(
            "Recovered. Start the cluster with \"chunkmill local up\" and {THEN_CHECK}"
        ))?);
    }
    let master = SoleMasterOptions { dir, network, admin_folder: cluster.folder() };
    let recovered = recovery::recover(RecoverOptions { master, node_dir, sources }, &notices::print).await?;
    let (master, token) = (&recovered.sole.master, recovered.sole.token.clone());
    Stdout::line(format_args!("Recovered: {} at {} is the only master.", master.name, master.address))?;
    if recovered.needs_rejoin {
        Stdout::line(format_args!(
            "On every other machine, run this, which holds no secret:\n  chunkmill rejoin {token}"
        ))?;
    }
    rejoin::all(recovered.start(&notices::print).await?, &token).await?;
    note(format_args!("Once \"chunkmill status\" shows every node up, {THEN_CHECK}"));
    Ok(())
}

/// The folder of the local cluster, if that is what the command means: no daemon is named or lies in its usual folder.
fn local_cluster(arguments: &RecoverArgs, cluster: &ClusterOption) -> anyhow::Result<Option<PathBuf>> {
    if arguments.dir.is_some() || arguments.node_dir.is_some() {
        return Ok(None);
    }
    let daemons = [MemberFolder::usual(Role::Master)?, MemberFolder::usual(Role::Node)?];
    let has_daemon = cluster.folder().is_none() && daemons.iter().any(MemberFolder::is_taken);
    Ok(cluster.choose_local().ok().map(|it| it.folder).filter(|folder| !has_daemon && is_local_cluster(folder)))
}
