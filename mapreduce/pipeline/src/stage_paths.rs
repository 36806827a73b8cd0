//! Finds the paths that a stage's job reads and writes.

use std::fs;
use std::path::{Path, PathBuf};

use chunkmill_mapreduce::{Client, Job};
use chunkmill_mapreduce_client::{ClientExt, DFS_PREFIX, JobExt};
use chunkmill_mapreduce_local::resolve_links;
use walkdir::{DirEntry, WalkDir};

use crate::graph::StagePaths;

/// The file system in which the stages' inputs and outputs lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Cluster,
    /// This machine's, for a local client.
    Local,
}

impl Storage {
    /// The one that the client's jobs use.
    pub fn of(client: &Client) -> Self {
        if client.is_local() { Self::Local } else { Self::Cluster }
    }

    /// Gives two names of one place the same spelling.
    pub(crate) fn resolve(self, path: &Path) -> PathBuf {
        match self {
            Self::Cluster => path.to_owned(),
            Self::Local => resolve_links(path),
        }
    }

    /// A stage reads its input, and also the files that it ships if they lie in the same file system as the outputs.
    pub(crate) fn paths<'a>(self, name: &'a str, job: &'a Job) -> StagePaths<'a> {
        let (options, is_local) = (job.options(), self == Self::Local);
        let shipped = job.shipped_files().into_iter().filter_map(Path::to_str);
        let shipped = shipped.filter_map(|source| source.strip_prefix(DFS_PREFIX).or(is_local.then_some(source)));
        let base = match self {
            Self::Cluster => Path::new("/"),
            Self::Local if job.base().as_os_str().is_empty() => Path::new("."),
            Self::Local => job.base(),
        };
        // For a local job, file:///path is just the path.
        let plain =
            |path: &'a String| path.strip_prefix("file:").filter(|it| is_local && it.starts_with('/')).unwrap_or(path);
        StagePaths {
            name,
            base,
            reads: options.inputs.iter().map(plain).chain(shipped).collect(),
            // A cluster's tasks cannot open its files by name.
            may_open: if is_local { link_targets(job).chain(job.named_paths()).collect() } else { Vec::new() },
            writes: plain(&options.output),
        }
    }
}

/// Where the symbolic links among a local job's input lead.
fn link_targets(job: &Job) -> impl Iterator<Item = String> {
    let entries = job.options().inputs.iter().flat_map(|input| WalkDir::new(job.base().join(input))).flatten();
    let target = |link: DirEntry| Some(link.path().parent()?.join(fs::read_link(link.path()).ok()?));
    let targets = entries.filter(DirEntry::path_is_symlink).filter_map(target);
    targets.map(|target| made_absolute(target).display().to_string())
}

/// A target already starts with the job's base, so it must not be joined to a relative base a second time.
fn made_absolute(target: PathBuf) -> PathBuf {
    std::path::absolute(&target).unwrap_or(target)
}
