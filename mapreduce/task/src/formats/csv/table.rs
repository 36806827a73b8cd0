//! Chooses the header that the rows of all of a job's CSV files are aligned to.
//!
//! It is the header of the earliest file of the first input. The search does no listing and opens no file itself, so
//! a client and a test run choose alike.

use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::splits::CsvInput;
use crate::error::Result;
use crate::file::InputFile;
use crate::formats::format::Format;
use crate::formats::input_format::ReadContext;
use crate::formats::options::{CsvOptions, CsvTable, InputOptions};
use crate::record::{CsvSchema, RecordKind};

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

impl CsvTable {
    /// A JSON object with a member for each column, named as in the table's rows.
    pub(crate) fn header_as_row(&self) -> Result<Vec<u8>> {
        let mut row = Vec::new();
        CsvSchema::new(self.separator, Some(self.header.clone())).write_json(&self.header, &mut row)?;
        Ok(row)
    }
}

/// The search for a job's [`CsvTable`]. For each input in turn, the caller puts the files in [`order`](Self::order),
/// and has the search [`examine`](Self::examine) them until it breaks.
pub struct CsvTableSearch {
    input: InputOptions,
    csv: CsvOptions,
    bad_files_left: u64,
}

impl CsvTableSearch {
    /// `None` unless the job reads CSV files that have headers and form one table. The job skips up to
    /// `most_bad_files` files that cannot be read, and so does the search.
    pub fn new(input: &InputOptions, csv: &CsvOptions, most_bad_files: u64) -> Option<Self> {
        let shares_table = input.format() == Format::Csv && input.csv_header && !csv.separate_tables;
        shares_table.then(|| Self { input: input.clone(), csv: csv.clone(), bad_files_left: most_bad_files })
    }

    /// Sorts paths as people date them, with numbers and English months by value, so that a file that is added later
    /// does not change the order of the columns.
    pub fn order(paths: &mut [impl AsRef<str>]) {
        paths.sort_by_cached_key(|path| natural_key(path.as_ref()));
    }

    /// Reads the start of a file. It breaks with the file's header, or with `None` at a bad file that will fail the
    /// job, which then reports what is wrong.
    pub fn examine(&mut self, file: io::Result<InputFile>) -> ControlFlow<Option<CsvTable>> {
        match file.map_err(Into::into).and_then(|file| self.header_of(&file)) {
            Ok(None) => ControlFlow::Continue(()),
            Ok(table) => ControlFlow::Break(table),
            Err(_) if self.bad_files_left == 0 => ControlFlow::Break(None),
            Err(_) => {
                self.bad_files_left -= 1;
                ControlFlow::Continue(())
            }
        }
    }

    /// The header of a file, or of the first member of an archive that has one.
    fn header_of(&self, file: &InputFile) -> Result<Option<CsvTable>> {
        let context = Rc::new(SearchContext { csv: self.csv.clone(), scratch: std::env::temp_dir() });
        let mut reader = CsvInput::new(&self.input, false)?.rows.open_whole(file, context)?;
        while let Some(origin) = reader.origin() {
            if let RecordKind::CsvRow(schema) = &origin.kind
                && let Some((header, _)) = &schema.header
            {
                let (file, header) = (origin.path.clone(), header.clone());
                return Ok(Some(CsvTable { file, separator: schema.separator, header }));
            }
            // A file without a header has only blank lines.
            reader.skip_file()?;
        }
        Ok(None)
    }
}

struct SearchContext {
    csv: CsvOptions,
    scratch: PathBuf,
}

impl ReadContext for SearchContext {
    fn buffer_bytes(&self) -> usize {
        64 << 10
    }

    fn scratch(&self) -> &Path {
        &self.scratch
    }

    fn csv_options(&self) -> Result<&CsvOptions> {
        Ok(&self.csv)
    }

    /// The map that reads the file counts.
    fn count(&self, _: &str, _: usize) {}
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum NamePart {
    Number(u128),
    Month(usize),
    Other(String),
}

fn natural_key(path: &str) -> Vec<NamePart> {
    let kind = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_alphabetic());
    let part = |run: &[u8]| {
        let text = String::from_utf8_lossy(run).to_ascii_lowercase();
        let month = MONTHS.iter().position(|month| *month == text || month[..3] == text);
        text.parse().map(NamePart::Number).ok().or(month.map(NamePart::Month)).unwrap_or(NamePart::Other(text))
    };
    path.as_bytes().chunk_by(|a, b| kind(a) == kind(b)).map(part).collect()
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
