//! `dfs du` and `df`.

use std::io::Write;

use chunkmill_common::units;
use chunkmill_dfs::{
    Client, DfsPath, DiskUsage, Entry, Hidden, NodeState, NodeStatus, ScratchHolder, ScratchPurpose, Usage,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::list;
use crate::cli::{Stdout, print_json, table};
use crate::dfs::remote;
use crate::dfs::transfer::REQUESTS_AT_ONCE;

/// Show the bytes in each folder, counting one copy of each file
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct DuArgs {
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

impl DuArgs {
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

/// Each folder comes after the folders in it, as `du` lists them.
async fn folders_under(client: &Client, top: &DfsPath) -> anyhow::Result<Vec<DfsPath>> {
    let entries = client.walk(top, Hidden::Include).await?;
    let mut folders: Vec<_> = entries.into_iter().filter(Entry::is_folder).map(|folder| folder.path).collect();
    folders.sort_by_cached_key(|path| [path.as_str().as_bytes(), b"/\xff"].concat());
    Ok(folders)
}

/// Show what holds space: files, trash and scratch, and what else is on each node's disks
#[derive(clap::Args)]
pub struct DfArgs {
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

impl DfArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let (status, holders) = tokio::try_join!(client.status(), client.scratch_holders())?;
        let (space, nodes) = (status.space, Vec::from_iter(status.nodes.iter().filter(|node| node.live)));
        let total = |bytes: fn(&NodeStatus) -> u64| nodes.iter().copied().map(bytes).fold(0, u64::saturating_add);
        let (used, free) = (total(|node| node.used_bytes), total(free_bytes));
        if self.json {
            return print_json(&json!({
                "files": space.files.files, "file_bytes": space.files.bytes, "trash_bytes": space.trash.bytes,
                "scratch_bytes": space.scratch.bytes, "used_bytes": used, "free_bytes": free,
                "scratch": Vec::from_iter(holders.iter().map(holder_json)),
                "nodes": Vec::from_iter(nodes.iter().copied().map(node_json)),
            }));
        }
        let files = |usage: Usage| units::count(usage.files, "file");
        let rows = [
            ("Files", space.files.bytes, format!("{}, counting one copy of each", files(space.files))),
            ("Trash", space.trash.bytes, format!("{}; see \"dfs trash\"", files(space.trash))),
            ("Scratch", space.scratch.bytes, format!("{} that jobs and uploads hold", files(space.scratch))),
            ("Used", used, format!("all copies, on {}", units::count(nodes.len() as u64, "live node"))),
            ("Free", free, "for all copies".to_owned()),
        ];
        let totals = table(b"<><", rows.map(|(label, bytes, remark)| [label.to_owned(), units::size(bytes), remark]));
        let sections = [Some(totals), holder_table(&holders), node_table(&nodes)];
        Ok(Stdout::line(Vec::from_iter(sections.into_iter().flatten()).join("\n\n"))?)
    }
}

/// A node that is leaving takes no replicas.
fn free_bytes(node: &NodeStatus) -> u64 {
    if node.state == NodeState::Up { node.free_bytes } else { 0 }
}

fn holder_name(holder: &ScratchHolder) -> &str {
    match &holder.purpose {
        ScratchPurpose::Job(job) => job,
        ScratchPurpose::Backup => "backup",
        _ => "uploads",
    }
}

fn holder_json(holder: &ScratchHolder) -> serde_json::Value {
    let Usage { files, bytes, .. } = holder.usage;
    json!({ "holder": holder_name(holder), "owner": holder.owner, "files": files, "bytes": bytes })
}

fn holder_table(holders: &[ScratchHolder]) -> Option<String> {
    let rows = holders.iter().map(|holder| {
        let Usage { files, bytes, .. } = holder.usage;
        [holder_name(holder).to_owned(), holder.owner.clone(), files.to_string(), units::size(bytes)]
    });
    let heads = ["SCRATCH HELD BY", "OWNER", "FILES", "SIZE"].map(String::from);
    (!holders.is_empty()).then(|| table(b"<<>>", [heads].into_iter().chain(rows)))
}

fn node_json(node: &NodeStatus) -> serde_json::Value {
    let DiskUsage { job_bytes, kept_bytes, other_bytes, reserve_bytes, .. } = node.disk_usage;
    json!({
        "name": node.node.name, "used_bytes": node.used_bytes, "job_bytes": job_bytes, "kept_bytes": kept_bytes,
        "other_bytes": other_bytes, "reserve_bytes": reserve_bytes, "free_bytes": free_bytes(node),
    })
}

fn node_table(nodes: &[&NodeStatus]) -> Option<String> {
    let rows = nodes.iter().map(|node| {
        let DiskUsage { job_bytes, kept_bytes, other_bytes, reserve_bytes, .. } = node.disk_usage;
        let [used, jobs, kept, other, reserve, free] =
            [node.used_bytes, job_bytes, kept_bytes, other_bytes, reserve_bytes, free_bytes(node)].map(units::size);
        [node.node.name.clone(), used, jobs, kept, other, reserve, free]
    });
    let heads = ["NODE", "REPLICAS", "RUNNING JOBS", "KEPT OUTPUTS", "OTHER DATA", "RESERVE", "FREE"].map(String::from);
    (!nodes.is_empty()).then(|| table(b"<>>>>>>", [heads].into_iter().chain(rows)))
}
