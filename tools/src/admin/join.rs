//! `chunkmill join`.

use std::path::PathBuf;

use chunkmill_cluster_admin::DaemonAddresses;
use chunkmill_cluster_admin::join::{JoinOptions, NewMember, join};
use chunkmill_common::identity::{JoinToken, Role};

use super::network::NetworkArgs;
use super::notices;
use crate::cli::{ClusterOption, Stdout, Stop, note};

#[derive(clap::Args)]
pub struct JoinArgs {
    /// What "chunkmill invite" printed; - reads it from standard input, where other users cannot see it
    token: String,
    /// The folder for the credentials, and for a daemon's data [default: in ~/.local/share/chunkmill; for root with the
    /// package, in /var/lib/chunkmill]
    #[arg(long, value_name = "DIR", value_parser = crate::cli::local_path())]
    dir: Option<PathBuf>,
    /// The name in the cluster [default: the machine's for a daemon, your login for a person]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    network: NetworkArgs,
    /// A node's rack
    #[arg(long)]
    rack: Option<String>,
    /// Write a daemon's folder, and do not start it
    #[arg(long)]
    no_start: bool,
    /// Replace the credentials in the folder, such as expired ones; a node keeps its replicas and its daemon.toml
    #[arg(short, long)]
    force: bool,
}

pub async fn run(arguments: JoinArgs, cluster: &ClusterOption) -> anyhow::Result<()> {
    let JoinArgs { token, dir, name, network, rack, no_start, force } = arguments;
    let text = if token == "-" { std::io::read_to_string(std::io::stdin())? } else { token };
    let (token, network) = (text.parse::<JoinToken>()?, DaemonAddresses::from(network));
    let (role, is_daemon) = (token.role, matches!(token.role, Role::Master | Role::Node));
    if (rack.is_some() && role != Role::Node) || (network.is_given() && !is_daemon) {
        let unused = if is_daemon { "--rack" } else { "--listen, --advertise and --rack" };
        return Err(Stop::Usage(format!("this token is for the role {role}; leave out {unused}")).into());
    }
    let dir = dir.or_else(|| cluster.folder().filter(|_| !is_daemon));
    let options = JoinOptions { dir, name, network, rack, no_start, force };
    let NewMember { identity, home, masters } = join(&token, options, &notices::print).await?;
    match masters {
        None if is_daemon => note(format_args!("To start it: {}", home.start_command(role))),
        None => notices::explain_use(&home.folder, cluster),
        Some(masters) if role == Role::Master && masters % 2 == 0 => {
            note(format_args!("{masters} masters survive no more failures than {}; add one more", masters - 1));
        }
        Some(_) => {}
    }
    Ok(Stdout::line(format_args!("Joined as {}, in the role {}", identity.name, identity.role))?)
}
