//! A job to run in memory, with its input and its options.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::formats::CsvOptions;
use crate::job_registry::JobRegistry;
use crate::protocol::{JobConfig, Selection};
use crate::typed::Job;

/// A job with its input, ready to [`run`](Self::run).
#[derive(Clone)]
#[must_use]
pub struct InMemoryJob {
    pub(super) program: JobRegistry,
    pub(super) setup: JobConfig,
    pub(super) csv: CsvOptions,
    pub(super) files: BTreeMap<String, Arc<Vec<u8>>>,
    pub(super) side_files: BTreeMap<String, Vec<u8>>,
    pub(super) reducers: Option<u32>,
    pub(super) split_bytes: u64,
    pub(super) memory_bytes: u64,
    pub(super) compress_shuffle: bool,
    pub(super) map_selection: Selection,
    pub(super) reduce_selection: Selection,
}

impl InMemoryJob {
    /// The job `J`, with no input yet.
    pub fn of<J: Job>() -> Self {
        Self::new(JobRegistry::new().job::<J>("trial"), JobConfig::default())
    }

    /// Adds an input file. Files are taken in the order of their paths.
    pub fn file(mut self, path: &str, bytes: impl AsRef<[u8]>) -> Self {
        self.files.insert(path.into(), Arc::new(bytes.as_ref().to_vec()));
        self
    }

    /// Like `--param`.
    pub fn param(mut self, name: &str, value: impl ToString) -> Self {
        self.setup.params.insert(name.into(), value.to_string());
        self
    }

    /// Like `--file`.
    pub fn side_file(mut self, name: &str, bytes: impl AsRef<[u8]>) -> Self {
        self.side_files.insert(name.into(), bytes.as_ref().to_vec());
        self
    }

    /// Like `--reducers`. The default is the job's own, or 1.
    pub fn reducers(self, reducers: u32) -> Self {
        Self { reducers: Some(reducers), ..self }
    }

    /// Like `--split-size`.
    pub fn split_bytes(self, split_bytes: u64) -> Self {
        Self { split_bytes: split_bytes.max(1), ..self }
    }

    /// The job of `program` that `setup` chooses, with no input yet.
    pub fn new(program: JobRegistry, setup: JobConfig) -> Self {
        Self {
            program,
            setup,
            csv: CsvOptions::NONE,
            files: BTreeMap::new(),
            side_files: BTreeMap::new(),
            reducers: None,
            split_bytes: 64 << 20,
            memory_bytes: 16 << 20,
            compress_shuffle: false,
            map_selection: Selection::default(),
            reduce_selection: Selection::default(),
        }
    }

    /// Changes the options that the job sees.
    pub fn options(mut self, change: impl FnOnce(&mut JobConfig)) -> Self {
        change(&mut self.setup);
        self
    }

    /// Sets the CSV options. The header of the table is found when the job runs.
    pub fn csv_options(self, csv: CsvOptions) -> Self {
        Self { csv, ..self }
    }

    /// Sets the memory of each task, and whether spills and map output are compressed.
    pub fn engine(self, memory_bytes: u64, compress_shuffle: bool) -> Self {
        Self { memory_bytes, compress_shuffle, ..self }
    }

    /// Gives these to every map and to every reduce. A map that is a trial run ends the job.
    pub fn selections(self, map_selection: Selection, reduce_selection: Selection) -> Self {
        Self { map_selection, reduce_selection, ..self }
    }
}
