//! `dfs quota set`, `ls` and `clear`.

use chunkmill_common::units;
use chunkmill_dfs::{Client, DfsPath};
use chunkmill_dfs_client::QuotaExt;
use chunkmill_dfs_state::{Quota, QuotaStatus};
use serde_json::json;

use super::list;
use crate::cli::{Stdout, note, print_json, table};
use crate::dfs::remote;

/// Limit the space and the number of files in a folder
///
/// A quota covers all that lies under its path, whoever writes it. Space is counted as "dfs du" counts it: one replica
/// of each file, and each copy in full. The trash is not counted, so removing files makes room at once.
#[derive(clap::Subcommand)]
pub enum QuotaCommand {
    /// Set one limit or both, as an administrator; a limit that is not named stays
    #[command(group = clap::ArgGroup::new("limit").required(true).multiple(true))]
    Set {
        /// The folder, which need not exist yet
        #[arg(value_parser = remote::absolute)]
        path: String,
        /// The most that its files may add up to, such as 500GiB
        #[arg(long, value_name = "SIZE", value_parser = units::parse_size, group = "limit")]
        space: Option<u64>,
        /// The most files and folders that it may hold, at any depth
        #[arg(long, value_name = "N", group = "limit")]
        files: Option<u64>,
    },
    /// List quotas and their use
    Ls {
        /// Print one JSON document
        #[arg(long)]
        json: bool,
        /// Show only the quotas at, above and below this path
        #[arg(default_value = "/", value_parser = remote::absolute)]
        path: String,
    },
    /// Lift a folder's quota, as an administrator
    Clear {
        #[arg(value_parser = remote::absolute)]
        path: String,
        /// Lift only the limit on space
        #[arg(long)]
        space: bool,
        /// Lift only the limit on files
        #[arg(long)]
        files: bool,
    },
}

impl QuotaCommand {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        match self {
            Self::Set { path, space, files } => set(client, &path.parse()?, Quota { space, files }).await,
            Self::Ls { json, path } => show(client, &path.parse()?, json).await,
            Self::Clear { path, space, files } => {
                Ok(client.clear_quota(&path.parse()?, space || !files, files || !space).await?)
            }
        }
    }
}

async fn set(client: &Client, path: &DfsPath, quota: Quota) -> anyhow::Result<()> {
    client.set_quota(path, quota).await?;
    let shown = list::shown(path);
    if client.try_stat(path).await?.is_none() {
        note(format_args!("{shown} does not exist yet. The quota will hold once it does."));
    } else if client.quotas().await?.iter().any(|it| it.path == *path && it.quota.is_exceeded_by(it.used)) {
        note(format_args!("{shown} is over this quota already. Its files stay, but it cannot grow."));
    }
    Ok(())
}

async fn show(client: &Client, path: &DfsPath, json: bool) -> anyhow::Result<()> {
    let mut quotas = client.quotas().await?;
    quotas.retain(|status| status.path.starts_with(path) || path.starts_with(&status.path));
    if json {
        let object = |QuotaStatus { path, quota, used }: &QuotaStatus| {
            json!({
                "path": path, "space": quota.space, "space_used": used.space,
                "files": quota.files, "files_used": used.files,
            })
        };
        return print_json(&Vec::from_iter(quotas.iter().map(object)));
    }
    if quotas.is_empty() {
        return Ok(());
    }
    let rows = quotas.iter().map(|QuotaStatus { path, quota, used }| {
        let [space, files] = [quota.space.map(units::size), quota.files.map(|limit| limit.to_string())]
            .map(|limit| limit.unwrap_or_else(|| "-".to_owned()));
        [units::size(used.space), space, used.files.to_string(), files, list::shown(path)]
    });
    let heading = ["SPACE", "LIMIT", "FILES", "LIMIT", "PATH"].map(String::from);
    Ok(Stdout::line(table(b">>>><", [heading].into_iter().chain(rows)))?)
}
