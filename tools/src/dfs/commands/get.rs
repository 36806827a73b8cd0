//! `dfs get` and `getmerge`. Both write into a hidden folder beside the target and rename when all has arrived.

use std::collections::HashSet;
use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use chunkmill_common::durable::{SyncPlan, WriteBehind};
use chunkmill_dfs::{Client, Entry, EntryKind, Hidden};

use super::show;
use crate::cli::{Interrupts, Progress};
use crate::dfs::download::{Download, fetch};
use crate::dfs::file_version::FileVersion;
use crate::dfs::local_target::{StagingFolder, cannot_write, check_parent, is_stream, kind_at, make_file};
use crate::dfs::merge_plan::{self, CopyItem};
use crate::dfs::transfer::{self, StreamedBytes};
use crate::dfs::{batch, naming, remote};

const IF_INTERRUPTED: &str = "nothing was written";

/// Copy files or folders out of the DFS
///
/// Targets are named as cp names them. LOCAL appears whole or not at all.
#[derive(clap::Args)]
pub struct GetArgs {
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
    #[arg(value_parser = crate::cli::local_path())]
    local: PathBuf,
}

/// Join the files under a folder, such as a job's output, into one local file
///
/// Files are taken in the byte order of their paths. Names that start with _ or a dot are passed over, but not
/// partitions such as _day=1.
#[derive(clap::Args)]
pub struct GetMergeArgs {
    /// Replace LOCAL if it exists
    #[arg(short, long)]
    force: bool,
    /// A folder or a pattern
    #[arg(value_parser = remote::absolute)]
    dir: String,
    /// The file to make; - is standard output
    #[arg(value_parser = crate::cli::local_path())]
    local: PathBuf,
}

impl GetArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        if is_stream(&self.local) {
            return write_to_stream(client, &FileVersion::of_matches(client, &self.path).await?, &self.local).await;
        }
        let items = self.items(client).await?;
        self.plan(&items).await?;
        let (folders, files): (Vec<_>, Vec<_>) = items.iter().partition(|item| item.kind == EntryKind::Folder);
        let entries: Vec<_> = files.iter().map(|file| file.source.entry.clone()).collect();
        let versions = FileVersion::of_all(client, &entries).await?;

        let mut interrupts = Interrupts::catch()?;
        let mut staging = StagingFolder::beside(&self.local)?;
        for folder in folders {
            staging.make_folder(&folder.source.staged).with_context(|| cannot_write(&folder.target))?;
        }
        let progress = Progress::bytes(Some(total_size(&versions)));
        let syncs = SyncPlan::of(&files);
        let downloads = files.into_iter().zip(&versions).map(|(item, version)| Download {
            version: &version.file,
            staged: &item.source.staged,
            target: &item.target,
        });
        let batches = batch::group(downloads, |file| (file.version.length, 0));
        let fetch_all = async {
            transfer::for_each(batches, async |files| fetch(client, &files, &staging, syncs, &progress).await).await?;
            staging.finish_syncs(syncs).await
        };
        interrupts.guard(IF_INTERRUPTED, fetch_all).await?;
        // The targets may have changed while the files were fetched.
        let steps = self.plan(&items).await?;
        staging.publish(steps.iter().map(|item| (item.source.staged.as_path(), item.target.as_path())))
    }

    async fn plan<'a>(&self, items: &'a [CopyItem<Staged>]) -> anyhow::Result<Vec<&'a CopyItem<Staged>>> {
        merge_plan::plan(items, self.force, async |paths| paths.iter().map(|path| kind_at(path)).collect()).await
    }

    async fn items(&self, client: &Client) -> anyhow::Result<Vec<CopyItem<Staged>>> {
        let (entries, sources) = remote::sources(client, &self.path).await?;
        naming::refuse_folders(&sources, self.recursive)?;
        if !naming::names_a_folder(&self.local) {
            check_parent(&self.local)?;
        }
        let plain: PathBuf = self.local.components().collect();
        let targets = naming::targets(&sources, &self.local, kind_at(&plain)?)?;
        let mut items = Vec::new();
        for (number, (entry, top)) in entries.into_iter().zip(targets).enumerate() {
            let staging = |CopyItem { source, target, kind, size, depth }: CopyItem<Entry>| {
                let below = target.iter().skip(top.iter().count());
                let staged = [number.to_string().as_ref()].into_iter().chain(below).collect();
                CopyItem { source: Staged { entry: source, staged }, target, kind, size, depth }
            };
            items.extend(remote::tree(client, entry, top.clone()).await?.into_iter().map(staging));
        }
        Ok(items)
    }
}

struct Staged {
    entry: Entry,
    /// Where it waits in the hidden folder.
    staged: PathBuf,
}

impl GetMergeArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let mut files = Vec::new();
        for top in client.glob(&self.dir).await? {
            let found = if top.is_folder() { client.walk(&top.path, Hidden::Skip).await? } else { vec![top] };
            files.extend(found.into_iter().filter(|entry| !entry.is_folder()));
        }
        let mut seen = HashSet::new();
        files.retain(|file| seen.insert(file.path.clone()));
        let versions = FileVersion::of_all(client, &files).await?;
        if is_stream(&self.local) {
            return write_to_stream(client, &versions, &self.local).await;
        }
        let is_folder = naming::names_a_folder(&self.local) || self.local.is_dir();
        ensure!(!is_folder, "{} is a folder, and a file is needed there; name a file in it", self.local.display());
        check_parent(&self.local)?;
        let check_target = || merge_plan::check_target(&self.local, EntryKind::File, kind_at(&self.local)?, self.force);
        check_target()?;
        let mut interrupts = Interrupts::catch()?;
        let (staging, staged) = (StagingFolder::beside(&self.local)?, Path::new("merged"));
        let file = make_file(&staging.path_of(staged)).with_context(|| cannot_write(&self.local))?;
        let progress = Progress::bytes(Some(total_size(&versions)));
        interrupts.guard(IF_INTERRUPTED, save(client, &versions, file, &self.local, &progress)).await?;
        check_target()?;
        staging.publish([(staged, self.local.as_path())])
    }
}

fn total_size(versions: &[FileVersion]) -> u64 {
    versions.iter().map(|version| version.file.length).sum()
}

/// Writes the files one after another into a stream.
async fn write_to_stream(client: &Client, versions: &[FileVersion<'_>], stream: &Path) -> anyhow::Result<()> {
    if stream.as_os_str() == "-" {
        return show::print(FileVersion::joined(client, versions)).await;
    }
    let out = File::options().append(true).open(stream).with_context(|| cannot_write(stream))?;
    let progress = Progress::bytes(Some(total_size(versions)));
    let write = |pieces: StreamedBytes| pieces.write_to(BufWriter::with_capacity(64 << 10, out));
    let written = transfer::pump(FileVersion::joined(client, versions), |bytes| progress.inc(bytes), write).await?;
    written.with_context(|| cannot_write(stream))
}

/// Writes the files one after another into `out`, and syncs it.
async fn save(
    client: &Client,
    versions: &[FileVersion<'_>],
    out: File,
    target: &Path,
    progress: &Progress,
) -> anyhow::Result<()> {
    let write = move |pieces: StreamedBytes| {
        let mut out = WriteBehind::new(out);
        pieces.write_to(BufWriter::with_capacity(64 << 10, &mut out)).and_then(|()| out.file().sync_all())
    };
    let written = transfer::pump(FileVersion::joined(client, versions), |bytes| progress.inc(bytes), write).await?;
    written.with_context(|| cannot_write(target))
}
