//! Checks a job's options for tables, and finds the schema that all its Parquet files are read with.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use chunkmill_common::task::blocking;
use chunkmill_mapreduce_protocol::Error;
use chunkmill_mapreduce_protocol::spec::SubmitOptions;
use chunkmill_parquet::internal::{FileSchema, TableSearch, compression};
use chunkmill_task::error::OptionsError;
use chunkmill_task::file::InputFile;
use chunkmill_task::formats::{Format, ParquetSupport, ParquetTable, TableOptions};
use chunkmill_task::protocol::TableSupport;
use chunkmill_task::table::Schema;
use futures_util::{StreamExt, stream};

use crate::Client;

const FOOTERS_AT_ONCE: usize = 8;

fn usage(error: OptionsError) -> Error {
    Error::Usage(error.0)
}

/// `input` is the format that the job will read. A program of release 0.1 has no `support`.
pub fn check_table_options(
    options: &SubmitOptions,
    input: Option<Format>,
    support: Option<TableSupport>,
    converts: bool,
) -> Result<(), Error> {
    let table = &options.table;
    let output = table.output_format.or(support.and_then(|support| support.output_format));
    let problem = match output {
        _ if support.is_none() && *table != TableOptions::NONE => {
            "--columns, --where, --output-format and --schema need a program that was built with Chunkmill 0.2 or later"
        }
        None if converts => "convert needs --output-format parquet, jsonl, csv or text",
        None | Some(Format::Jsonl | Format::Text) if table.schema.is_some() => {
            "--schema needs --output-format parquet or csv"
        }
        Some(Format::Parquet) if !support.is_some_and(|it| it.has_parquet) => &ParquetSupport::missing().0,
        Some(Format::Kv | Format::WholeFile) => "the output's format must be parquet, jsonl, csv or text",
        _ => {
            if output == Some(Format::Parquet) {
                compression(options.setup.output.compress).map_err(usage)?;
            }
            table.schema.as_deref().map(str::parse::<Schema>).transpose().map_err(usage)?;
            if input == Some(Format::Parquet) || (table.columns.is_empty() && table.filters.is_empty()) {
                return Ok(());
            }
            // What depends on the files is a refusal, since an earlier stage of a pipeline may yet replace them.
            let remedy = "see --format, or the job convert";
            return Err(Error::Refused(format!("--columns and --where need input that is Parquet; {remedy}")));
        }
    };
    Err(Error::Usage(problem.to_owned()))
}

impl Client {
    /// Lists the files and reads their footers for a [`TableSearch`].
    pub(crate) async fn find_parquet_table(
        &self,
        base: &Path,
        options: &SubmitOptions,
    ) -> Result<Option<ParquetTable>, Error> {
        let (mut paths, mut seen) = (Vec::new(), std::collections::HashSet::new());
        for pattern in &options.inputs {
            let files = self.non_empty_files(base, options, pattern).await?;
            paths.extend(files.into_iter().filter(|path| seen.insert(path.clone())));
        }
        let mut search = TableSearch::new(&options.table, paths, options.skip_bad_files).map_err(usage)?;
        let cluster_error = &Arc::<OnceLock<String>>::default();
        let read = |path: String| async move {
            let (in_dfs, local) = (self.open_in_dfs(&path, cluster_error).await?, path.clone());
            let schema = blocking(move || FileSchema::read(&in_dfs.map_or_else(|| InputFile::open_local(&local), Ok)?));
            Ok::<_, Error>((path, schema.await))
        };
        loop {
            let paths = search.next_files();
            if paths.is_empty() {
                return search.finish().map_err(|error| Error::Refused(error.0));
            }
            let mut schemas = stream::iter(paths).map(read).buffered(FOOTERS_AT_ONCE);
            while let Some((path, schema)) = schemas.next().await.transpose()? {
                if let Some(error) = cluster_error.get() {
                    return Err(Error::Cluster(error.clone()));
                }
                search.add(schema).map_err(|cause| Error::Refused(format!("cannot read {path}: {cause}")))?;
            }
        }
    }
}
