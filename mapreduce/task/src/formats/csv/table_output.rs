//! Writes a table as CSV, with a header in each file.

use crate::error::Result;
use crate::formats::output_format::{OutputFormat, OutputLayout};
use crate::record::csv_fields::push_quoted;
use crate::table::{ColumnNames, json};

/// Null is an empty field, and the empty string is `""`. Lists and objects are written as JSON.
pub struct CsvRows(ColumnNames);

impl CsvRows {
    /// A table of these columns.
    pub fn new(names: Vec<String>) -> Self {
        Self(names.into())
    }
}

fn push_row<'a>(fields: impl ExactSizeIterator<Item = Option<&'a str>>, out: &mut Vec<u8>) {
    // In a single column, these would pass for the file's separator.
    let (start, separators) = (out.len(), if fields.len() == 1 { &[';', '|', '\t'][..] } else { &[] });
    for (index, field) in fields.enumerate() {
        out.extend((index > 0).then_some(b','));
        match field {
            Some(text)
                if text.trim().is_empty() || text.contains([',', '"', '\n', '\r']) || text.contains(separators) =>
            {
                push_quoted(text.as_bytes(), out);
            }
            text => out.extend_from_slice(text.unwrap_or_default().as_bytes()),
        }
    }
    // A blank line would be no row.
    out.extend_from_slice(if out.len() == start { b"\"\"\n" } else { b"\n" });
}

impl OutputFormat for CsvRows {
    fn layout(&self) -> OutputLayout {
        OutputLayout::Binary
    }

    fn begin_file(&mut self, out: &mut Vec<u8>) -> Result {
        push_row(self.0.as_slice().iter().map(|name| Some(name.as_str())), out);
        Ok(())
    }

    fn write_row(&mut self, row: &[u8], out: &mut Vec<u8>) -> Result {
        let mut fields = vec![None; self.0.as_slice().len()];
        json::for_each_column(row, |name, value| {
            let position = self.0.position_to_fill(name, |position| fields[position].is_some())?;
            fields[position] = Some(json::text_of(value)?);
            Ok(())
        })?;
        push_row(fields.iter().map(|field| field.as_ref()?.as_deref()), out);
        Ok(())
    }
}
