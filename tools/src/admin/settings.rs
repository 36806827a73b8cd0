//! `chunkmill set`.

use std::collections::BTreeMap;

use chunkmill_common::units::count;
use chunkmill_dfs::{Client, NodeState, Settings};
use chunkmill_dfs_client::MaintenanceExt;
use chunkmill_dfs_state::AdminOperation;

use crate::cli::setting;
use crate::cli::{Stdout, note, print_json, table};

#[derive(clap::Args)]
pub struct SetArgs {
    /// Settings to change, all or none, such as repair-after=10m
    #[arg(value_name = "KEY=VALUE", value_parser = setting)]
    changes: Vec<(String, String)>,
    /// Print all settings as one JSON document
    #[arg(long)]
    json: bool,
}

impl SetArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let changes = |name: &str| self.changes.iter().any(|(key, _)| key == name);
        if !self.changes.is_empty() {
            client.operate(AdminOperation::Set(self.changes.clone())).await?;
        }
        let settings = client.settings().await?;
        if changes("replicas") || changes("min-replicas") {
            advise_on_copies(client, &settings).await?;
        }
        if changes("replicas") {
            note("Files that exist keep their number of copies; \"dfs setrep\" changes it.");
        }
        if self.json {
            return print_json(&BTreeMap::from_iter(settings.pairs()));
        }
        let rows = settings.pairs().into_iter().zip(Settings::default().pairs());
        let rows = rows.filter(|((key, _), _)| self.changes.is_empty() || changes(key));
        let rows = rows.map(|((key, value), (_, default))| [key, value, default]);
        Ok(Stdout::line(table(b"<<<", [["SETTING", "VALUE", "DEFAULT"].map(String::from)].into_iter().chain(rows)))?)
    }
}

async fn advise_on_copies(client: &Client, settings: &Settings) -> anyhow::Result<()> {
    let nodes = client.status().await?.nodes.iter().filter(|node| node.state == NodeState::Up).count() as u64;
    if nodes < u64::from(settings.replicas) {
        let can_write = nodes >= u64::from(settings.required_copies(settings.replicas));
        let effect = if can_write { "new files will lack copies" } else { "no file can be written" };
        note(format_args!("Each copy needs a node, so with {} up {effect}.", count(nodes, "node")));
    }
    Ok(())
}
