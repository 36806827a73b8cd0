//! `dfs du` and `df`.

use std::io::Write;

use chunkmill_dfs::{Client, DfsPath, Entry, Hidden, NodeState, NodeStatus, Usage};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::transfer::REQUESTS_AT_ONCE;
use super::{list, remote};
use crate::cli::{Stdout, print_json, table, units};

/// Show the bytes in each folder, counting one copy of each file
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Du {
    /// Show only the total of each path, which takes no time however much it holds
    #[arg(short, long)]
    summarize: bool,
    /// Show sizes such as 1.5 GiB
    #[arg(short, long)]
    human_readable: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// Print help
    #[arg(long, action = clap::ArgAction::Help)]
    help: (),
    /// Paths or patterns
    #[arg(default_value = "/", value_parser = remote::absolute)]
    path: Vec<String>,
}

impl Du {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let mut paths = Vec::new();
        for top in remote::expand(client, &self.path).await? {
            if top.is_folder() && !self.summarize {
                paths.extend(folders_under(client, &top.path).await?);
            }
            paths.push(top.path);
        }
        let lookups = stream::iter(&paths).map(|path| client.usage(path));
        let usages: Vec<Usage> = lookups.buffered(REQUESTS_AT_ONCE).try_collect().await?;
        let rows = paths.iter().zip(usages);
        if self.json {
            let rows = rows.map(|(path, usage)| json!({ "path": path, "size": usage.bytes, "files": usage.files }));
            return print_json(&rows.collect::<Vec<_>>());
        }
        let mut out = Stdout::default();
        for (path, usage) in rows {
            let size = if self.human_readable { units::size(usage.bytes) } else { usage.bytes.to_string() };
            writeln!(out, "{size}\t{}", list::shown(path))?;
        }
        Ok(out.flush()?)
    }
}

/// Each comes after the folders in it.
async fn folders_under(client: &Client, top: &DfsPath) -> anyhow::Result<Vec<DfsPath>> {
    let entries = client.walk(top, Hidden::Include).await?;
    let mut folders: Vec<_> = entries.into_iter().filter(Entry::is_folder).map(|folder| folder.path).collect();
    folders.sort_by_cached_key(|path| [path.as_str().as_bytes(), b"/\xff"].concat());
    Ok(folders)
}

/// Show what files, trash and scratch take, and what the nodes' disks have free
#[derive(clap::Args)]
pub struct Df {
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

impl Df {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let status = client.status().await?;
        let live = || status.nodes.iter().filter(|node| node.live);
        let total = |bytes: fn(&NodeStatus) -> u64| live().map(bytes).fold(0, u64::saturating_add);
        let (used, free) = (
            total(|node| node.used_bytes),
            total(|node| if node.state == NodeState::Up { node.free_bytes } else { 0 }),
        );
        let space = status.space;
        if self.json {
            return print_json(&json!({
                "files": space.files.files, "file_bytes": space.files.bytes, "trash_bytes": space.trash.bytes,
                "scratch_bytes": space.scratch.bytes, "used_bytes": used, "free_bytes": free,
            }));
        }
        let files = |usage: Usage| units::count(usage.files, "file");
        let rows = [
            ("Files", space.files.bytes, format!("{}, counting one copy of each", files(space.files))),
            ("Trash", space.trash.bytes, format!("{}; see \"dfs trash\"", files(space.trash))),
            ("Scratch", space.scratch.bytes, format!("{} that jobs and uploads hold", files(space.scratch))),
            ("Used", used, format!("all copies, on {}", units::count(live().count() as u64, "live node"))),
            ("Free", free, "for all copies".to_owned()),
        ];
        let rows = rows.map(|(label, bytes, remark)| [label.to_owned(), units::size(bytes), remark]);
        Ok(Stdout::line(table(b"<><", rows))?)
    }
}
