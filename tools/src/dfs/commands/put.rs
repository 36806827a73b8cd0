//! `dfs put`. Trees are built in a hold and then renamed into place, so that a put that fails leaves nothing.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use chunkmill_common::shell::quote;
use chunkmill_dfs::{Client, DfsPath, EntryKind, HoldId, WriteOptions};
use chunkmill_dfs_client::BatchExt;

use crate::cli::{Interrupts, Stop};
use crate::dfs::local_tree::{self, STANDARD_INPUT};
use crate::dfs::merge_plan::{self, CopyItem};
use crate::dfs::naming::{self, CopySource};
use crate::dfs::remote::{self, dfs_path};
use crate::dfs::upload::{self, CLEANUP_LIMIT, Uploader};
use crate::dfs::{quota_check, transfer};

/// How long the files of a put that was killed take up space.
const HOLD_LIFETIME: Duration = Duration::from_secs(600);
const IF_INTERRUPTED: &str = "no part of a file is left behind";

/// Copy local files, folders or standard input into the DFS
///
/// Targets are named as cp names them, and parent folders are made. Nothing appears until everything has been sent;
/// for an upload that can be resumed, use "dfs sync". Symbolic links are followed. Small files are packed into
/// shared chunks.
#[derive(clap::Args)]
pub struct PutArgs {
    /// Take folders with all that they hold
    #[arg(short, long, short_alias = 'R')]
    recursive: bool,
    /// Replace files that exist; they go to the trash
    #[arg(short, long)]
    force: bool,
    /// How many copies to keep [default: the cluster's "replicas"]
    #[arg(long, value_name = "N", value_parser = remote::copies())]
    replicas: Option<u8>,
    /// What to copy; - is standard input
    #[arg(required = true, value_parser = crate::cli::local_path())]
    local: Vec<PathBuf>,
    /// The new name, or a folder to copy into; one that ends in / is made if it is missing
    #[arg(value_parser = remote::absolute)]
    path: String,
}

impl PutArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let items = self.items(client).await?;
        self.plan(client, &items).await?;
        let options = WriteOptions::default().replicas(self.replicas);
        let progress = upload::progress(&items);
        if let [file @ CopyItem { kind: EntryKind::File, .. }] = &items[..] {
            let options = options.if_exists(remote::if_exists(self.force));
            return Uploader { client, hold: None, options, progress: &progress }
                .send_alone(file, IF_INTERRUPTED)
                .await;
        }
        quota_check::check(client, &items).await?;
        let mut interrupts = Interrupts::catch()?;
        let hold = client.create_hold(HOLD_LIFETIME).await?;
        let uploader = Uploader { client, hold: Some(hold), options, progress: &progress };
        let send_all = transfer::for_each(upload::batches(&items), async |files| uploader.send(&files).await);
        let mut result = interrupts.guard(IF_INTERRUPTED, renewing(client, hold, send_all)).await;
        if result.is_ok() {
            result = renewing(client, hold, self.publish(client, hold, &items)).await;
        }
        let _ = tokio::time::timeout(CLEANUP_LIMIT, client.drop_hold(hold)).await;
        result
    }

    async fn items(&self, client: &Client) -> anyhow::Result<Vec<CopyItem<PathBuf>>> {
        let source = |path: &PathBuf| Ok(CopySource { path: path.clone(), kind: local_tree::kind_at(path)? });
        let sources = self.local.iter().map(source).collect::<anyhow::Result<Vec<_>>>()?;
        naming::refuse_folders(&sources, self.recursive)?;
        let targets = remote::targets(client, &sources, &self.path).await?;
        let as_typed = DfsPath::parse(&self.path)?;
        let mut items = Vec::new();
        for (source, target) in sources.iter().zip(&targets) {
            let inside = target != Path::new(as_typed.as_str());
            if inside && source.path.as_os_str() == STANDARD_INPUT {
                bail!(Stop::Usage(format!("standard input has no name to take in the folder {as_typed}; name a file")));
            }
            let tree = local_tree::scan(&source.path, target)?;
            if inside && source.is_folder() && sources.len() == 1 && !naming::names_a_folder(self.path.as_ref()) {
                refuse_repeat(client, source, &tree, &as_typed).await?;
            }
            items.extend(tree);
        }
        Ok(items)
    }

    async fn plan<'a>(
        &self,
        client: &Client,
        items: &'a [CopyItem<PathBuf>],
    ) -> anyhow::Result<Vec<&'a CopyItem<PathBuf>>> {
        merge_plan::plan(items, self.force, async |paths| remote::kinds_at(client, paths).await).await
    }

    /// Plans anew, since the targets may have changed while the files were sent.
    async fn publish(&self, client: &Client, hold: HoldId, items: &[CopyItem<PathBuf>]) -> anyhow::Result<()> {
        let steps = self.plan(client, items).await?;
        let paths = steps.iter().map(|item| dfs_path(&item.target)).collect::<anyhow::Result<Vec<_>>>()?;
        Ok(client.publish(hold, &paths, remote::if_exists(self.force)).await?)
    }
}

/// Once `put -r corpus /corpus` has made the folder, the same words mean "into it", which is hardly ever meant. Such a
/// repeat is recognised by the folder having the source's name, or holding every name that the source holds.
async fn refuse_repeat(
    client: &Client,
    source: &CopySource,
    tree: &[CopyItem<PathBuf>],
    folder: &DfsPath,
) -> anyhow::Result<()> {
    let mut repeat = source.name().is_some_and(|name| name.to_str() == folder.name());
    if !repeat {
        for name in tree.iter().filter(|item| item.depth == 1).filter_map(|item| item.target.file_name()?.to_str()) {
            repeat = client.try_stat(folder.join(name)?).await?.is_some();
            if !repeat {
                break;
            }
        }
    }
    let (local, remote) = (quote(&source.path.to_string_lossy()), quote(folder.as_str()));
    ensure!(
        !repeat,
        "{folder} already exists, so this would put a second copy in {}; bring it up to date with \"dfs sync {local} \
         {remote}\", or write {remote}/ if you mean that",
        tree[0].target.display()
    );
    Ok(())
}

async fn renewing(client: &Client, hold: HoldId, work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let renew = async {
        loop {
            tokio::time::sleep(HOLD_LIFETIME / 4).await;
            client.renew_hold(hold, HOLD_LIFETIME).await.context("cannot keep what has been sent")?;
        }
    };
    tokio::select! {
        result = work => result,
        result = renew => result,
    }
}
