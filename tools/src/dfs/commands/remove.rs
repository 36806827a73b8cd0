//! `dfs rm`, `undelete` and `trash`.

use std::collections::HashSet;
use std::io::Write;
use std::time::{Duration, SystemTime};

use anyhow::ensure;
use chunkmill_common::units;
use chunkmill_dfs::{Client, DfsPath, Entry, Error, Hidden, Refusal, Removal, Timestamp};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::list;
use crate::cli::{Stdout, note, print_json, table};
use crate::dfs::remote::{self, folders_above};
use crate::dfs::transfer::REQUESTS_AT_ONCE;

/// Move files or folders to the trash
///
/// "dfs undelete" brings them back until the cluster's "trash-for" has passed.
#[derive(clap::Args)]
pub struct RmArgs {
    /// Take folders with all that they hold
    #[arg(short, long, short_alias = 'R')]
    recursive: bool,
    /// Accept a path that does not exist, or a pattern that matches nothing
    #[arg(short, long)]
    force: bool,
    /// Take only what has not changed for so long, such as 30d; a folder goes only if all in it does
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration)]
    older_than: Option<Duration>,
    /// Print what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// Remove for good, and free the space now
    #[arg(long)]
    skip_trash: bool,
    /// Paths or patterns
    #[arg(required = true, value_parser = remote::absolute)]
    path: Vec<String>,
}

impl RmArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let before = |age| SystemTime::now().checked_sub(age).map_or_else(Timestamp::default, Timestamp::from);
        let limit = self.older_than.map(before);
        let mut removals = Vec::new();
        for pattern in &self.path {
            let entries =
                if self.force { remote::any_matches(client, pattern).await } else { client.glob(pattern).await }?;
            for entry in entries {
                removals.extend(self.choose(client, entry, limit).await?);
            }
        }
        let removals = outermost(removals);
        if self.dry_run {
            let mut out = Stdout::default();
            removals.iter().try_for_each(|path| writeln!(out, "{}", list::shown(path)))?;
            return Ok(out.flush()?);
        }
        let removal = Removal::default().recursive(self.recursive).skip_trash(self.skip_trash).unchanged_since(limit);
        let remove = async |path| match client.remove(path, removal).await {
            Err(error) if self.force && error.is_not_found() => Ok(()),
            Err(Error::Refused(Refusal::Changed(place))) => {
                note(format_args!("{place} has just changed, and stays"));
                Ok(())
            }
            removed => removed,
        };
        Ok(stream::iter(&removals).map(remove).buffer_unordered(REQUESTS_AT_ONCE).try_collect().await?)
    }

    async fn choose(&self, client: &Client, top: Entry, limit: Option<Timestamp>) -> anyhow::Result<Vec<DfsPath>> {
        ensure!(self.recursive || !top.is_folder(), Refusal::NotRecursive(top.path.into()));
        let Some(limit) = limit else {
            ensure!(!top.path.is_root(), Refusal::Root);
            return Ok(vec![top.path]);
        };
        let below = if top.is_folder() { client.walk(&top.path, Hidden::Include).await? } else { Vec::new() };
        Ok(unchanged_since(below.into_iter().chain([top]).map(|entry| (entry.path, entry.modified)), limit))
    }
}

/// The paths in which nothing, at any depth, has changed since `limit`.
fn unchanged_since(entries: impl Iterator<Item = (DfsPath, Timestamp)>, limit: Timestamp) -> Vec<DfsPath> {
    let (old, new): (Vec<_>, Vec<_>) = entries.partition(|(_, modified)| *modified < limit);
    let in_use: HashSet<_> = new.iter().flat_map(|(path, _)| folders_above(path)).collect();
    old.into_iter().map(|(path, _)| path).filter(|path| !path.is_root() && !in_use.contains(path)).collect()
}

/// Without repeats, or paths that go with a folder above them.
fn outermost(mut paths: Vec<DfsPath>) -> Vec<DfsPath> {
    paths.sort();
    paths.dedup();
    let is_outermost = |path: &&DfsPath| folders_above(path).all(|folder| paths.binary_search(&folder).is_err());
    paths.iter().filter(is_outermost).cloned().collect()
}

/// Bring back the latest version of something removed or overwritten
///
/// It never overwrites: if the name is in use, move that away first.
#[derive(clap::Args)]
pub struct UndeleteArgs {
    /// Where it was
    #[arg(required = true, value_parser = remote::absolute)]
    path: Vec<String>,
}

impl UndeleteArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        for path in &self.path {
            client.undelete(&DfsPath::parse(path)?).await?;
        }
        Ok(())
    }
}

/// List or empty the trash
#[derive(clap::Subcommand)]
pub enum Trash {
    /// List what "dfs undelete" can bring back
    Ls {
        /// Print one JSON document
        #[arg(long)]
        json: bool,
    },
    /// Remove everything in the trash for good, and the programs and files that ended jobs keep for replay
    Empty,
}

impl Trash {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let Self::Ls { json } = self else { return Ok(client.empty_trash().await?) };
        let trash = client.trash().await?;
        if json {
            let entries = trash.iter().map(|entry| {
                json!({
                    "path": entry.path, "type": list::kind_name(entry.kind), "size": entry.usage.bytes,
                    "removed": units::time(entry.removed), "expires": units::time(entry.expires),
                })
            });
            return print_json(&entries.collect::<Vec<_>>());
        }
        if trash.is_empty() {
            return Ok(());
        }
        let rows = trash.iter().map(|entry| {
            let (kind, size) = (list::kind_name(entry.kind).to_owned(), units::size(entry.usage.bytes));
            [units::time(entry.removed), units::time(entry.expires), kind, size, list::shown(&entry.path)]
        });
        let heading = ["REMOVED", "EXPIRES", "TYPE", "SIZE", "PATH"].map(String::from);
        Ok(Stdout::line(table(b"<<<><", [heading].into_iter().chain(rows)))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_folder_goes_whole_unless_something_deep_in_it_is_new() {
        let tree = [("/", 1), ("/a", 1), ("/a/x", 1), ("/b", 1), ("/b/c", 1), ("/b/c/new", 9), ("/b/c/old", 1)];
        let entries = tree.iter().map(|&(path, time)| (path.parse().unwrap(), Timestamp::from_unix_ms(time)));
        let removals = outermost(unchanged_since(entries, Timestamp::from_unix_ms(5)));
        assert_eq!(removals.iter().map(DfsPath::as_str).collect::<Vec<_>>(), ["/a", "/b/c/old"]);
    }
}
