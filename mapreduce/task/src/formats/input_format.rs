//! What the engine asks of an input format. Each call covers a file, a split or a batch of records, so that dynamic
//! dispatch costs nothing per record.

use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::options::{CsvOptions, TableOptions};
use crate::error::{Error, Result};
use crate::file::InputFile;
use crate::record::Batch;

/// Where a file that is not compressed may be cut into splits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Splitting {
    /// At any byte, because a reader can find the next record from there. The master needs only the file's size.
    Anywhere,
    /// Where [`InputFormat::plan_splits`] says. A plan task runs that for each large file.
    ByScan,
    /// Nowhere: one map reads the whole file.
    Never,
}

/// A format of input, set up with one job's options.
///
/// An error of any method marks the file as bad, unless it is an [`OptionsError`](crate::error::OptionsError).
pub trait InputFormat: Send + Sync {
    /// How the master may split this format's files.
    fn splitting(&self) -> Splitting;

    /// Whether this file can be read from the middle. The master reads no file, so it may have split one that cannot,
    /// such as a compressed file without the usual extension.
    fn is_splittable(&self, file: &InputFile) -> Result<bool>;

    /// The ascending offsets at which to cut a file, about `split_bytes` apart, without 0 and the file's end.
    fn plan_splits(&self, file: &InputFile, split_bytes: u64, context: Rc<dyn ReadContext>) -> Result<Vec<u64>>;

    /// Opens the records that start within `split`. If the file is not splittable, the split that starts at 0 gives
    /// all its records, and any other gives none.
    fn open_split(
        &self,
        file: &InputFile,
        split: Range<u64>,
        context: Rc<dyn ReadContext>,
    ) -> Result<Box<dyn RecordReader>>;

    /// Whether the records are exactly the lines, so that a job may map a whole batch at once.
    fn records_are_lines(&self) -> bool {
        false
    }

    /// Whether each file is one record, so that its path is enough to name a record.
    fn records_are_files(&self) -> bool {
        false
    }
}

/// A cursor over the records of one split, a batch at a time.
pub trait RecordReader {
    /// Moves to the next batch, and returns how many records it has. Zero means that there are no more.
    fn advance(&mut self, limit: BatchLimit) -> Result<usize>;

    /// The batch that [`advance`](Self::advance) last moved to. It must have had records.
    fn batch(&self) -> Batch<'_>;

    /// How far the current file has been read, counted as the offsets of its records are.
    fn offset(&self) -> u64;

    /// How many bytes the records so far take up in their files, after unpacking and decoding.
    fn input_bytes(&self) -> u64;
}

/// Bounds on the next batch. Within them the reader chooses its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchLimit {
    /// The most records. It is at least 1.
    pub records: u64,
    /// No record is begun once [`RecordReader::input_bytes`] has reached this.
    pub input_bytes: u64,
    /// Whether to leave records as they are stored, without converting them, because no job will see them.
    pub as_stored: bool,
}

impl BatchLimit {
    /// No bounds.
    pub const NONE: Self = Self { records: u64::MAX, input_bytes: u64::MAX, as_stored: false };
}

/// What a format may ask of the task or the client in which it runs.
pub trait ReadContext {
    /// How many bytes to read at once.
    fn buffer_bytes(&self) -> usize;

    /// A folder for temporary files.
    fn scratch(&self) -> &Path;

    /// The job's CSV options. A task has to ask its worker for them, so only a format that needs them calls this.
    fn csv_options(&self) -> Result<&CsvOptions>;

    /// The job's options for tables, which a task also has to ask for.
    fn table_options(&self) -> Result<&TableOptions> {
        Ok(const { &TableOptions::NONE })
    }

    /// Adds to a counter of the group `task`.
    fn count(&self, name: &str, amount: usize);
}

/// An error within one member of an archive.
#[derive(Debug, thiserror::Error)]
#[error("its member {name}: {cause}")]
pub(crate) struct MemberError {
    pub name: String,
    pub cause: Error,
}
