//! `dfs ls`, `stat` and `test`.

use std::io::{IsTerminal, Write};

use chunkmill_common::units;
use chunkmill_dfs::{Client, DfsPath, Entry, EntryKind, Hidden};
use chunkmill_parquet::internal::FileSummary;
use serde::Serialize;

use crate::cli::{Stdout, Stop, note, print_json, table};
use crate::dfs::file_version::FileVersion;
use crate::dfs::{parquet, remote};

/// List files, and the contents of folders
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct LsArgs {
    /// Also show the type, copies, size and time of change
    #[arg(short, long)]
    long: bool,
    /// With -l, show sizes such as 1.5 GiB
    #[arg(short, long)]
    human_readable: bool,
    /// List everything below, at any depth
    #[arg(short = 'R', long)]
    recursive: bool,
    /// List folders themselves, not their contents
    #[arg(short, long, conflicts_with = "recursive")]
    directory: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// Print help
    #[arg(long, action = clap::ArgAction::Help)]
    help: (),
    /// Paths or patterns
    #[arg(default_value = "/", value_parser = remote::absolute)]
    path: Vec<String>,
}

#[derive(Serialize)]
struct EntryJson<'a> {
    path: &'a DfsPath,
    r#type: &'static str,
    size: u64,
    modified: String,
    replicas: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    parquet: Option<FileSummary>,
}

impl<'a> From<&'a Entry> for EntryJson<'a> {
    fn from(entry: &'a Entry) -> Self {
        let Entry { path, kind, size, modified, replicas, .. } = entry;
        Self {
            path,
            r#type: kind_name(*kind),
            size: *size,
            modified: units::time(*modified),
            replicas: *replicas,
            parquet: None,
        }
    }
}

pub fn kind_name(kind: EntryKind) -> &'static str {
    match kind {
        EntryKind::File => "file",
        EntryKind::Folder => "folder",
    }
}

/// Anyone may name a file, so on a terminal its control characters are escaped.
pub fn shown(path: &DfsPath) -> String {
    let hazardous = path.as_str().contains(char::is_control) && std::io::stdout().is_terminal();
    if hazardous { format!("{path:?}") } else { path.to_string() }
}

impl LsArgs {
    /// Prints page by page, so that a folder of millions starts at once and needs no memory.
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let tops = remote::expand(client, &self.path).await?;
        let mut out = Stdout::default();
        let mut printed = 0;
        for top in tops {
            if self.directory || !top.is_folder() {
                self.print(&[top], &mut printed, &mut out)?;
                continue;
            }
            let mut after = None;
            loop {
                let page = match self.recursive {
                    true => client.walk_page(&top.path, Hidden::Include, after).await?,
                    false => client.list_page(&top.path, after).await?,
                };
                self.print(&page.items, &mut printed, &mut out)?;
                out.flush()?;
                after = page.next;
                if after.is_none() {
                    break;
                }
            }
        }
        if self.json {
            writeln!(out, "{}", if printed == 0 { "[]" } else { "\n]" })?;
        }
        Ok(out.flush()?)
    }

    fn print(&self, entries: &[Entry], printed: &mut u64, out: &mut Stdout) -> anyhow::Result<()> {
        for entry in entries {
            let listed = EntryJson::from(entry);
            if self.json {
                write!(out, "{}\n  {}", if *printed == 0 { '[' } else { ',' }, serde_json::to_string(&listed)?)?;
            } else if self.long {
                let (replicas, size) = match (entry.is_folder(), self.human_readable) {
                    (true, _) => ("-".to_owned(), "-".to_owned()),
                    (false, true) => (entry.replicas.to_string(), units::size(entry.size)),
                    (false, false) => (entry.replicas.to_string(), entry.size.to_string()),
                };
                writeln!(
                    out,
                    "{:6} {replicas:>2} {size:>13}  {}  {}",
                    listed.r#type,
                    listed.modified,
                    shown(&entry.path)
                )?;
            } else {
                writeln!(out, "{}", shown(&entry.path))?;
            }
            *printed += 1;
        }
        Ok(())
    }
}

/// Describe a file or a folder
#[derive(clap::Args)]
pub struct StatArgs {
    /// Print one JSON document: an object for one path, a list for a pattern or several paths
    #[arg(long)]
    json: bool,
    /// Paths or patterns
    #[arg(required = true, value_parser = remote::absolute)]
    path: Vec<String>,
}

impl StatArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let entries = remote::expand(client, &self.path).await?;
        let mut listed = Vec::new();
        for entry in &entries {
            listed
                .push(EntryJson { parquet: parquet_summary(client, entry, entries.len() == 1).await, ..entry.into() });
        }
        match (&listed[..], &self.path[..]) {
            ([one], [typed]) if self.json && DfsPath::parse(typed).as_ref() == Ok(one.path) => return print_json(one),
            _ if self.json => return print_json(&listed),
            _ => {}
        }
        let mut blocks = Vec::new();
        for (entry, listed) in entries.iter().zip(listed) {
            let mut rows = vec![("Path", shown(&entry.path)), ("Type", listed.r#type.to_owned())];
            if entry.is_folder() {
                let usage = client.usage(&entry.path).await?;
                rows.push(("Holds", format!("{} in {}", units::size(usage.bytes), units::count(usage.files, "file"))));
            } else {
                rows.push(("Size", format!("{} ({})", entry.size, units::size(entry.size))));
                rows.push(("Replicas", entry.replicas.to_string()));
            }
            rows.push(("Modified", listed.modified));
            if let Some(FileSummary { rows: count, row_groups, columns }) = listed.parquet {
                rows.push(("Rows", format!("{count} in {}", units::count(row_groups as u64, "row group"))));
                let labels = std::iter::once("Columns").chain(std::iter::repeat(""));
                let texts = columns.iter().map(|column| format!("{}: {}", column.name, column.r#type));
                rows.extend(labels.zip(texts.map(|text| text.replace(char::is_control, "\u{fffd}"))));
            }
            blocks.push(table(b"<<", rows.into_iter().map(|(label, text)| [label.to_owned(), text])));
        }
        Ok(Stdout::line(blocks.join("\n\n"))?)
    }
}

/// Of many files, only those that are named as Parquet are opened.
async fn parquet_summary(client: &Client, entry: &Entry, is_alone: bool) -> Option<FileSummary> {
    let is_named = entry.path.as_str().ends_with(".parquet");
    if entry.is_folder() || !(is_alone || is_named) {
        return None;
    }
    let read = async {
        let versions = FileVersion::of_all(client, std::slice::from_ref(entry)).await?;
        parquet::summary(&versions[0]).await
    };
    let summary = read.await;
    if let Some(cause) = summary.as_ref().err().filter(|_| is_named) {
        note(format_args!("warning: cannot read the schema of {}: {cause}", shown(&entry.path)));
    }
    summary.ok().flatten()
}

/// Exit with 0 if the path exists, or is a folder or a file, and with 1 if not
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("question").required(true))]
pub struct TestArgs {
    /// Whether it exists
    #[arg(short, group = "question")]
    exists: bool,
    /// Whether it is a folder
    #[arg(short, group = "question")]
    directory: bool,
    /// Whether it is a file
    #[arg(short, group = "question")]
    file: bool,
    /// A path, or a pattern of which any match will do
    #[arg(value_parser = remote::absolute)]
    path: String,
}

impl TestArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let entries = remote::any_matches(client, &self.path).await?;
        let fits = |entry: &Entry| self.exists || if entry.is_folder() { self.directory } else { self.file };
        if entries.iter().any(fits) { Ok(()) } else { Err(Stop::Quietly.into()) }
    }
}
