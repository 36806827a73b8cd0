//! `chunkmill rejoin`: members turn to a master that has another address or authority than the ones they know.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use chunkmill_common::identity::{ClusterFolder, Identity, Role, Token};
use chunkmill_common::rpc;
use chunkmill_dfs::Client;
use chunkmill_dfs_protocol::{JoinProtocol, JoinRequest};

use super::await_service;
use super::home::Home;
use crate::cli::{ClusterOption, Stdout, note};
use crate::daemon::process;

#[derive(clap::Args)]
pub struct Arguments {
    /// What "chunkmill recover" printed, or any token from "chunkmill invite" since, even an expired one
    token: String,
    /// One member's folder [default: this machine's node, and your own credentials]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

pub async fn run(arguments: Arguments, cluster: &ClusterOption) -> anyhow::Result<()> {
    let mut homes = match &arguments.dir {
        Some(folder) => vec![Home::choose(Some(folder), ClusterFolder::load(folder)?.credentials.identity().role)?],
        None => vec![Home::usual(Role::Node)?, Home::choose(cluster.folder().as_deref(), Role::User)?],
    };
    homes.retain(Home::is_taken);
    ensure!(
        !homes.is_empty(),
        "no node or person has joined here; name the folder with --dir, or for the package's node use sudo"
    );
    all(homes, &arguments.token.parse()?).await
}

/// One that fails does not keep the others out.
pub(super) async fn all(homes: impl IntoIterator<Item = Home>, token: &Token) -> anyhow::Result<()> {
    let mut outcome = Ok(());
    for home in homes {
        let rejoined = rejoin(&home, token).await;
        if let Err(error) = rejoined.with_context(|| format!("the member in {} cannot rejoin", home.folder.display())) {
            std::mem::replace(&mut outcome, Err(error))
                .unwrap_or_else(|earlier| note(format_args!("error: {earlier:#}")));
        }
    }
    outcome
}

/// It can be repeated from any point, since the key stays and the former certificate stays recognised.
async fn rejoin(home: &Home, token: &Token) -> anyhow::Result<()> {
    let former = ClusterFolder::load(&home.folder)?;
    let Identity { name, role } = former.credentials.identity();
    ensure!(*role != Role::Master, "a former master does not; move its folder away, and have it join as a new one");
    let welcome =
        rpc::enrol::<JoinProtocol>(token, &JoinRequest::Returning(former.credentials.certificate())).await??;
    let credentials = former.credentials.recertified(welcome.authority, welcome.certificate)?;
    ensure!(credentials.cluster_id() == former.credentials.cluster_id(), "the token is of another cluster");
    let mut folder = ClusterFolder::new(welcome.masters, credentials);
    // An address that somebody has chosen stays.
    folder.bind = former.bind.filter(|address| !address.is_loopback()).or(folder.bind);
    folder.save(&home.folder)?;
    home.hand_over()?;
    if *role == Role::Node {
        if process::stop(&home.folder).await? {
            home.start(Role::Node).await?;
            await_service(&Client::connect(&home.folder)?, name).await?;
        } else {
            note(format_args!("To start {name}: {}", home.start_command(Role::Node)));
        }
    }
    Ok(Stdout::line(format_args!("The {role} {name} has rejoined"))?)
}
