//! Points a member at a master that has another address or authority than the ones it knows.

use anyhow::ensure;
use chunkmill_common::identity::{ClusterFolder, Identity, JoinToken, Role};
use chunkmill_common::rpc;
use chunkmill_daemon::process;
use chunkmill_dfs::Client;
use chunkmill_dfs_protocol::{JoinProtocol, JoinRequest};

use crate::member_folder::MemberFolder;
use crate::notice::Notify;
use crate::readiness::await_service;

/// A member that has rejoined.
pub struct Rejoined {
    pub identity: Identity,
    /// Whether it is a node that was not running, and so has not been started.
    pub is_stopped_node: bool,
}

/// Gets the member a new certificate, and restarts it if it is a running node.
///
/// It can be repeated from any point, since the key stays and the former certificate stays recognised.
pub async fn rejoin(home: &MemberFolder, token: &JoinToken, notify: Notify<'_>) -> anyhow::Result<Rejoined> {
    let former = ClusterFolder::load(&home.folder)?;
    let Identity { name, role } = former.credentials.identity();
    ensure!(*role != Role::Master, "a former master does not; move its folder away, and have it join as a new one");
    let welcome =
        rpc::enrol::<JoinProtocol>(token, &JoinRequest::Returning(former.credentials.certificate())).await??;
    let credentials = former.credentials.recertified(welcome.authority, welcome.certificate)?;
    ensure!(credentials.cluster_id() == former.credentials.cluster_id(), "the token is of another cluster");
    let mut folder = ClusterFolder::new(welcome.masters, credentials);
    // Keep a bind address that was configured by hand.
    folder.bind = former.bind.filter(|address| !address.is_loopback()).or(folder.bind);
    folder.save(&home.folder)?;
    home.chown_to_owner()?;
    let was_running = *role == Role::Node && process::stop(&home.folder).await?;
    if was_running {
        home.start(Role::Node, notify).await?;
        await_service(&Client::connect(&home.folder)?, name).await?;
    }
    Ok(Rejoined {
        identity: former.credentials.identity().clone(),
        is_stopped_node: *role == Role::Node && !was_running,
    })
}
