//! Making this machine part of a cluster of several: as its first master, by invitation, or after a loss of masters.

pub mod home;
pub mod init;
pub mod join;
mod network;
pub mod recover;
pub mod refound;
pub mod rejoin;
pub mod salvage;

use std::path::Path;
use std::time::Duration;

use anyhow::{bail, ensure};
use chunkmill_common::identity::{ClusterFolder, Role};
use chunkmill_dfs::{Client, ClusterStatus, NodeState};
use tokio::time::Instant;

const JOIN_LIMIT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(20);

/// A node goes by its machine's name, and a master by that with a suffix, since one machine may be both.
fn usual_name(role: Role) -> String {
    let host = rustix::system::uname().nodename().to_string_lossy().split('.').next().unwrap_or_default().to_owned();
    match role {
        Role::Node => plain(&host, "node"),
        Role::Master => format!("{}-master", plain(&host, "host")),
        Role::Admin | Role::User => plain(&home::person().unwrap_or_default(), role.as_str()),
    }
}

/// Leaves room for suffixes within the longest name of a member.
fn plain(name: &str, otherwise: &str) -> String {
    let letters = name.chars().filter(|letter| letter.is_ascii_alphanumeric() || ".-_".contains(*letter));
    let name: String = letters.skip_while(|letter| !letter.is_alphanumeric()).take(48).collect();
    if name.is_empty() { otherwise.to_owned() } else { name }
}

fn check_vacant(folder: &Path, remedy: &str) -> anyhow::Result<()> {
    ensure!(!folder.is_file(), "{} is a file, and a folder is needed; choose another --dir", folder.display());
    ensure!(!ClusterFolder::exists(folder), "{} already belongs to a cluster; {remedy}", folder.display());
    Ok(())
}

/// Waits until the leader counts on the daemon, and says whether that came to be.
async fn await_service(client: &Client, name: &str) -> anyhow::Result<ClusterStatus> {
    let deadline = Instant::now() + JOIN_LIMIT;
    loop {
        let status = client.status().await?;
        let as_node = status.nodes.iter().any(|it| it.node.name == name && it.state == NodeState::Up && it.reported);
        if as_node || status.masters.iter().any(|master| master.name == name && master.up) {
            return Ok(status);
        }
        if Instant::now() > deadline {
            bail!("{name} runs, but the leader does not count on it yet; see \"chunkmill doctor\"");
        }
        tokio::time::sleep(POLL).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_login_or_host_gives_a_valid_name() {
        for name in ["", "_apt", "CORP\\ada lovelace", "ü", &"long".repeat(40)] {
            chunkmill_dfs_state::Member::check_name(&format!("{}-master-1000", plain(name, "user"))).unwrap();
        }
    }
}
