//! Plans and opens the splits of a CSV file.
//!
//! A quoted field may hold line ends, so a reader that starts in the middle of a file cannot tell where a row starts.
//! A plan task therefore parses each large file once, and cuts it only at the starts of rows. A map reads the start of
//! its file again, for the separator and the header, and then goes straight to its split.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::file_start::CsvFiles;
use crate::error::{OptionsError, Result};
use crate::file::InputFile;
use crate::formats::input_format::{InputFormat, ReadContext, RecordReader, Splitting};
use crate::formats::options::InputOptions;
use crate::formats::stream::StreamInput;

pub struct CsvInput {
    /// A file as a stream of rows: `file_start.rs` finds the first row, and `rows.rs` the end of each.
    pub(super) rows: StreamInput,
}

impl CsvInput {
    pub fn new(options: &InputOptions, needs_separator: bool) -> Result<Self, OptionsError> {
        let files = CsvFiles { separator: options.csv_separator, has_header: options.csv_header, needs_separator };
        Ok(Self { rows: StreamInput::new(Arc::new(files), options)? })
    }
}

impl InputFormat for CsvInput {
    /// By a scan, unless the files have to be decoded.
    fn splitting(&self) -> Splitting {
        self.rows.splitting()
    }

    fn is_splittable(&self, file: &InputFile) -> Result<bool> {
        self.rows.is_splittable(file)
    }

    /// Passes over the header, and cuts at the first row that starts after each multiple of `split_bytes`.
    fn plan_splits(&self, file: &InputFile, split_bytes: u64, context: Rc<dyn ReadContext>) -> Result<Vec<u64>> {
        self.rows.plan_splits(file, split_bytes, context)
    }

    fn open_split(
        &self,
        file: &InputFile,
        split: Range<u64>,
        context: Rc<dyn ReadContext>,
    ) -> Result<Box<dyn RecordReader>> {
        self.rows.open_split(file, split, context)
    }
}
