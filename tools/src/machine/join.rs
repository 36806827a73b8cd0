//! `chunkmill join`: a key is made here, and a master signs it in return for a token.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use chunkmill_common::identity::{ClusterFolder, ClusterId, Identity, NewKey, Role, Token};
use chunkmill_common::lock::FolderLock;
use chunkmill_common::rpc;
use chunkmill_dfs::Client;
use chunkmill_dfs_protocol::{JoinProtocol, JoinRequest};
use chunkmill_dfs_state::{Applicant, NameWish};

use super::home::Home;
use super::network::Network;
use super::{await_service, check_vacant, usual_name};
use crate::cli::{ClusterOption, Stdout, Stop, note};
use crate::daemon::DaemonConfig;
use crate::doctor;

#[derive(clap::Args)]
pub struct Arguments {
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
    network: Network,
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

pub async fn run(arguments: Arguments, cluster: &ClusterOption) -> anyhow::Result<()> {
    let text =
        if arguments.token == "-" { std::io::read_to_string(std::io::stdin())? } else { arguments.token.clone() };
    let token: Token = text.parse()?;
    let (role, is_daemon) = (token.role, matches!(token.role, Role::Master | Role::Node));
    if (arguments.rack.is_some() && role != Role::Node) || (arguments.network.is_given() && !is_daemon) {
        let unused = if is_daemon { "--rack" } else { "--listen, --advertise and --rack" };
        return Err(Stop::Usage(format!("this token is for the role {role}; leave out {unused}")).into());
    }
    let folder = arguments.dir.clone().or_else(|| cluster.folder().filter(|_| !is_daemon));
    let home = Home::choose(folder.as_deref(), role)?;
    let data_of = check_folder(&home, &token, arguments.force)?;
    let config = is_daemon.then(|| configure(&arguments, &home, &token)).transpose()?;

    home.create()?;
    let key = NewKey::pending_in(&home.folder)?;
    let name = arguments.name.clone().map_or_else(|| NameWish::Like(usual_name(role)), NameWish::Exactly);
    let request =
        JoinRequest::Invited { secret: token.secret, applicant: Applicant { key: key.public(), name }, data_of };
    let asked = rpc::enrol::<JoinProtocol>(&token, &request).await;
    let welcome = asked.context("cannot join")?.context("cannot join")?;
    let credentials = key.certified(welcome.authority, welcome.certificate)?;
    let Identity { name, role: granted } = credentials.identity().clone();
    config.iter().try_for_each(|(config, _)| config.save(&home.folder))?;
    ClusterFolder::new(welcome.masters, credentials).save(&home.folder)?;
    NewKey::clear_pending_in(&home.folder)?;
    home.hand_over()?;

    match config {
        None => home.explain_use(cluster.choose().ok().map(|found| found.folder)),
        Some(_) if arguments.no_start => note(format_args!("To start it: {}", home.start_command(role))),
        Some((_, address)) => start(&home, role, &name, address).await?,
    }
    Ok(Stdout::line(format_args!("Joined as {name}, in the role {granted}"))?)
}

/// Returns the cluster whose replicas the folder holds. Only the masters can tell whether that is the token's.
fn check_folder(home: &Home, token: &Token, force: bool) -> anyhow::Result<Option<ClusterId>> {
    let (folder, shown) = (&home.folder, home.folder.display());
    ensure!(!crate::local::is_local(folder), "{shown} is a local cluster; give the new member a --dir of its own");
    ensure!(
        !chunkmill_raft::is_formed(folder),
        "{shown} holds a master's metadata; move it away, or choose another --dir"
    );
    ensure!(!FolderLock::is_held(folder), "a daemon runs in {shown}; stop it first, or choose another --dir");
    if !force {
        return check_vacant(folder, "choose another --dir, or replace its credentials with --force").map(|()| None);
    }
    // Credentials that cannot be read are what --force is for.
    let former = ClusterFolder::load(folder).ok().map(|former| former.credentials);
    let data_of = former.filter(|former| former.identity().role == Role::Node).map(|node| node.cluster_id());
    ensure!(
        data_of.is_none() || token.role == Role::Node,
        "{shown} holds a node's data, and only a node of the same cluster can take it over; choose another --dir"
    );
    Ok(data_of)
}

/// A daemon.toml that is there already stays, but for what the options say.
fn configure(arguments: &Arguments, home: &Home, token: &Token) -> anyhow::Result<(DaemonConfig, SocketAddr)> {
    let master = token.masters.first().copied();
    let written = DaemonConfig::exists(&home.folder).then(|| DaemonConfig::load(&home.folder)).transpose()?;
    let config = match written {
        Some(written) if !arguments.network.is_given() => written,
        written => {
            let (new, _) = arguments.network.configure(token.role, master)?;
            DaemonConfig { listen: new.listen, advertise: new.advertise.clone(), ..written.unwrap_or(new) }
        }
    };
    let address = config.advertised(master)?;
    Ok((if token.role == Role::Node { config.in_rack(arguments.rack.clone())? } else { config }, address))
}

async fn start(home: &Home, role: Role, name: &str, address: SocketAddr) -> anyhow::Result<()> {
    home.start(role).await.with_context(|| format!("{name} has joined"))?;
    let client = Client::connect(&home.folder)?;
    let reached = doctor::check_reach(&client, name, address).await;
    reached.with_context(|| format!("{name} has joined and runs, but is of no use yet"))?;
    let masters = await_service(&client, name).await?.masters.len();
    if role == Role::Master && masters % 2 == 0 {
        note(format_args!("{masters} masters survive no more failures than {}; add one more", masters - 1));
    }
    Ok(())
}
