//! Recognises the format of a job's input by its first file, if the user has named none.

use std::path::Path;
use std::time::Duration;

use chunkmill_mapreduce_protocol::Error;
use chunkmill_mapreduce_protocol::spec::SubmitOptions;
use chunkmill_task::file::{KV_MAGIC, Unpacked, is_parquet};
use chunkmill_task::protocol::{Codec, Format, InputOptions};
use chunkmill_task::table::json;

use crate::Client;

/// A job is submitted even while its input cannot be read. If that is Parquet, its tasks then ask for `--format`.
const LOOK_TIMEOUT: Duration = Duration::from_secs(5);
const MAGIC_BYTES: u64 = 8;
/// Enough for the first block of any codec.
const PACKED_START_BYTES: u64 = 5 << 20;

impl Client {
    /// The input options that the first file calls for. Any job takes Parquet, and `convert` the other formats too.
    pub(crate) async fn recognise_input(
        &self,
        base: &Path,
        options: &SubmitOptions,
        converts: bool,
    ) -> Result<Option<InputOptions>, Error> {
        let stated = &options.setup.input;
        if stated.format.is_some() || (!converts && *stated != InputOptions::default()) {
            return Ok(None);
        }
        let look = self.first_bytes(base, options, if converts { PACKED_START_BYTES } else { MAGIC_BYTES });
        let selects = !(options.table.columns.is_empty() && options.table.filters.is_empty());
        // These jobs must not take rows for lines of text because the file could not be read.
        // Outside the cluster, a read may be throttled for longer than a look would wait.
        let looked = match converts || selects || options.inputs.iter().any(|input| self.outside(input).is_some()) {
            true => look.await?,
            false => tokio::time::timeout(LOOK_TIMEOUT, look).await.ok().and_then(Result::ok).flatten(),
        };
        let Some((path, start)) = looked else {
            return Ok(selects.then(|| InputOptions { format: Some(Format::Parquet), ..stated.clone() }));
        };
        // A damaged file is left for the job to report.
        let unpacked = converts.then(|| Unpacked::new(&start[..], Codec::of_path(&path)).ok()).flatten();
        let head = unpacked.as_ref().map_or(&start, |unpacked| &unpacked.head);
        let format = format_of(&path, head).filter(|format| converts || *format == Format::Parquet);
        let csv_header = stated.csv_header || format == Some(Format::Csv);
        Ok(format.map(|format| InputOptions { format: Some(format), csv_header, ..stated.clone() }))
    }

    /// The path of the first file that is not empty, and its start.
    async fn first_bytes(
        &self,
        base: &Path,
        options: &SubmitOptions,
        length: u64,
    ) -> Result<Option<(String, Vec<u8>)>, Error> {
        for pattern in &options.inputs {
            if let Some(path) = self.first_file(base, options, pattern).await? {
                let start = self.read_start(&path, length).await?;
                return Ok(Some((path, start)));
            }
        }
        Ok(None)
    }
}

fn format_of(path: &str, head: &[u8]) -> Option<Format> {
    let name = path.rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
    let has_extension = |known: &[&str]| name.split('.').skip(1).any(|extension| known.contains(&extension));
    let first_line = head.trim_ascii_start().split(|&byte| byte == b'\n').next().unwrap_or_default();
    let is_object =
        first_line.starts_with(b"{\"") || (first_line.starts_with(b"{") && json::validate(first_line).is_ok());
    match () {
        () if is_parquet(head) || (head.starts_with(b"PAR") && has_extension(&["parquet"])) => Some(Format::Parquet),
        () if head.starts_with(&KV_MAGIC) => Some(Format::Kv),
        () if has_extension(&["csv", "tsv"]) => Some(Format::Csv),
        () if has_extension(&["txt"]) => None,
        () if has_extension(&["jsonl", "ndjson", "json"]) || is_object => Some(Format::Jsonl),
        () => None,
    }
}
