//! `dfs mkdir`, `mv` and `cp`, which change names and move no bytes.

use anyhow::ensure;
use chunkmill_dfs::{Client, DfsPath, Entry, EntryKind, Refusal};

use crate::dfs::merge_plan::{self, CopyItem};
use crate::dfs::remote::{self, dfs_path};
use crate::dfs::{naming, quota_check};

/// Make folders
#[derive(clap::Args)]
pub struct MkdirArgs {
    /// Make missing parents too, and accept a folder that exists
    #[arg(short, long)]
    parents: bool,
    #[arg(required = true, value_parser = remote::absolute)]
    path: Vec<String>,
}

impl MkdirArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        for path in self.path.iter().map(|path| DfsPath::parse(path)).collect::<Result<Vec<_>, _>>()? {
            let made = if self.parents { client.make_folders(&path).await } else { client.make_folder(&path).await };
            let lacks_parent = made.as_ref().is_err_and(chunkmill_dfs::Error::is_not_found);
            ensure!(!lacks_parent, "cannot make {path}: the folder above it does not exist; use -p to make that too");
            made?;
        }
        Ok(())
    }
}

/// Move or rename files and folders, each in one step
#[derive(clap::Args)]
pub struct MvArgs {
    /// Replace files that exist; they go to the trash
    #[arg(short, long)]
    force: bool,
    /// Paths or patterns
    #[arg(required = true, value_parser = remote::absolute)]
    source: Vec<String>,
    /// The new name, or a folder to move into; one that ends in / is made if it is missing
    #[arg(value_parser = remote::absolute)]
    target: String,
}

impl MvArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let (entries, sources) = remote::sources(client, &self.source).await?;
        let targets = remote::targets(client, &sources, &self.target).await?;
        let items: Vec<_> = entries.into_iter().zip(targets).map(|(from, to)| remote::item(from, to, 0)).collect();
        let moved: std::collections::HashSet<_> = items.iter().map(|item| &item.source.path).collect();
        for item in &items {
            refuse_overlap(item)?;
            let mut folders = std::iter::successors(item.source.path.parent(), DfsPath::parent);
            if let Some(folder) = folders.find(|folder| moved.contains(folder)) {
                anyhow::bail!("{} lies in {folder}, which is moved too; name only one of them", item.source.path);
            }
            merge_plan::check_target(
                &item.target,
                item.kind,
                remote::kind_at(client, &item.target).await?,
                self.force,
            )?;
        }
        for item in &items {
            client.rename(&item.source.path, dfs_path(&item.target)?, remote::if_exists(self.force)).await?;
        }
        Ok(())
    }
}

/// Copy files and folders within the DFS
///
/// A copy shares its bytes with the original, so it is quick and takes no disk space. A folder that is copied to a new
/// name is a snapshot: it shows the original as it was at one moment.
#[derive(clap::Args)]
pub struct CpArgs {
    /// Take folders with all that they hold
    #[arg(short, long, short_alias = 'R')]
    recursive: bool,
    /// Replace files that exist; they go to the trash
    #[arg(short, long)]
    force: bool,
    /// Paths or patterns
    #[arg(required = true, value_parser = remote::absolute)]
    source: Vec<String>,
    /// The new name, or a folder to copy into; one that ends in / is made if it is missing
    #[arg(value_parser = remote::absolute)]
    target: String,
}

impl CpArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let (entries, sources) = remote::sources(client, &self.source).await?;
        naming::refuse_folders(&sources, self.recursive)?;
        let targets = remote::targets(client, &sources, &self.target).await?;
        let mut items = Vec::new();
        for (entry, target) in entries.into_iter().zip(targets) {
            let top = remote::item(entry.clone(), target.clone(), 0);
            refuse_overlap(&top)?;
            // The master copies a tree by itself, so one is listed only if it has to merge with another.
            if entry.is_folder() && remote::kind_at(client, &target).await? == Some(EntryKind::Folder) {
                items.extend(remote::tree(client, entry, target).await?);
            } else {
                items.push(top);
            }
        }
        let steps = merge_plan::plan(&items, self.force, async |paths| remote::kinds_at(client, paths).await).await?;
        if steps.len() > 1 {
            quota_check::check(client, &items).await?;
        }
        for item in steps {
            client.copy(&item.source.path, dfs_path(&item.target)?, remote::if_exists(self.force)).await?;
        }
        Ok(())
    }
}

fn refuse_overlap(item: &CopyItem<Entry>) -> anyhow::Result<()> {
    let target = dfs_path(&item.target)?;
    ensure!(
        !target.starts_with(&item.source.path),
        Refusal::Overlap { from: (&item.source.path).into(), to: target.into() }
    );
    Ok(())
}
