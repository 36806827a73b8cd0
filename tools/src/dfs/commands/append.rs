//! `dfs append`.

use std::path::PathBuf;

use anyhow::ensure;
use chunkmill_dfs::{Client, DfsPath, EntryKind, IfExists, WriteOptions};

use crate::dfs::upload::{self, Uploader};
use crate::dfs::{local_tree, naming, remote};

const IF_INTERRUPTED: &str = "the record was added whole or not at all, so look at the file before you repeat this";

/// Add a local file or standard input to the end of a file
///
/// The bytes are added whole and exactly once, when all have been read, however many others append at the same time.
/// No line end is added. The file and its folders are made if they are missing.
#[derive(clap::Args)]
pub struct AppendArgs {
    /// How many copies to keep, if this makes the file [default: the cluster's "replicas"]
    #[arg(long, value_name = "N", value_parser = remote::copies())]
    replicas: Option<u8>,
    /// What to add; - is standard input
    #[arg(value_parser = crate::cli::local_path())]
    local: PathBuf,
    /// The file to add it to
    #[arg(value_parser = remote::absolute)]
    path: String,
}

impl AppendArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let is_file = local_tree::kind_at(&self.local)? == EntryKind::File;
        ensure!(is_file, "{} is a folder, and a file is needed; name a file in it", self.local.display());
        ensure!(!naming::names_a_folder(self.path.as_ref()), "{} names a folder; name the file to add to", self.path);
        let record = local_tree::scan(&self.local, DfsPath::parse(&self.path)?.as_str().as_ref())?;
        let options = WriteOptions::default().if_exists(IfExists::Append).replicas(self.replicas);
        let uploader = Uploader { client, hold: None, options, progress: &upload::progress(&record) };
        uploader.send_alone(&record[0], IF_INTERRUPTED).await
    }
}
