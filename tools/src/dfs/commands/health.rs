//! `dfs setrep`, `checksum`, `locate` and `fsck`: the copies of files, and whether they are sound.

use std::io::Write;

use anyhow::{bail, ensure};
use chunkmill_common::units;
use chunkmill_dfs::{Client, DfsPath, FsckReport, LocatedExtent, NodeState};
use serde_json::json;

use super::list;
use crate::cli::{Progress, Stdout, note, print_json, table};
use crate::dfs::remote;

/// Set how many copies are kept of a file, or of the files under a folder
///
/// Copies are made or dropped in the background; "dfs fsck" says when there are enough.
#[derive(clap::Args)]
pub struct SetrepArgs {
    #[arg(value_parser = remote::copies())]
    n: u8,
    /// Paths or patterns
    #[arg(required = true, value_parser = remote::absolute)]
    path: Vec<String>,
}

impl SetrepArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        for entry in remote::expand(client, &self.path).await? {
            client.set_replicas(&entry.path, self.n).await?;
        }
        let live = client.status().await?.nodes.iter().filter(|node| node.state == NodeState::Up).count();
        if live < self.n.into() {
            note(format_args!("Each copy needs a node of its own, so there will be {live} until more nodes are up."));
        }
        Ok(())
    }
}

/// Print a file's CRC-32, as zlib computes it, without reading the file
///
/// Different checksums prove that two files differ. Equal ones do not prove that they are the same.
#[derive(clap::Args)]
pub struct ChecksumArgs {
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// Files or patterns; with several, each checksum is followed by its path
    #[arg(required = true, value_parser = remote::absolute)]
    path: Vec<String>,
}

impl ChecksumArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let mut sums = Vec::new();
        for file in remote::expand_to_files(client, &self.path).await? {
            sums.push((format!("{:08x}", client.checksum(&file.path).await?), file.path));
        }
        if self.json {
            let files = sums.iter().map(|(sum, path)| json!({ "path": path, "checksum": sum }));
            return print_json(&files.collect::<Vec<_>>());
        }
        if let [(sum, _)] = &sums[..] {
            return Ok(Stdout::line(sum)?);
        }
        Ok(Stdout::line(table(b"<<", sums.into_iter().map(|(sum, path)| [sum, list::shown(&path)])))?)
    }
}

/// Show a file's chunks and the live nodes that hold a good copy of each
#[derive(clap::Args)]
pub struct LocateArgs {
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[arg(value_parser = remote::absolute)]
    path: String,
}

impl LocateArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let files = remote::expand_to_files(client, std::slice::from_ref(&self.path)).await?;
        ensure!(files.len() == 1, "{} matches {} files; name one", self.path, files.len());
        let extents = client.locate(&files[0].path).await?;
        let names = |extent: &LocatedExtent| extent.nodes.iter().map(|node| node.name.clone()).collect::<Vec<_>>();
        if self.json {
            let chunks = extents.iter().map(|extent| {
                let LocatedExtent { chunk, offset, length, .. } = extent;
                json!({ "chunk": chunk.to_string(), "offset": offset, "length": length, "nodes": names(extent) })
            });
            return print_json(&chunks.collect::<Vec<_>>());
        }
        let rows = extents.iter().map(|extent| {
            [extent.chunk.to_string(), extent.offset.to_string(), extent.length.to_string(), names(extent).join(" ")]
        });
        let heading = ["CHUNK", "OFFSET", "LENGTH", "NODES"].map(String::from);
        Ok(Stdout::line(table(b"<>><", [heading].into_iter().chain(rows)))?)
    }
}

/// Check that every file is whole and has all its copies; exit with 1 if not
#[derive(clap::Args)]
pub struct FsckArgs {
    /// Have the nodes read every copy again and check it
    #[arg(long)]
    verify: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// A path or a pattern
    #[arg(default_value = "/", value_parser = remote::absolute)]
    path: String,
}

impl FsckArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let report = self.check(client).await?;
        let FsckReport { files, chunks, under_replicated, missing, damaged_files, bad_replicas, .. } = &report;
        let printed = if self.json {
            print_json(&json!({
                "files": files, "chunks": chunks, "under_replicated": under_replicated, "missing": missing,
                "damaged_files": damaged_files, "bad_replicas": bad_replicas,
            }))
        } else {
            print_summary(&report)
        };
        // The result decides the exit status even if nobody reads the output.
        if *missing > 0 {
            let files = units::count(damaged_files.len() as u64, "file");
            bail!(
                "{files} cannot be read in full; bring back the nodes that \"chunkmill status\" shows as dead, or put them again"
            );
        }
        ensure!(
            report.is_healthy(),
            "some copies are lacking; the cluster makes them again if it has the nodes and the space"
        );
        printed
    }

    async fn check(&self, client: &Client) -> anyhow::Result<FsckReport> {
        let progress = Progress::new(None, "{spinner} checking {wide_msg}");
        let mut total = FsckReport::default();
        for entry in remote::outermost(client.glob(&self.path).await?) {
            progress.set_message(entry.path.to_string());
            let report = client.fsck(&entry.path, self.verify).await?;
            total.files += report.files;
            total.chunks += report.chunks;
            total.under_replicated += report.under_replicated;
            total.missing += report.missing;
            total.bad_replicas += report.bad_replicas;
            total.damaged_files.extend(report.damaged_files);
        }
        Ok(total)
    }
}

fn print_summary(report: &FsckReport) -> anyhow::Result<()> {
    let mut out = Stdout::default();
    report.damaged_files.iter().try_for_each(|path: &DfsPath| writeln!(out, "damaged: {}", list::shown(path)))?;
    write!(out, "{}, {}: ", units::count(report.files, "file"), units::count(report.chunks, "chunk"))?;
    if report.is_healthy() {
        writeln!(out, "all whole and fully replicated")?;
    } else {
        let bad = units::count(report.bad_replicas, "bad replica");
        writeln!(out, "{} missing, {} under-replicated, {bad} found", report.missing, report.under_replicated)?;
    }
    Ok(out.flush()?)
}
