//! CSV: where a file's table starts, where its rows end, and how files with the same columns become one table.

mod align;
mod fields;
mod header;
mod layout;
mod rows;

use std::io::Read;
use std::sync::{Mutex, PoisonError};

use csv::ByteRecord;

use self::align::Alignment;
pub use self::fields::Dialect;
use self::layout::{Layout, Wishes};
pub(super) use self::rows::CsvRows;
use super::framing::Framing;
use super::piece::Refusal;
use super::window::Window;
use crate::Result;
use crate::protocol::{CsvOptions, CsvTable, Fault};

/// How much of a file's start is examined at first, and at most.
const SAMPLE_BYTES: [usize; 3] = [16 << 10, 256 << 10, 4 << 20];
const MAX_HEADER_BYTES: usize = 1 << 20;

/// What the start of one CSV file says about all of its rows.
pub(super) struct Csv {
    /// How the file is written.
    stored: Dialect,
    has_one_column: bool,
    /// Rewrites the rows of a file that is not written as the job gets its rows.
    pub alignment: Option<Alignment>,
    /// What separates the fields of the rows that the job gets.
    pub separator: u8,
    /// The header of those rows, and the names in it.
    pub header: Option<(Vec<u8>, ByteRecord)>,
    /// Titles and comments.
    pub lines_above_header: usize,
    /// The last row's fields and a buffer for one field, kept for the next row.
    buffers: Mutex<(ByteRecord, Vec<u8>)>,
}

impl Csv {
    /// Consumes what lies before the first row. `window` stands at the start of the file.
    pub fn read_head(
        path: &str,
        window: &mut Window<impl Read>,
        framing: &Framing,
        options: &CsvOptions,
    ) -> Result<Self> {
        let layout = find_layout(window, framing, options)?;
        let stored = Dialect { separator: layout.separator, backslash: options.backslash };
        let own_header = layout.header.clone().map(|header| window.held()[header].to_vec());
        if own_header.as_ref().is_some_and(|header| header.len() > MAX_HEADER_BYTES) {
            return Err(header_too_long().into());
        }
        window.consume(layout.rows_start);

        let table = options.table.as_ref().filter(|_| own_header.is_some());
        let separator = framing.csv_separator.or(table.map(|table| table.separator)).unwrap_or(stored.separator);
        if framing.needs_csv_separator && framing.csv_separator.is_none() && separator != b',' {
            let (file, shown) = (table.map_or(path, |table| &table.file), separator.escape_ascii());
            return Err(Fault::Usage(format!(
                "the fields of {file} are separated by '{shown}', so by commas its first row has one field; pass \
                 --csv-separator '{shown}', and have the script read rows that way"
            ))
            .into());
        }
        let alignment = Alignment::new(stored, separator, own_header.as_deref().zip(table))?;
        let header = own_header.map(|own| {
            let mut row = Vec::new();
            match (table, &alignment) {
                (Some(table), _) => row.clone_from(&table.header),
                (None, Some(alignment)) => alignment.rewrite(&own, &mut row),
                (None, None) => row = own,
            }
            let names = ByteRecord::from(Dialect::standard(separator).names(&row));
            (row, names)
        });
        let (has_one_column, lines_above_header) = (layout.columns == 1, layout.lines_above_header);
        Ok(Self { stored, has_one_column, alignment, separator, header, lines_above_header, buffers: Mutex::default() })
    }

    pub fn reader(&self) -> CsvRows {
        CsvRows::new(self.stored, self.has_one_column)
    }

    pub fn into_table(self, file: String) -> Option<CsvTable> {
        self.header.map(|(header, _)| CsvTable { file, separator: self.separator, header })
    }

    /// Cuts a row, as the job gets it, into its fields.
    pub fn with_fields<T>(&self, row: &[u8], take: impl FnOnce(&ByteRecord) -> T) -> T {
        let (fields, buffer) = &mut *self.buffers.lock().unwrap_or_else(PoisonError::into_inner);
        let dialect = Dialect::standard(self.separator);
        fields.clear();
        dialect.fields(row).for_each(|field| fields.push_field(dialect.unquote(field, buffer)));
        take(fields)
    }
}

fn find_layout(window: &mut Window<impl Read>, framing: &Framing, options: &CsvOptions) -> Result<Layout> {
    let wishes = Wishes {
        separator: framing.csv_separator,
        backslash: options.backslash,
        header: framing.csv_header,
        skip_lines: options.skip_lines,
    };
    for length in SAMPLE_BYTES {
        // The answer must not depend on how much happens to have been read.
        let held = window.at_least(length + 1)?;
        let (sample, at_end) = (&held[..held.len().min(length)], held.len() <= length);
        let found = layout::find(sample, at_end, &wishes)?;
        if let Some(layout) = found.filter(|layout| layout.is_sure || length == SAMPLE_BYTES[2]) {
            return Ok(layout);
        }
    }
    Err(header_too_long().into())
}

fn header_too_long() -> Refusal {
    Refusal("its header is longer than 1 MiB, or does not end within its first 4 MiB, which are the limits".to_owned())
}

/// The start of a row, for a message.
pub(super) fn shown(row: &[u8]) -> String {
    const SHOWN_BYTES: usize = 60;
    let line = &row[..memchr::memchr2(b'\n', b'\r', row).unwrap_or(row.len())];
    let more = if line.len() > SHOWN_BYTES { "..." } else { "" };
    format!("`{}{more}`", String::from_utf8_lossy(&line[..line.len().min(SHOWN_BYTES)]))
}
