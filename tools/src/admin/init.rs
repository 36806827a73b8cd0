//! `chunkmill init`.

use std::path::PathBuf;

use chunkmill_cluster_admin::init::{FormedCluster, InitOptions, init};
use chunkmill_dfs::Settings;

use super::network::NetworkArgs;
use super::notices;
use crate::cli::{ClusterOption, Stdout, note};

#[derive(clap::Args)]
pub struct InitArgs {
    /// One folder for the master, the node and your credentials [default: ~/.local/share/chunkmill; for root with the
    /// package, /var/lib/chunkmill]
    #[arg(long, value_name = "DIR", value_parser = crate::cli::local_path())]
    dir: Option<PathBuf>,
    #[command(flatten)]
    network: NetworkArgs,
    /// The rack of this machine's node
    #[arg(long, conflicts_with = "no_node")]
    rack: Option<String>,
    /// Keep no data and run no tasks on this machine
    #[arg(long)]
    no_node: bool,
    /// Write the folders, and start nothing
    #[arg(long)]
    no_start: bool,
    /// A cluster setting, such as replicas=2
    #[arg(long, value_name = "KEY=VALUE", value_parser = check_setting)]
    set: Vec<String>,
}

fn check_setting(text: &str) -> anyhow::Result<String> {
    Settings::parse([text])?;
    Ok(text.to_owned())
}

pub async fn run(arguments: InitArgs, cluster: &ClusterOption) -> anyhow::Result<()> {
    let InitArgs { dir, network, rack, no_node, no_start, set: settings } = arguments;
    let options =
        InitOptions { dir, admin_folder: cluster.folder(), network: network.into(), rack, no_node, no_start, settings };
    let FormedCluster { master, daemons, admin } = init(options, &notices::print).await?;
    if no_start {
        for (role, home) in daemons {
            note(format_args!("To start the {role}: {}", home.start_command(role)));
        }
    }
    Stdout::line(format_args!(
        "The cluster is formed: its master is {} at {}, and you are its admin",
        master.name, master.address
    ))?;
    notices::explain_use(&admin.folder, cluster);
    note("To add machines: chunkmill invite --role node --count 2");
    Ok(())
}
