//! Finds the paths that a stage's job reads and writes.

use std::path::{Path, PathBuf};

use chunkmill_mapreduce::{Client, Job};
use chunkmill_mapreduce_client::{ClientExt, DFS_PREFIX, JobExt};
use chunkmill_mapreduce_local::resolve_links;
use chunkmill_mapreduce_protocol::outside::location;
use chunkmill_outside::SharedFolders;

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
            may_open: if is_local { job.named_paths() } else { Vec::new() },
            writes: plain(&options.output),
            linked: Vec::new(),
        }
    }
}

/// Notes the outputs that each local stage reads through links. It blocks.
pub(crate) fn follow_local_links(stages: &mut [StagePaths]) {
    let is_path = |typed: &str| location::normalise(typed) == Ok(None);
    let output = |stage: &StagePaths| is_path(stage.writes).then(|| resolve_links(&stage.base.join(stage.writes)));
    let (outputs, folders) = (Vec::from_iter(stages.iter().map(output)), SharedFolders::new(None, Vec::new()));
    for stage in stages {
        let (base, reads) = (resolve_links(stage.base), stage.reads.iter().filter(|typed| is_path(typed)));
        stage.linked = reads.flat_map(|typed| folders.outputs_reached(&base, typed, &outputs)).collect();
    }
}
