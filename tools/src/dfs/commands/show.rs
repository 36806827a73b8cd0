//! `dfs cat`, `head` and `tail`.

use std::io::{self, BufRead, Read, Write};

use anyhow::{Context, bail};
use chunkmill_common::units;
use chunkmill_dfs::{Client, Reader};
use chunkmill_task::file::{InputFile, KV_MAGIC, Unpacked, is_parquet};
use chunkmill_task::formats::kv;
use chunkmill_task::protocol::Codec;

use crate::cli::{Stdout, Stop};
use crate::dfs::file_version::FileVersion;
use crate::dfs::transfer::{StreamedBytes, pump};
use crate::dfs::{parquet, remote};

/// How much of a file is fetched at a time in the search for a line's start.
const WINDOW_BYTES: u64 = 256 << 10;

/// Print files, one after another
#[derive(clap::Args)]
pub struct CatArgs {
    /// Unpack compressed files, and show kv files as KEY TAB VALUE lines and Parquet as JSON Lines
    #[arg(long)]
    text: bool,
    /// Files or patterns
    #[arg(required = true, value_parser = remote::absolute)]
    path: Vec<String>,
}

impl CatArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let versions = FileVersion::of_matches(client, &self.path).await?;
        let reader = FileVersion::joined(client, &versions);
        if !self.text {
            return print(reader).await;
        }
        let files: Vec<_> = versions.iter().map(FileVersion::random_access).collect();
        let write_all = move |mut pieces: StreamedBytes| {
            files.iter().try_for_each(|file| {
                let mut content = pieces.by_ref().take(file.size());
                let shown = write_text(&mut content, file).and_then(|()| io::copy(&mut content, &mut io::sink()));
                shown.map(drop).with_context(|| format!("cannot show {} as text", file.path()))
            })
        };
        pump(reader, drop, write_all).await?
    }
}

fn write_text(pieces: impl Read, file: &InputFile) -> io::Result<()> {
    let (content, mut out) = (Unpacked::new(pieces, Codec::of_path(file.path()))?, Stdout::default());
    if is_parquet(&content.head) {
        parquet::print_rows(file, u64::MAX)?;
    } else if content.head.starts_with(&KV_MAGIC) {
        kv::to_text(content.into_stream(), &mut out)?;
    } else {
        io::copy(&mut content.into_stream(), &mut out)?;
    }
    out.flush()
}

pub async fn print(reader: Reader) -> anyhow::Result<()> {
    Ok(pump(reader, drop, |pieces| pieces.write_to(Stdout::default())).await??)
}

#[derive(clap::Args)]
pub struct HeadOrTailArgs {
    /// How many lines, or in head rows of Parquet; in tail, +N starts at line N
    #[arg(short = 'n', long, value_name = "N", default_value = "10", value_parser = parse_amount)]
    lines: Amount,
    /// So many bytes instead, such as 100 or 4KiB; in tail, +SIZE starts at that byte
    #[arg(short = 'c', long, value_name = "SIZE", conflicts_with = "lines", value_parser = parse_amount)]
    bytes: Option<Amount>,
    /// Print no heading before each of several files
    #[arg(short, long)]
    quiet: bool,
    /// Files or patterns
    #[arg(required = true, value_parser = remote::absolute)]
    path: Vec<String>,
}

#[derive(Clone, Copy)]
enum Amount {
    Count(u64),
    AllAfter(u64),
}

fn parse_amount(text: &str) -> Result<Amount, String> {
    match text.strip_prefix('+') {
        Some(first) => Ok(Amount::AllAfter(units::parse_size(first)?.saturating_sub(1))),
        None => Ok(Amount::Count(units::parse_size(text)?)),
    }
}

impl HeadOrTailArgs {
    pub async fn head(self, client: &Client) -> anyhow::Result<()> {
        let Amount::Count(count) = self.bytes.unwrap_or(self.lines) else {
            bail!(Stop::Usage("+N is for \"dfs tail\"; give head a plain number".to_owned()));
        };
        self.for_each_file(client, async |version| match self.bytes {
            Some(_) => print(version.part(0..count)).await,
            None => {
                let file = version.random_access();
                let write_start = move |mut pieces: StreamedBytes| match is_parquet(pieces.fill_buf()?) {
                    true => parquet::print_rows(&file, count).with_context(|| format!("cannot show {}", file.path())),
                    false => Ok(copy_lines(&mut pieces, count, Stdout::default())?),
                };
                pump(version.whole(), drop, write_start).await?
            }
        })
        .await
    }

    pub async fn tail(self, client: &Client) -> anyhow::Result<()> {
        self.for_each_file(client, async |version| {
            let (start, skipped_lines) = match (self.bytes, self.lines) {
                (Some(Amount::Count(bytes)), _) => (version.file.length.saturating_sub(bytes), 0),
                (Some(Amount::AllAfter(bytes)), _) => (bytes, 0),
                (None, Amount::Count(lines)) => (start_of_last(version, lines).await?, 0),
                (None, Amount::AllAfter(lines)) => (0, lines),
            };
            let write_rest = move |mut pieces| {
                copy_lines(&mut pieces, skipped_lines, io::sink())?;
                StreamedBytes::write_to(pieces, Stdout::default())
            };
            Ok(pump(version.part(start..u64::MAX), drop, write_rest).await??)
        })
        .await
    }

    async fn for_each_file(
        &self,
        client: &Client,
        show: impl AsyncFn(&FileVersion) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let versions = FileVersion::of_matches(client, &self.path).await?;
        for (number, version) in versions.iter().enumerate() {
            if versions.len() > 1 && !self.quiet {
                Stdout::line(format_args!("{}==> {} <==", if number == 0 { "" } else { "\n" }, version.file.path))?;
            }
            show(version).await?;
        }
        Ok(())
    }
}

async fn start_of_last(version: &FileVersion<'_>, mut lines: u64) -> anyhow::Result<u64> {
    if lines == 0 {
        return Ok(version.file.length);
    }
    // The last byte belongs to the last line, whether or not it ends that line.
    let mut end = version.file.length.saturating_sub(1);
    while end > 0 {
        let start = end.saturating_sub(WINDOW_BYTES);
        let (mut reader, mut window) = (version.part(start..end), Vec::new());
        while let Some(piece) = reader.next().await? {
            window.extend_from_slice(&piece);
        }
        for line_end in memchr::memrchr_iter(b'\n', &window) {
            lines -= 1;
            if lines == 0 {
                return Ok(start + line_end as u64 + 1);
            }
        }
        end = start;
    }
    Ok(0)
}

/// Copies so many lines, in bounded memory however long they are.
fn copy_lines(source: &mut impl BufRead, mut lines: u64, mut out: impl Write) -> io::Result<()> {
    while lines > 0 {
        let piece = source.fill_buf()?;
        if piece.is_empty() {
            break;
        }
        let length = memchr::memchr(b'\n', piece).inspect(|_| lines -= 1).map_or(piece.len(), |end| end + 1);
        out.write_all(&piece[..length])?;
        source.consume(length);
    }
    out.flush()
}
