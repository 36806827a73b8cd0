//! `dfs sync`: sends the files of a local folder that the DFS lacks or holds differently.

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::ensure;
use chunkmill_dfs::{Client, DfsPath, Entry, EntryKind, Hidden, IfExists, WriteOptions};
use serde_json::json;

use super::merge::{self, Item};
use super::{local_tree, put, remote, transfer};
use crate::cli::units::{count, size};
use crate::cli::{Stdout, print_json};

/// Put a local folder's contents, but for files that are there already
///
/// A file is passed over if its size and checksum are equal. Each file appears as soon as it is sent, so running this
/// again resumes an upload. Files that differ are replaced and go to the trash; nothing else is removed.
#[derive(clap::Args)]
pub struct SyncFolder {
    /// How many copies to keep of what is sent [default: the cluster's "replicas"]
    #[arg(long, value_name = "N", value_parser = remote::copies())]
    replicas: Option<u8>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    local_dir: PathBuf,
    #[arg(value_parser = remote::absolute)]
    dir: String,
}

impl SyncFolder {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let is_folder = local_tree::kind_at(&self.local_dir)? == EntryKind::Folder;
        ensure!(is_folder, "{} is a file, and a folder is needed; use \"dfs put\"", self.local_dir.display());
        let folder = DfsPath::parse(&self.dir)?;
        let items = local_tree::scan(&self.local_dir, folder.as_str().as_ref())?;
        let present = present(client, &folder).await?;
        merge::plan(&items, true, async |path| Ok(present.get(path).map(|entry| entry.kind))).await?;

        let options = WriteOptions::default().replicas(self.replicas).if_exists(IfExists::ReplaceFile);
        let progress = put::progress(&items);
        let (sent, sent_bytes, unchanged) = (Cell::new(0), Cell::new(0), Cell::new(0));
        transfer::for_each(
            &items,
            |item| item.size,
            async |item| {
                let files = u64::from(item.kind == EntryKind::File);
                if is_there(client, item, present.get(&item.target)).await? {
                    progress.inc(item.size);
                    unchanged.update(|count| count + files);
                } else {
                    put::send(client, item, None, options, &progress).await?;
                    sent.update(|count| count + files);
                    sent_bytes.update(|bytes| bytes + item.size);
                }
                Ok(())
            },
        )
        .await?;
        drop(progress);

        let (sent, sent_bytes, unchanged) = (sent.get(), sent_bytes.get(), unchanged.get());
        if self.json {
            return print_json(&json!({ "sent": sent, "sent_bytes": sent_bytes, "unchanged": unchanged }));
        }
        Ok(Stdout::line(format_args!("{} sent ({}), {unchanged} unchanged", count(sent, "file"), size(sent_bytes)))?)
    }
}

async fn present(client: &Client, folder: &DfsPath) -> anyhow::Result<HashMap<PathBuf, Entry>> {
    let Some(top) = client.try_stat(folder).await? else { return Ok(HashMap::new()) };
    let entries = client.walk(folder, Hidden::Include).await?.into_iter().chain([top]);
    Ok(entries.map(|entry| (entry.path.as_str().into(), entry)).collect())
}

async fn is_there(client: &Client, item: &Item<PathBuf>, present: Option<&Entry>) -> anyhow::Result<bool> {
    let Some(entry) = present.filter(|entry| entry.size == item.size) else { return Ok(false) };
    if entry.is_folder() {
        return Ok(true);
    }
    let path = item.source.clone();
    let local = tokio::task::spawn_blocking(move || checksum(&path));
    let stored = client.checksum(&entry.path).await?;
    Ok(local.await?.map_err(|error| local_tree::unreadable(&item.source, &error))? == stored)
}

fn checksum(path: &Path) -> io::Result<u32> {
    let mut file = BufReader::with_capacity(256 << 10, File::open(path)?);
    let mut crc = crc32fast::Hasher::new();
    while !file.fill_buf()?.is_empty() {
        crc.update(file.buffer());
        file.consume(file.buffer().len());
    }
    Ok(crc.finalize())
}
