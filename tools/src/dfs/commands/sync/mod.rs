//! `dfs sync`: copies the files of a folder that another lacks or holds differently, into the DFS or out of it.

mod compare;
mod report;
mod s3;
mod to_dfs;
mod to_local;

use std::path::{Path, PathBuf};

use chunkmill_dfs::{Client, DfsPath};
use chunkmill_dfs_protocol::uri;
use chunkmill_mapreduce_protocol::outside::{S3_SCHEME, location};

use self::report::SyncOptions;
use crate::cli::Stop;
use crate::dfs::remote;

/// Upload or download a folder's new and changed files, and skip the rest
///
/// Files are compared by a 128-bit hash of their content. Each file, or batch of small files, appears as soon as it has
/// arrived, so running this again resumes the work. Files that differ are replaced, and nothing else is removed without
/// --delete. What is replaced or removed in the DFS goes to the trash; a local folder has none.
///
/// If FROM or TO is s3://bucket/prefix, the other is a DFS folder, and the nodes copy side by side.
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
    /// A local folder or s3://bucket/prefix; a DFS folder with --download, or if TO is in S3
    from: PathBuf,
    /// A DFS folder, or with --download a local folder, or s3://bucket/prefix; it is made if it is missing
    to: PathBuf,
}

impl SyncArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let Self { download, replicas, options, from, to } = self;
        let report = if let Some(uri) = s3_folder(&from)? {
            s3::sync(client, &dfs_folder(&to, "S3 is synced with the DFS")?, &uri, (true, replicas), options).await?
        } else if let Some(uri) = s3_folder(&to)? {
            if replicas.is_some() {
                return Err(Stop::Usage("--replicas is only for files that are sent to the DFS".into()).into());
            }
            s3::sync(client, &dfs_folder(&from, "S3 is synced with the DFS")?, &uri, (false, None), options).await?
        } else if download {
            let folder = dfs_folder(&from, "with --download, it comes first")?;
            to_local::sync(client, &folder, &to, options).await?
        } else {
            let folder = dfs_folder(&to, "to copy to a local folder, add --download")?;
            to_dfs::sync(client, &from, &folder, replicas, options).await?
        };
        report.print(options)
    }
}

/// `None` for a path. Any other URI is refused.
fn s3_folder(typed: &Path) -> Result<Option<String>, Stop> {
    let typed = typed.to_string_lossy();
    let found = location::normalise(&typed).and_then(|uri| match uri.filter(|uri| uri.starts_with(S3_SCHEME)) {
        None => uri::refuse(&typed).map(|()| None),
        uri => Ok(uri),
    });
    found.map_err(|why| Stop::Usage(format!("cannot use {typed}: {why}")))
}

fn dfs_folder(typed: &Path, hint: &str) -> anyhow::Result<DfsPath> {
    match remote::absolute(&typed.to_string_lossy()) {
        Ok(_) => remote::dfs_path(typed),
        Err(problem) => Err(Stop::Usage(format!("{} is not a DFS folder ({hint}): {problem}", typed.display())).into()),
    }
}
