//! Lists what `put` and `sync` are to send, and refuses what the DFS cannot hold before any of it is sent.

use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use chunkmill_dfs::EntryKind;
use walkdir::WalkDir;

use super::merge_plan::CopyItem;
use super::remote::dfs_path;

/// The source that stands for standard input.
pub const STANDARD_INPUT: &str = "-";

/// A pipe's size is not known, so it counts as the largest.
pub const PIPE_SIZE: u64 = u64::MAX;

pub fn kind_of(metadata: &Metadata) -> EntryKind {
    if metadata.is_dir() { EntryKind::Folder } else { EntryKind::File }
}

pub fn kind_at(path: &Path) -> anyhow::Result<EntryKind> {
    if path.as_os_str() == STANDARD_INPUT {
        return Ok(EntryKind::File);
    }
    fs::metadata(path).map(|metadata| kind_of(&metadata)).map_err(|error| unreadable(path, &error))
}

pub fn unreadable(path: &Path, error: &std::io::Error) -> anyhow::Error {
    let shown = path.display();
    match error.kind() {
        std::io::ErrorKind::NotFound if path.is_symlink() => {
            anyhow!("{shown} is a symbolic link to nothing, and links are followed; mend or remove it")
        }
        std::io::ErrorKind::NotFound => anyhow!("{shown}: no such file or folder on this machine; check the path"),
        _ => anyhow!("cannot read {shown}: {error}"),
    }
}

/// Lists the source and all that is under it, each with its path under `target`. The DFS has no links, so links are
/// followed.
pub fn scan(source: &Path, target: &Path) -> anyhow::Result<Vec<CopyItem<PathBuf>>> {
    if kind_at(source)? == EntryKind::File {
        dfs_path(target)?;
        let regular = fs::metadata(source).ok().filter(|file| file.is_file() && source.as_os_str() != STANDARD_INPUT);
        let size = regular.map_or(PIPE_SIZE, |file| file.len());
        return Ok(vec![CopyItem {
            source: source.into(),
            target: target.into(),
            kind: EntryKind::File,
            size,
            depth: 0,
        }]);
    }
    let mut items = Vec::new();
    for entry in WalkDir::new(source).follow_links(true).sort_by_file_name() {
        let entry = entry.map_err(|error| explain(source, &error))?;
        let metadata = entry.metadata().map_err(|error| explain(source, &error))?;
        let path = entry.path();
        ensure!(
            metadata.is_file() || metadata.is_dir(),
            "{} is a pipe, a socket or a device, and a folder may hold only files and folders; move it out",
            path.display()
        );
        let relative = path.strip_prefix(source)?;
        ensure!(relative.to_str().is_some(), "the name of {path:?} is not UTF-8, as DFS names must be; rename it");
        let target: PathBuf = target.components().chain(relative.components()).collect();
        dfs_path(&target)?;
        let size = if metadata.is_file() { metadata.len() } else { 0 };
        items.push(CopyItem { source: path.into(), target, kind: kind_of(&metadata), size, depth: entry.depth() });
    }
    Ok(items)
}

fn explain(source: &Path, error: &walkdir::Error) -> anyhow::Error {
    let path = error.path().unwrap_or(source);
    match error.io_error() {
        Some(error) => unreadable(path, error),
        None => anyhow!("{} links to a folder that holds it, and links are followed; remove it", path.display()),
    }
}
