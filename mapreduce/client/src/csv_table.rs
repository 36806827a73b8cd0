//! Finds the columns of a job that reads CSV with headers. Tasks align every file's rows to them.

use std::io::{self, Read};
use std::ops::ControlFlow;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use chunkmill_common::task::blocking;
use chunkmill_dfs::{DfsPath, EntryKind, FileDescription, Hidden};
use chunkmill_dfs_client::ReadExt;
use chunkmill_mapreduce_protocol::Error;
use chunkmill_mapreduce_protocol::spec::SubmitOptions;
use chunkmill_task::file::{InputFile, RandomAccess, SequentialReader};
use chunkmill_task::formats::csv::TableSearch;
use chunkmill_task::formats::{CsvOptions, CsvTable, Format, InputOptions};
use tokio::runtime::Handle;

use crate::{Backend, Client};

impl Client {
    /// `input` is the job's input options, including those that its own code has set.
    pub(crate) async fn resolve_csv_columns(
        &self,
        base: &Path,
        options: &mut SubmitOptions,
        input: InputOptions,
    ) -> Result<(), Error> {
        if input.format != Some(Format::Csv) && options.csv != CsvOptions::NONE {
            let rebuild = "; a program must have been built with Chunkmill 0.2 or later to take these";
            return Err(Error::Usage(format!("CSV options need --format csv{rebuild}")));
        }
        if let Some(search) = TableSearch::new(&input, &options.csv, options.skip_bad_files) {
            options.csv.table = self.find_table(base, options, search).await?;
        }
        Ok(())
    }

    /// Lists and opens the files for a [`TableSearch`]. A file with bad content is left for the job to report.
    async fn find_table(
        &self,
        base: &Path,
        options: &SubmitOptions,
        mut search: TableSearch,
    ) -> Result<Option<CsvTable>, Error> {
        let cluster_error = Arc::<OnceLock<String>>::default();
        for pattern in &options.inputs {
            let mut paths = self.non_empty_files(base, options, pattern).await?;
            TableSearch::order(&mut paths);
            for path in paths {
                let in_dfs = self.open_in_dfs(&path, &cluster_error).await?;
                let found;
                (found, search) =
                    blocking(move || (search.examine(in_dfs.map_or_else(|| InputFile::open_local(&path), Ok)), search))
                        .await;
                if let Some(error) = cluster_error.get() {
                    return Err(Error::Cluster(error.clone()));
                }
                if let ControlFlow::Break(table) = found {
                    return Ok(table);
                }
            }
        }
        Ok(None)
    }

    async fn non_empty_files(&self, base: &Path, options: &SubmitOptions, pattern: &str) -> Result<Vec<String>, Error> {
        let dfs = match &self.0 {
            Backend::Local(local) => return local.non_empty_files(base, &options.output, pattern).await,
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

    /// `None` if paths name local files.
    async fn open_in_dfs(&self, path: &str, cluster_error: &Arc<OnceLock<String>>) -> Result<Option<InputFile>, Error> {
        let Backend::Cluster(dfs) = &self.0 else { return Ok(None) };
        let file = dfs.describe(DfsPath::parse(path).map_err(|error| Error::Refused(error.to_string()))?).await?;
        let (dfs, runtime, cluster_error) = (dfs.clone(), Handle::current(), cluster_error.clone());
        Ok(Some(InputFile::new(path, Arc::new(BlockingDfsFile { dfs, runtime, file, cluster_error }))))
    }
}

/// A DFS file with blocking reads.
struct BlockingDfsFile {
    dfs: chunkmill_dfs::Client,
    runtime: Handle,
    file: FileDescription,
    /// Set if the cluster caused a read to fail, so that this is not taken for a bad file.
    cluster_error: Arc<OnceLock<String>>,
}

impl RandomAccess for BlockingDfsFile {
    fn size(&self) -> u64 {
        self.file.length
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        if offset >= self.file.length || buffer.is_empty() {
            return Ok(0);
        }
        let range = offset..offset + buffer.len() as u64;
        let fetched = self.runtime.block_on(async { self.dfs.read_described(&self.file).range(range).next().await });
        let fetched = fetched.inspect_err(|error| _ = self.cluster_error.set(error.to_string()));
        (&fetched.map_err(io::Error::other)?.unwrap_or_default()[..]).read(buffer)
    }

    /// Reads ahead, since each read is a round trip.
    fn stream(self: Arc<Self>, range: Range<u64>) -> Box<dyn Read + Send> {
        Box::new(io::BufReader::with_capacity(256 << 10, SequentialReader { file: self, offset: range.start }))
    }
}
