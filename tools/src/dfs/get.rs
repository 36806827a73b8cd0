//! `dfs get` and `getmerge`. Both write into a hidden folder beside the target and rename when all has arrived.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use chunkmill_dfs::{Client, DfsPath, EntryKind, Hidden, Reader};
use tempfile::TempDir;

use super::merge::{self, Item};
use super::{local_tree, naming, remote, transfer};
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
            let files = remote::expand_to_files(client, &self.path).await?;
            return join(client, files.into_iter().map(|file| (file.path, file.size)).collect(), &self.local).await;
        }
        let items = self.items(client).await?;
        merge::plan(&items, self.force, async |path| kind_at(path)).await?;
        let mut interrupts = Interrupts::catch()?;
        let stage = stage_for(&self.local)?;
        let staged = |item: &Item<Staged>| stage.path().join(&item.source.staged);
        let cannot_write = |item: &Item<Staged>| format!("cannot write {}", item.target.display());
        let (folders, files): (Vec<_>, Vec<_>) = items.iter().partition(|item| item.kind == EntryKind::Folder);
        for folder in folders {
            fs::create_dir(staged(folder)).with_context(|| cannot_write(folder))?;
        }
        let progress = Progress::bytes(Some(items.iter().map(|item| item.size).sum()));
        let fetch_all = transfer::for_each(files, async |item| {
            progress.set_message(item.source.path.to_string());
            let file = File::create(staged(item)).with_context(|| cannot_write(item))?;
            fetch(client.open(&item.source.path).await?, file, &progress).await?.with_context(|| cannot_write(item))
        });
        interrupts.guard(LEAVES, fetch_all).await?;
        // The targets may have changed while the files were fetched.
        for item in merge::plan(&items, self.force, async |path| kind_at(path)).await? {
            publish(&staged(item), &item.target)?;
        }
        Ok(())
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
            let stage = |Item { source, target, kind, size, depth }: Item<DfsPath>| {
                let below = target.iter().skip(top.iter().count());
                let staged = [number.to_string().as_ref()].into_iter().chain(below).collect();
                Item { source: Staged { path: source, staged }, target, kind, size, depth }
            };
            items.extend(remote::tree(client, entry, top.clone()).await?.into_iter().map(stage));
        }
        Ok(items)
    }
}

struct Staged {
    path: DfsPath,
    /// Where it waits in the hidden folder.
    staged: PathBuf,
}

impl GetMerge {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let mut files = Vec::new();
        for top in client.glob(&self.dir).await? {
            let below = client.walk(&top.path, Hidden::Skip).await?.into_iter();
            files.extend(below.filter(|entry| !entry.is_folder()).map(|file| (file.path, file.size)));
        }
        if is_stream(&self.local) {
            return join(client, files, &self.local).await;
        }
        let is_folder = naming::names_a_folder(&self.local) || self.local.is_dir();
        ensure!(!is_folder, "{} is a folder, and a file is needed there; name a file in it", self.local.display());
        check_parent(&self.local)?;
        let check_room = || merge::check_room(&self.local, EntryKind::File, kind_at(&self.local)?, self.force);
        check_room()?;
        let mut interrupts = Interrupts::catch()?;
        let stage = stage_for(&self.local)?;
        let staged = stage.path().join("merged");
        interrupts.guard(LEAVES, join(client, files, &staged)).await?;
        check_room()?;
        publish(&staged, &self.local)
    }
}

/// Writes the files, each given with its size, one after another.
async fn join(client: &Client, files: Vec<(DfsPath, u64)>, target: &Path) -> anyhow::Result<()> {
    if target.as_os_str() == "-" {
        for (path, _) in files {
            transfer::pump(client.open(path).await?, drop, |pieces| pieces.write_to(Stdout::default())).await??;
        }
        return Ok(());
    }
    let cannot_write = || format!("cannot write {}", target.display());
    let out = File::create(target).with_context(cannot_write)?;
    let progress = Progress::bytes(Some(files.iter().map(|(_, size)| size).sum()));
    for (path, _) in files {
        fetch(client.open(path).await?, out.try_clone()?, &progress).await?.with_context(cannot_write)?;
    }
    Ok(())
}

async fn fetch(reader: Reader, file: File, progress: &Progress) -> anyhow::Result<io::Result<()>> {
    transfer::pump(reader, |bytes| progress.inc(bytes), |pieces| pieces.write_to(file)).await
}

/// Whether it is standard output, a pipe or a device: something to write into, and never to replace.
fn is_stream(path: &Path) -> bool {
    path.as_os_str() == "-" || fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// A link to nothing counts as a file.
fn kind_at(path: &Path) -> anyhow::Result<Option<EntryKind>> {
    match fs::metadata(path).or_else(|_| fs::symlink_metadata(path)) {
        Ok(found) => Ok(Some(local_tree::kind_of(&found))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot write {}", path.display())),
    }
}

pub fn check_parent(target: &Path) -> anyhow::Result<()> {
    let Some(parent) = target.parent().filter(|parent| !parent.as_os_str().is_empty()) else { return Ok(()) };
    ensure!(
        parent.is_dir(),
        "cannot write {}: there is no folder {}; make it first",
        target.display(),
        parent.display()
    );
    Ok(())
}

/// In the nearest folder that exists, which is on the file system that the target will be on.
fn stage_for(target: &Path) -> anyhow::Result<TempDir> {
    let folder = target.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new("."));
    let stage = tempfile::Builder::new().prefix(".dfs-get-").tempdir_in(folder);
    stage.map_err(|error| anyhow::anyhow!("cannot write in {}: {}", folder.display(), error.kind()))
}

fn publish(staged: &Path, target: &Path) -> anyhow::Result<()> {
    let parents = target.parent().map_or(Ok(()), fs::create_dir_all);
    parents.and_then(|()| fs::rename(staged, target)).with_context(|| format!("cannot write {}", target.display()))
}
