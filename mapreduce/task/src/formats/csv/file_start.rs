//! Reads the start of a CSV file, which decides how all its rows are parsed and what the job gets for them.

use super::align::Alignment;
use super::layout::{self, CsvLayout, LayoutOptions};
use super::rows::RowParser;
use crate::error::{FormatError, OptionsError, Result};
use crate::file::Stream;
use crate::formats::stream::{FileContent, FileParser, FileStart, StreamFormat, Window};
use crate::record::{CsvSchema, Dialect, RecordKind};

/// How much of a file's start is examined at first, and at most.
const SAMPLE_BYTES: [usize; 3] = [16 << 10, 256 << 10, 4 << 20];
const MAX_HEADER_BYTES: usize = 1 << 20;

pub struct CsvFiles {
    /// The separator that the user has stated.
    pub separator: Option<u8>,
    pub has_header: bool,
    /// Whether the job cuts rows into fields itself, so that a separator other than a comma must have been stated.
    pub needs_separator: bool,
}

impl StreamFormat for CsvFiles {
    fn open_file(&self, FileStart { path, window, is_first_split, context }: FileStart) -> Result<FileParser> {
        let options = context.csv_options()?;
        let (backslash, skip_lines) = (options.backslash, options.skip_lines);
        let stated = LayoutOptions { separator: self.separator, backslash, header: self.has_header, skip_lines };
        let layout = find_layout(window, &stated)?;
        let stored = Dialect { separator: layout.separator, backslash };
        let own_header = layout.header.clone().map(|header| window.held()[header].to_vec());
        if own_header.as_ref().is_some_and(|header| header.len() > MAX_HEADER_BYTES) {
            return Err(header_too_long().into());
        }
        window.consume(layout.rows_start);

        // The job gets its rows with this separator, whichever the file has.
        let table = options.table.as_ref().filter(|_| own_header.is_some());
        let separator = self.separator.or(table.map(|table| table.separator)).unwrap_or(stored.separator);
        if self.needs_separator && self.separator.is_none() && separator != b',' {
            let (file, shown) = (table.map_or(path, |table| &table.file), separator.escape_ascii());
            return Err(OptionsError(format!(
                "the fields of {file} are separated by '{shown}', so by commas its first row has one field; pass \
                 --csv-separator '{shown}', and have the script read rows that way"
            ))
            .into());
        }
        let mut alignment = Alignment::new(stored, separator, own_header.as_deref().zip(table))?;
        let header = own_header.map(|own| {
            let mut row = Vec::new();
            match (table, &mut alignment) {
                (Some(table), _) => row.clone_from(&table.header),
                (None, Some(alignment)) => alignment.rewrite(&own, &mut row),
                (None, None) => row = own,
            }
            row
        });
        // The job's summary shows that lines were taken for a title.
        if is_first_split && layout.lines_above_header > 0 {
            context.count("lines_above_csv_header", layout.lines_above_header);
        }
        let kind = RecordKind::CsvRow(Box::new(CsvSchema::new(separator, header)));
        Ok(FileParser::of_kind(RowParser::new(stored, layout.columns == 1, alignment), kind))
    }

    fn content(&self) -> FileContent<'_> {
        FileContent::Text { delimiter: None }
    }
}

fn find_layout(window: &mut Window<Stream>, options: &LayoutOptions) -> Result<CsvLayout> {
    for length in SAMPLE_BYTES {
        // The answer must not depend on how much happens to have been read.
        let held = window.at_least(length + 1)?;
        let (sample, at_end) = (&held[..held.len().min(length)], held.len() <= length);
        let found = layout::find(sample, at_end, options)?;
        if let Some(layout) = found.filter(|layout| layout.is_sure || length == SAMPLE_BYTES[2]) {
            return Ok(layout);
        }
    }
    Err(header_too_long().into())
}

fn header_too_long() -> FormatError {
    FormatError(
        "its header is longer than 1 MiB, or does not end within its first 4 MiB, which are the limits".to_owned(),
    )
}
