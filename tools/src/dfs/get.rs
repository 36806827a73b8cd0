//! `dfs get` and `getmerge`. Both write into a hidden folder beside the target and rename when all has arrived.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use chunkmill_dfs::{Client, Entry, EntryKind, Hidden};

use super::local_target::{Stage, cannot_write, check_parent, is_stream, kind_at};
use super::merge::{self, Item};
use super::version::Version;
use super::{naming, remote, transfer};
use crate::cli::{Interrupts, Progress, Stdout};

const LEAVES: &str = "nothing was written";

/// Copy files or folders out of the DFS
///
/// Targets are named as cp names them. LOCAL appears whole or not at all.
#[derive(clap::Args)]
pub struct Get {
    /// Take folders with all that they hold
    #[arg(short, long, short_alias = 'R')]
    recursive: bool,
    /// Replace local files that exist
    #[arg(short, long)]
    force: bool,
    /// What to copy: paths or patterns
    #[arg(required = true, value_parser = remote::absolute)]
    path: Vec<String>,
    /// The new name, or a folder to copy into; one that ends in / is made if it is missing; - is standard output
    local: PathBuf,
}

/// Join the files under a folder, such as a job's output, into one local file
///
/// Files are taken in the byte order of their paths. Names that start with _ or a dot are passed over.
#[derive(clap::Args)]
pub struct GetMerge {
    /// Replace LOCAL if it exists
    #[arg(short, long)]
    force: bool,
    /// A folder or a pattern
    #[arg(value_parser = remote::absolute)]
    dir: String,
    /// The file to make; - is standard output
    local: PathBuf,
}

impl Get {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        if is_stream(&self.local) {
            return pour(&Version::of_matches(client, &self.path).await?, &self.local).await;
        }
        let items = self.items(client).await?;
        self.plan(&items).await?;
        let (folders, files): (Vec<_>, Vec<_>) = items.iter().partition(|item| item.kind == EntryKind::Folder);
        let entries: Vec<_> = files.iter().map(|file| file.source.entry.clone()).collect();
        let versions = Version::of_all(client, &entries).await?;

        let mut interrupts = Interrupts::catch()?;
        let mut stage = Stage::beside(&self.local)?;
        for folder in folders {
            stage.make_folder(&folder.source.staged).with_context(|| cannot_write(&folder.target))?;
        }
        let progress = Progress::bytes(Some(total_size(&versions)));
        let size = |(_, version): &(_, &Version)| version.file.length;
        let fetch_all = transfer::for_each(files.into_iter().zip(&versions), size, async |(item, version)| {
            let file = stage.make_file(&item.source.staged).with_context(|| cannot_write(&item.target))?;
            save(std::slice::from_ref(version), file, &item.target, &progress).await
        });
        interrupts.guard(LEAVES, fetch_all).await?;
        // The targets may have changed while the files were fetched.
        let steps = self.plan(&items).await?;
        stage.publish(steps.iter().map(|item| (item.source.staged.as_path(), item.target.as_path())))
    }

    async fn plan<'a>(&self, items: &'a [Item<Staged>]) -> anyhow::Result<Vec<&'a Item<Staged>>> {
        merge::plan(items, self.force, async |path| kind_at(path)).await
    }

    async fn items(&self, client: &Client) -> anyhow::Result<Vec<Item<Staged>>> {
        let (entries, sources) = remote::sources(client, &self.path).await?;
        naming::refuse_folders(&sources, self.recursive)?;
        if !naming::names_a_folder(&self.local) {
            check_parent(&self.local)?;
        }
        let plain: PathBuf = self.local.components().collect();
        let targets = naming::targets(&sources, &self.local, kind_at(&plain)?)?;
        let mut items = Vec::new();
        for (number, (entry, top)) in entries.into_iter().zip(targets).enumerate() {
            let stage = |Item { source, target, kind, size, depth }: Item<Entry>| {
                let below = target.iter().skip(top.iter().count());
                let staged = [number.to_string().as_ref()].into_iter().chain(below).collect();
                Item { source: Staged { entry: source, staged }, target, kind, size, depth }
            };
            items.extend(remote::tree(client, entry, top.clone()).await?.into_iter().map(stage));
        }
        Ok(items)
    }
}

struct Staged {
    entry: Entry,
    /// Where it waits in the hidden folder.
    staged: PathBuf,
}

impl GetMerge {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let mut files = Vec::new();
        for top in client.glob(&self.dir).await? {
            files.extend(client.walk(&top.path, Hidden::Skip).await?.into_iter().filter(|entry| !entry.is_folder()));
        }
        let versions = Version::of_all(client, &files).await?;
        if is_stream(&self.local) {
            return pour(&versions, &self.local).await;
        }
        let is_folder = naming::names_a_folder(&self.local) || self.local.is_dir();
        ensure!(!is_folder, "{} is a folder, and a file is needed there; name a file in it", self.local.display());
        check_parent(&self.local)?;
        let check_room = || merge::check_room(&self.local, EntryKind::File, kind_at(&self.local)?, self.force);
        check_room()?;
        let mut interrupts = Interrupts::catch()?;
        let (stage, staged) = (Stage::beside(&self.local)?, Path::new("merged"));
        let file = stage.make_file(staged).with_context(|| cannot_write(&self.local))?;
        let progress = Progress::bytes(Some(total_size(&versions)));
        interrupts.guard(LEAVES, save(&versions, file, &self.local, &progress)).await?;
        check_room()?;
        stage.publish([(staged, self.local.as_path())])
    }
}

fn total_size(versions: &[Version]) -> u64 {
    versions.iter().map(|version| version.file.length).sum()
}

/// Writes the files one after another into a stream.
async fn pour(versions: &[Version<'_>], stream: &Path) -> anyhow::Result<()> {
    if stream.as_os_str() == "-" {
        for version in versions {
            transfer::pump(version.whole(), drop, |pieces| pieces.write_to(Stdout::default())).await??;
        }
        return Ok(());
    }
    let out = File::options().append(true).open(stream).with_context(|| cannot_write(stream))?;
    join(versions, &out, stream, &Progress::bytes(Some(total_size(versions)))).await
}

/// Writes the files one after another into `out`, and syncs it.
async fn save(versions: &[Version<'_>], out: File, target: &Path, progress: &Progress) -> anyhow::Result<()> {
    join(versions, &out, target, progress).await?;
    tokio::task::spawn_blocking(move || out.sync_all()).await?.with_context(|| cannot_write(target))
}

async fn join(versions: &[Version<'_>], out: &File, target: &Path, progress: &Progress) -> anyhow::Result<()> {
    for version in versions {
        progress.set_message(version.file.path.to_string());
        let out = out.try_clone()?;
        let written = transfer::pump(version.whole(), |bytes| progress.inc(bytes), |pieces| pieces.write_to(out));
        written.await?.with_context(|| cannot_write(target))?;
    }
    Ok(())
}
