//! `chunkmill local up` and `down`.

use std::num::NonZeroU32;
use std::path::PathBuf;

use chunkmill_cluster_admin::local::{self, LocalCluster, LocalOptions};
use chunkmill_common::units;
use chunkmill_daemon::process::Lifetime;
use chunkmill_daemon::{NodeConfig, Size};

use super::notices;
use crate::cli::{ClusterOption, Stdout, note};

#[derive(clap::Subcommand)]
pub enum LocalCommand {
    /// Start whatever is not running, and wait until all have joined
    ///
    /// The cluster remembers its options, so a plain "chunkmill local up" brings it back as it was.
    Up {
        #[command(flatten)]
        folder: LocalFolder,
        #[command(flatten)]
        options: LayoutArgs,
    },
    /// Stop the cluster and keep its data
    Down(LocalFolder),
}

#[derive(clap::Args)]
pub struct LocalFolder {
    /// The folder for all the cluster's data [default: --cluster, $CHUNKMILL_CLUSTER, ~/.local/share/chunkmill/local]
    #[arg(long, value_name = "DIR", value_parser = crate::cli::local_path())]
    dir: Option<PathBuf>,
}

impl LocalFolder {
    fn or(self, cluster: &ClusterOption) -> anyhow::Result<PathBuf> {
        self.dir.map_or_else(|| Ok(cluster.choose_local()?.folder), Ok)
    }
}

#[derive(clap::Args)]
pub struct LayoutArgs {
    /// How many masters: 1, or 3 or 5 to survive the loss of one or two [default: 1]
    #[arg(long, value_name = "N", value_parser = parse_masters)]
    masters: Option<usize>,
    /// How many nodes, up to 200; a larger number than before adds nodes [default: 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=200))]
    nodes: Option<u16>,
    /// How many racks the nodes are dealt into [default: 1]
    #[arg(long, value_name = "N")]
    racks: Option<NonZeroU32>,
    /// How many tasks a node runs at once [default: this machine's cores, shared among the nodes]
    #[arg(long, value_name = "N")]
    slots: Option<NonZeroU32>,
    /// The memory that the tasks of one node share [default: four fifths of this machine's]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    memory: Option<u64>,
    /// The most that each node stores, such as 10GiB [default: what the disk holds]
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    capacity: Option<u64>,
    /// A cluster setting, such as chunk-size=1MiB; "chunkmill set" lists them all
    #[arg(long, value_name = "KEY=VALUE", value_parser = crate::cli::setting)]
    set: Vec<(String, String)>,
}

fn parse_masters(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|count| [1, 3, 5].contains(count)).ok_or("a cluster has 1, 3 or 5 masters")
}

fn parse_memory(text: &str) -> anyhow::Result<u64> {
    let bytes = units::parse_size(text).map_err(anyhow::Error::msg)?;
    NodeConfig { memory: Some(Size(bytes)), ..NodeConfig::default() }.check("/".as_ref()).map(|()| bytes)
}

impl LocalCommand {
    pub async fn run(self, cluster: &ClusterOption) -> anyhow::Result<()> {
        match self {
            Self::Up { folder, options } => {
                let LayoutArgs { masters, nodes, racks, slots, memory, capacity, set: settings } = options;
                let options = LocalOptions { masters, nodes, racks, slots, memory, capacity, settings };
                up(folder.or(cluster)?, options, cluster).await
            }
            Self::Down(folder) => down(folder.or(cluster)?).await,
        }
    }
}

async fn up(folder: PathBuf, options: LocalOptions, cluster: &ClusterOption) -> anyhow::Result<()> {
    let status = local::up(&folder, options, Lifetime::Detached, &notices::print).await?;
    let folder = std::path::absolute(folder)?;
    let masters = units::count(status.masters.len() as u64, "master");
    let nodes = units::count(status.nodes.len() as u64, "node");
    Stdout::line(format_args!("{masters} and {nodes} are up in {}", folder.display()))?;
    let (replicas, nodes) = (status.settings.replicas, status.nodes.len());
    if nodes < replicas.into() {
        let can_write = nodes >= status.settings.required_copies(replicas).into();
        let effect = if can_write { "files will lack copies" } else { "no file can be written" };
        note(format_args!("Each of {replicas} copies needs a node, so {effect}; add nodes, or --set replicas={nodes}"));
    }
    notices::explain_use(&folder, cluster);
    Ok(())
}

async fn down(folder: PathBuf) -> anyhow::Result<()> {
    let verb = match LocalCluster::open(&folder)?.down().await? {
        0 => "was not running",
        _ => "has stopped",
    };
    Ok(Stdout::line(format_args!("The cluster {verb}; its data stays in {}", folder.display()))?)
}
