//! Joins a cluster: a key is made on this machine, and a master signs it in return for a token.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use chunkmill_common::identity::{ClusterFolder, ClusterId, Identity, JoinToken, NewKey, Role};
use chunkmill_common::lock::FolderLock;
use chunkmill_common::rpc;
use chunkmill_daemon::DaemonConfig;
use chunkmill_daemon::folders::is_local_cluster;
use chunkmill_dfs::Client;
use chunkmill_dfs_protocol::{JoinProtocol, JoinRequest};
use chunkmill_dfs_state::{Applicant, RequestedName};

use crate::doctor;
use crate::member_folder::{MemberFolder, check_vacant};
use crate::naming::usual_name;
use crate::network::DaemonAddresses;
use crate::notice::Notify;
use crate::readiness::await_service;

/// Where and how a new member is set up.
pub struct JoinOptions {
    /// The folder for the credentials, and for a daemon's data. By default it is the usual one for the role.
    pub dir: Option<PathBuf>,
    /// By default a daemon takes the machine's name, and a person their login.
    pub name: Option<String>,
    /// A daemon's addresses.
    pub network: DaemonAddresses,
    /// A node's rack.
    pub rack: Option<String>,
    /// Write a daemon's folder, and do not start it.
    pub no_start: bool,
    /// Replace the credentials in the folder. A node keeps its replicas and its `daemon.toml`.
    pub force: bool,
}

/// A member that has just joined.
pub struct NewMember {
    pub identity: Identity,
    pub home: MemberFolder,
    /// How many masters the cluster has, if the member is a daemon and has been started.
    pub masters: Option<usize>,
}

/// Joins in the token's role. A daemon is then started, and this returns when the leader shows it as up.
pub async fn join(token: &JoinToken, options: JoinOptions, notify: Notify<'_>) -> anyhow::Result<NewMember> {
    let (role, is_daemon) = (token.role, matches!(token.role, Role::Master | Role::Node));
    let home = MemberFolder::choose(options.dir.as_deref(), role)?;
    let data_of = check_folder(&home, token, options.force)?;
    let config = is_daemon.then(|| configure(&options, &home, token)).transpose()?;

    home.create()?;
    let key = NewKey::pending_in(&home.folder)?;
    let name = options.name.clone().map_or_else(|| RequestedName::Like(usual_name(role)), RequestedName::Exactly);
    let request =
        JoinRequest::Invited { secret: token.secret, applicant: Applicant { key: key.public(), name }, data_of };
    let asked = rpc::enrol::<JoinProtocol>(token, &request).await;
    let welcome = asked.context("cannot join")?.context("cannot join")?;
    let credentials = key.certified(welcome.authority, welcome.certificate)?;
    let identity = credentials.identity().clone();
    config.iter().try_for_each(|(config, _)| config.save(&home.folder))?;
    ClusterFolder::new(welcome.masters, credentials).save(&home.folder)?;
    NewKey::clear_pending_in(&home.folder)?;
    home.chown_to_owner()?;

    let masters = match config {
        Some((_, address)) if !options.no_start => Some(start(&home, role, &identity.name, address, notify).await?),
        _ => None,
    };
    Ok(NewMember { identity, home, masters })
}

/// Returns the cluster whose replicas the folder holds. Only the masters can tell whether that is the token's.
fn check_folder(home: &MemberFolder, token: &JoinToken, force: bool) -> anyhow::Result<Option<ClusterId>> {
    let (folder, shown) = (&home.folder, home.folder.display());
    ensure!(!is_local_cluster(folder), "{shown} is a local cluster; give the new member a --dir of its own");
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
fn configure(
    options: &JoinOptions,
    home: &MemberFolder,
    token: &JoinToken,
) -> anyhow::Result<(DaemonConfig, SocketAddr)> {
    let master = token.masters.first().copied();
    let written = DaemonConfig::exists(&home.folder).then(|| DaemonConfig::load(&home.folder)).transpose()?;
    let config = match written {
        Some(written) if !options.network.is_given() => written,
        written => {
            let (new, _) = options.network.configure(token.role, master)?;
            DaemonConfig { listen: new.listen, advertise: new.advertise.clone(), ..written.unwrap_or(new) }
        }
    };
    let address = config.advertised(master)?;
    Ok((if token.role == Role::Node { config.in_rack(options.rack.clone())? } else { config }, address))
}

/// Returns how many masters the cluster has.
async fn start(
    home: &MemberFolder,
    role: Role,
    name: &str,
    address: SocketAddr,
    notify: Notify<'_>,
) -> anyhow::Result<usize> {
    home.start(role, notify).await.with_context(|| format!("{name} has joined"))?;
    let client = Client::connect(&home.folder)?;
    let reached = doctor::check_reach(&client, name, address).await;
    reached.with_context(|| format!("{name} has joined and runs, but is of no use yet"))?;
    Ok(await_service(&client, name).await?.masters.len())
}
