//! `dfs sync`: sends the files of a local folder that the DFS lacks or holds differently.

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::ensure;
use chunkmill_dfs::{Client, DfsPath, Entry, EntryKind, Hidden, IfExists, WriteOptions};
use serde_json::json;

use super::send::{self, Local, Sender};
use super::{local_tree, merge, remote, transfer};
use crate::cli::units::{count, size};
use crate::cli::{Stdout, print_json};

/// Put a local folder's contents, but for files that are there already
///
/// A file is passed over if its size and checksum are equal. Each file, or pack of small files, appears as soon as it is
/// sent, so running this again resumes an upload. Files that differ are replaced and go to the trash; nothing else is
/// removed.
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
        let kinds =
            async |paths: &[&Path]| Ok(paths.iter().map(|path| present.get(*path).map(Present::kind)).collect());
        merge::plan(&items, true, kinds).await?;

        let options = WriteOptions::default().replicas(self.replicas).if_exists(IfExists::ReplaceFile);
        let progress = send::progress(&items);
        let sender = Sender { client, hold: None, options, progress: &progress };
        let (sent, sent_bytes, unchanged) = (Cell::new(0), Cell::new(0), Cell::new(0));
        let files = |items: &[&Local]| items.iter().filter(|item| item.kind == EntryKind::File).count() as u64;
        let bytes = |items: &[&Local]| items.iter().map(|item| item.size).sum::<u64>();
        transfer::for_each(send::batches(&items), async |batch| {
            let (there, missing) = sort_out(batch, &present).await?;
            progress.inc(bytes(&there));
            sender.send(&missing).await?;
            unchanged.update(|count| count + files(&there));
            sent.update(|count| count + files(&missing));
            sent_bytes.update(|count| count + bytes(&missing));
            Ok(())
        })
        .await?;
        drop(progress);

        let (sent, sent_bytes, unchanged) = (sent.get(), sent_bytes.get(), unchanged.get());
        if self.json {
            return print_json(&json!({ "sent": sent, "sent_bytes": sent_bytes, "unchanged": unchanged }));
        }
        Ok(Stdout::line(format_args!("{} sent ({}), {unchanged} unchanged", count(sent, "file"), size(sent_bytes)))?)
    }
}

/// What the DFS has at a path.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Present {
    Folder,
    File { size: u64, checksum: u32 },
}

impl Present {
    fn kind(&self) -> EntryKind {
        if *self == Self::Folder { EntryKind::Folder } else { EntryKind::File }
    }
}

async fn present(client: &Client, top: &DfsPath) -> anyhow::Result<HashMap<PathBuf, Present>> {
    let Some(entry) = client.try_stat(top).await? else { return Ok(HashMap::new()) };
    let (entries, files) =
        tokio::try_join!(client.walk(top, Hidden::Include), client.walk_files(top, Hidden::Include))?;
    let folders =
        entries.into_iter().chain([entry]).filter(Entry::is_folder).map(|entry| (entry.path, Present::Folder));
    let files = files.into_iter().map(|file| {
        let present = Present::File { size: file.length, checksum: file.checksum() };
        (file.path, present)
    });
    Ok(folders.chain(files).map(|(path, present)| (path.as_str().into(), present)).collect())
}

/// Parts the items that are there already from those that must be sent.
async fn sort_out<'a>(
    items: Vec<&'a Local>,
    present: &HashMap<PathBuf, Present>,
) -> anyhow::Result<(Vec<&'a Local>, Vec<&'a Local>)> {
    let facts: Vec<_> =
        items.iter().map(|item| (item.source.clone(), item.size, present.get(&item.target).copied())).collect();
    let is_there = |(path, local_size, present): (PathBuf, u64, Option<Present>)| match present {
        Some(Present::File { size, checksum: stored }) if size == local_size => {
            Ok(checksum(&path, size).map_err(|error| local_tree::unreadable(&path, &error))? == stored)
        }
        other => anyhow::Ok(other == Some(Present::Folder)),
    };
    let verdicts = tokio::task::spawn_blocking(move || facts.into_iter().map(is_there).collect::<Result<Vec<_>, _>>());
    let mut verdicts = verdicts.await??.into_iter();
    Ok(items.into_iter().partition(|_| verdicts.next() == Some(true)))
}

fn checksum(path: &Path, size: u64) -> io::Result<u32> {
    let mut file = BufReader::with_capacity(size.clamp(1, 256 << 10) as usize, File::open(path)?);
    let mut crc = crc32fast::Hasher::new();
    while !file.fill_buf()?.is_empty() {
        crc.update(file.buffer());
        file.consume(file.buffer().len());
    }
    Ok(crc.finalize())
}
