//! `chunkmill rejoin`.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use chunkmill_cluster_admin::member_folder::MemberFolder;
use chunkmill_cluster_admin::recovery::{self, Rejoined};
use chunkmill_common::identity::{ClusterFolder, Identity, JoinToken, Role};

use crate::admin::notices;
use crate::cli::{ClusterOption, Stdout, note};

#[derive(clap::Args)]
pub struct RejoinArgs {
    /// What "chunkmill recover" printed, or any token from "chunkmill invite" since, even an expired one
    token: String,
    /// One member's folder [default: this machine's node, and your own credentials]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

pub async fn run(arguments: RejoinArgs, cluster: &ClusterOption) -> anyhow::Result<()> {
    let mut homes = match &arguments.dir {
        Some(folder) => {
            vec![MemberFolder::choose(Some(folder), ClusterFolder::load(folder)?.credentials.identity().role)?]
        }
        None => vec![MemberFolder::usual(Role::Node)?, MemberFolder::choose(cluster.folder().as_deref(), Role::User)?],
    };
    homes.retain(MemberFolder::is_taken);
    ensure!(
        !homes.is_empty(),
        "no node or person has joined here; name the folder with --dir, or for the package's node use sudo"
    );
    all(homes, &arguments.token.parse()?).await
}

/// A member that fails to rejoin does not keep the others from trying.
pub(super) async fn all(homes: impl IntoIterator<Item = MemberFolder>, token: &JoinToken) -> anyhow::Result<()> {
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

async fn rejoin(home: &MemberFolder, token: &JoinToken) -> anyhow::Result<()> {
    let Rejoined { identity: Identity { name, role }, is_stopped_node } =
        recovery::rejoin(home, token, &notices::print).await?;
    if is_stopped_node {
        note(format_args!("To start {name}: {}", home.start_command(Role::Node)));
    }
    Ok(Stdout::line(format_args!("The {role} {name} has rejoined"))?)
}
