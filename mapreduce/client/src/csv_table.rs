//! Finds the columns of a job that reads CSV with headers. Tasks align every file's rows to them.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use bytes::{Buf, Bytes};
use chunkmill_common::task::blocking;
use chunkmill_dfs::{DfsPath, EntryKind, FileDescription, Hidden};
use chunkmill_dfs_client::ReadExt;
use chunkmill_job::protocol::{CsvOptions, CsvTable, Format, Input};
use chunkmill_job::raw::read_csv_table;
use chunkmill_mapreduce_protocol::Error;
use chunkmill_mapreduce_protocol::spec::SubmitOptions;
use tokio::runtime::Handle;

use crate::{Backend, Client};

const FETCH_BYTES: u64 = 256 << 10;
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

impl Client {
    /// `input` is how the job reads, with the choices of its own code.
    pub(super) async fn settle_csv(&self, base: &Path, options: &mut SubmitOptions, input: Input) -> Result<(), Error> {
        if input.format != Some(Format::Csv) && options.csv != CsvOptions::NONE {
            let rebuild = "; a program must have been built with Chunkmill 0.2 or later to take these";
            return Err(Error::Usage(format!("CSV options need --format csv{rebuild}")));
        }
        if input.format == Some(Format::Csv) && input.csv_header && !options.csv.separate_tables {
            options.csv.table = self.find_table(base, options, input).await?;
        }
        Ok(())
    }

    /// The header of the first input's earliest file. What is wrong with an input is left for the job to report.
    async fn find_table(&self, base: &Path, options: &SubmitOptions, input: Input) -> Result<Option<CsvTable>, Error> {
        let mut bad_files = 0;
        for pattern in &options.inputs {
            let mut paths = self.files_with_bytes(base, options, pattern).await?;
            paths.sort_by_cached_key(|path| natural_key(path));
            for path in paths {
                match self.table_of(path, input.clone(), options.csv.clone()).await? {
                    Ok(None) => {}
                    Ok(table) => return Ok(table),
                    Err(_) if bad_files == options.skip_bad_files => return Ok(None),
                    Err(_) => bad_files += 1,
                }
            }
        }
        Ok(None)
    }

    async fn files_with_bytes(
        &self,
        base: &Path,
        options: &SubmitOptions,
        pattern: &str,
    ) -> Result<Vec<String>, Error> {
        let dfs = match &self.0 {
            Backend::Local(local) => return local.files_with_bytes(base, &options.output, pattern).await,
            Backend::Cluster(dfs) => dfs,
        };
        let mut entries = Vec::new();
        for entry in dfs.glob(pattern).await? {
            match entry.kind {
                EntryKind::Folder => entries.extend(dfs.walk(&entry.path, Hidden::Skip).await?),
                EntryKind::File => entries.push(entry),
            }
        }
        let files = entries.into_iter().filter(|entry| entry.kind == EntryKind::File && entry.size > 0);
        Ok(files.map(|file| file.path.to_string()).collect())
    }

    /// The inner error is about the file's content.
    async fn table_of(
        &self,
        path: String,
        input: Input,
        csv: CsvOptions,
    ) -> Result<chunkmill_job::Result<Option<CsvTable>>, Error> {
        let Backend::Cluster(dfs) = &self.0 else {
            return Ok(blocking(move || read_csv_table((&input, &csv), &path, || File::open(&path))).await);
        };
        let file = dfs.describe(DfsPath::parse(&path).map_err(|error| Error::Refused(error.to_string()))?).await?;
        let (runtime, trouble) = (Handle::current(), Arc::<OnceLock<String>>::default());
        let file =
            Remote { dfs: dfs.clone(), runtime, file, offset: 0, fetched: Bytes::new(), trouble: trouble.clone() };
        let table = blocking(move || read_csv_table((&input, &csv), &path, || Ok(file.clone()))).await;
        trouble.get().map_or(Ok(table), |trouble| Err(Error::Cluster(trouble.clone())))
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Word {
    Number(u128),
    Month(usize),
    Other(String),
}

/// Sorts names as people date them, so that a file that is added later does not change the order of the columns.
fn natural_key(path: &str) -> Vec<Word> {
    let kind = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_alphabetic());
    let word = |run: &[u8]| {
        let text = String::from_utf8_lossy(run).to_ascii_lowercase();
        let month = MONTHS.iter().position(|month| *month == text || month[..3] == text);
        text.parse().map(Word::Number).ok().or(month.map(Word::Month)).unwrap_or(Word::Other(text))
    };
    path.as_bytes().chunk_by(|a, b| kind(a) == kind(b)).map(word).collect()
}

/// A file of the DFS, for code that blocks.
#[derive(Clone)]
struct Remote {
    dfs: chunkmill_dfs::Client,
    runtime: Handle,
    file: FileDescription,
    offset: u64,
    /// What follows `offset`.
    fetched: Bytes,
    /// Tells a failure of the cluster from a bad file.
    trouble: Arc<OnceLock<String>>,
}

impl Read for Remote {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.fetched.is_empty() && self.offset < self.file.length {
            let fetch = async {
                self.dfs.read_described(&self.file).range(self.offset..self.offset + FETCH_BYTES).next().await
            };
            let fetched = self.runtime.block_on(fetch).inspect_err(|error| _ = self.trouble.set(error.to_string()));
            self.fetched = fetched.map_err(io::Error::other)?.unwrap_or_default();
        }
        (&mut self.fetched).reader().read(buffer).inspect(|&read| self.offset += read as u64)
    }
}

impl Seek for Remote {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.offset = chunkmill_job::raw::seek_target(to, self.offset, self.file.length)?;
        self.fetched.clear();
        Ok(self.offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_months_count_by_their_value() {
        for names in [["a.csv", "B.csv", "c.csv"], ["p-2", "p-10", "q-1"], ["2025-Dec", "2026-jan", "2026-February"]] {
            assert!(names.is_sorted_by_key(|name| natural_key(name)), "{names:?}");
        }
    }
}
