//! `dfs sync`: copies the files of a folder that another lacks or holds differently, into the DFS or out of it.

mod compare;
mod report;
mod to_dfs;
mod to_local;

use std::path::{Path, PathBuf};

use chunkmill_dfs::{Client, DfsPath};

use self::report::SyncOptions;
use crate::cli::Stop;
use crate::dfs::remote;

/// Upload or download a folder's new and changed files, and skip the rest
///
/// Files are compared by a 128-bit hash of their content. Each file, or batch of small files, appears as soon as it has
/// arrived, so running this again resumes the work. Files that differ are replaced, and nothing else is removed without
/// --delete. What is replaced or removed in the DFS goes to the trash; a local folder has none.
#[derive(clap::Args)]
pub struct SyncArgs {
    /// Copy from a DFS folder to a local one
    #[arg(long)]
    download: bool,
    /// How many copies to keep of what is sent [default: the cluster's "replicas"]
    #[arg(long, value_name = "N", value_parser = remote::copies(), conflicts_with = "download")]
    replicas: Option<u8>,
    #[command(flatten)]
    options: SyncOptions,
    /// A local folder, or with --download a DFS folder
    #[arg(value_parser = crate::cli::local_path())]
    from: PathBuf,
    /// A DFS folder, or with --download a local folder; it is made if it is missing
    #[arg(value_parser = crate::cli::local_path())]
    to: PathBuf,
}

impl SyncArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let Self { download, replicas, options, from, to } = self;
        let report = if download {
            let folder = dfs_folder(&from, "with --download, it comes first")?;
            to_local::sync(client, &folder, &to, options).await?
        } else {
            let folder = dfs_folder(&to, "to copy to a local folder, add --download")?;
            to_dfs::sync(client, &from, &folder, replicas, options).await?
        };
        report.print(options)
    }
}

fn dfs_folder(typed: &Path, hint: &str) -> anyhow::Result<DfsPath> {
    match remote::absolute(&typed.to_string_lossy()) {
        Ok(_) => remote::dfs_path(typed),
        Err(problem) => Err(Stop::Usage(format!("{} is not a DFS folder ({hint}): {problem}", typed.display())).into()),
    }
}
