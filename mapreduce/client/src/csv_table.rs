//! Finds the columns of a job that reads CSV with headers. Tasks align every file's rows to them.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use chunkmill_common::task::blocking;
use chunkmill_mapreduce_protocol::Error;
use chunkmill_mapreduce_protocol::spec::SubmitOptions;
use chunkmill_task::file::InputFile;
use chunkmill_task::formats::csv::CsvTableSearch;
use chunkmill_task::formats::{CsvOptions, CsvTable, Format, InputOptions};

use crate::Client;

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
        if let Some(search) = CsvTableSearch::new(&input, &options.csv, options.skip_bad_files) {
            options.csv.table = self.find_table(base, options, search).await?;
        }
        Ok(())
    }

    /// Lists and opens the files for a [`CsvTableSearch`]. A file with bad content is left for the job to report.
    async fn find_table(
        &self,
        base: &Path,
        options: &SubmitOptions,
        mut search: CsvTableSearch,
    ) -> Result<Option<CsvTable>, Error> {
        let cluster_error = Arc::<OnceLock<String>>::default();
        for pattern in &options.inputs {
            let mut paths = self.non_empty_files(base, options, pattern).await?;
            CsvTableSearch::order(&mut paths);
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
}
