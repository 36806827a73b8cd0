//! What a sync is asked for in either direction, and what it says that it has done.

use std::io::Write;
use std::path::PathBuf;

use chunkmill_common::units::{count, size};
use serde_json::json;

use crate::cli::{Stdout, print_json, printable};

#[derive(Clone, Copy, clap::Args)]
pub struct SyncOptions {
    /// Once all has been copied, remove from TO what FROM lacks
    #[arg(long)]
    pub delete: bool,
    /// Print what would be copied and removed, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

/// Its paths are those in the target.
#[derive(Default)]
pub struct SyncReport {
    sent: Vec<PathBuf>,
    sent_bytes: u64,
    pub unchanged: u64,
    /// A folder stands for all that it holds.
    pub deleted: Vec<PathBuf>,
}

impl SyncReport {
    pub fn add_sent(&mut self, target: PathBuf, bytes: u64) {
        self.sent.push(target);
        self.sent_bytes += bytes;
    }

    pub fn print(mut self, options: SyncOptions) -> anyhow::Result<()> {
        self.sent.sort();
        self.deleted.sort();
        let Self { sent, sent_bytes, unchanged, deleted } = self;
        let steps = [("send", &sent), ("delete", &deleted)].into_iter().filter(|_| options.dry_run);
        if options.json {
            let mut document = json!({ "sent": sent.len(), "sent_bytes": sent_bytes, "unchanged": unchanged });
            if options.delete {
                document["deleted"] = deleted.len().into();
            }
            for (verb, paths) in steps {
                document[format!("would_{verb}")] = paths.iter().map(|path| path.to_string_lossy()).collect();
            }
            return print_json(&document);
        }
        let mut out = Stdout::default();
        for (verb, paths) in steps {
            paths
                .iter()
                .try_for_each(|path| writeln!(out, "{verb} {}", printable(&path.to_string_lossy(), usize::MAX)))?;
        }
        let mood = if options.dry_run { "would be " } else { "" };
        write!(out, "{} {mood}sent ({}), {unchanged} unchanged", count(sent.len() as u64, "file"), size(sent_bytes))?;
        if options.delete {
            write!(out, ", {} {mood}deleted", deleted.len())?;
        }
        writeln!(out)?;
        Ok(out.flush()?)
    }
}
