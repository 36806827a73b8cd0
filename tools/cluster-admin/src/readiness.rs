//! Waits for a daemon that has just been started to be of use to its cluster.

use std::time::Duration;

use anyhow::bail;
use chunkmill_dfs::{Client, ClusterStatus, NodeState};
use tokio::time::Instant;

const JOIN_LIMIT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(20);

/// Returns the first status in which the leader shows the daemon as up.
pub async fn await_service(client: &Client, name: &str) -> anyhow::Result<ClusterStatus> {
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
