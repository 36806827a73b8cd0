//! The fields of one CSV row, with and without their quotes.

use std::sync::{Mutex, PoisonError};

use csv::ByteRecord;
use memchr::{memchr, memchr2};
use serde::de::DeserializeOwned;

use crate::error::Result;
use crate::table::json::{self, ObjectWriter};

/// How a CSV file is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dialect {
    /// What stands between two fields.
    pub separator: u8,
    /// Whether, within quotes, a backslash escapes a quote or a backslash.
    pub backslash: bool,
}

impl Dialect {
    /// With quotes doubled, as RFC 4180 has it.
    pub fn standard(separator: u8) -> Self {
        Self { separator, backslash: false }
    }

    /// Where the quote lies that closes a field. `bytes` starts after the one that opens it.
    #[inline]
    pub fn closing_quote(self, bytes: &[u8]) -> Option<usize> {
        let mut from = 0;
        loop {
            let rest = bytes.get(from..)?;
            let at = from + if self.backslash { memchr2(b'"', b'\\', rest) } else { memchr(b'"', rest) }?;
            match bytes[at..] {
                [b'\\', ..] | [b'"', b'"', ..] => from = at + 2,
                _ => return Some(at),
            }
        }
    }

    /// The fields with their quotes. An empty row has one field.
    #[inline]
    pub(crate) fn fields(self, row: &[u8]) -> impl Iterator<Item = &[u8]> {
        let mut rest = Some(row);
        std::iter::from_fn(move || {
            let row = rest?;
            let quoted = row.strip_prefix(b"\"").and_then(|text| self.closing_quote(text)).map_or(0, |at| at + 2);
            let end = row[quoted..].iter().position(|&byte| byte == self.separator).map(|at| quoted + at);
            rest = end.map(|end| &row[end + 1..]);
            Some(&row[..end.unwrap_or(row.len())])
        })
    }

    /// The text of a field, which is put into `buffer` if it had quotes.
    #[inline]
    pub(crate) fn unquote<'a>(self, field: &'a [u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
        let Some(quoted) = field.strip_prefix(b"\"") else { return field };
        let mut text = &quoted[..self.closing_quote(quoted).unwrap_or(quoted.len())];
        buffer.clear();
        while let Some(at) = memchr2(b'"', if self.backslash { b'\\' } else { b'"' }, text) {
            let escapes = matches!(text.get(at + 1), Some(b'"' | b'\\'));
            buffer.extend_from_slice(&text[..at]);
            buffer.push(text[at + usize::from(escapes)]);
            text = &text[at + 1 + usize::from(escapes)..];
        }
        buffer.extend_from_slice(text);
        buffer
    }

    /// The names in a header, without the spaces around them.
    pub(crate) fn names(self, header: &[u8]) -> Vec<Vec<u8>> {
        self.fields(header).map(|field| self.unquote(field, &mut Vec::new()).trim_ascii().to_vec()).collect()
    }
}

/// Appends a field's text in quotes.
pub(crate) fn push_quoted(text: &[u8], row: &mut Vec<u8>) {
    row.push(b'"');
    for part in text.split_inclusive(|&byte| byte == b'"') {
        row.extend_from_slice(part);
        row.extend(part.last().filter(|&&last| last == b'"'));
    }
    row.push(b'"');
}

/// The start of a row, for a message.
pub(crate) fn shown(row: &[u8]) -> String {
    const SHOWN_BYTES: usize = 60;
    let line = &row[..memchr::memchr2(b'\n', b'\r', row).unwrap_or(row.len())];
    let more = if line.len() > SHOWN_BYTES { "..." } else { "" };
    format!("`{}{more}`", String::from_utf8_lossy(&line[..line.len().min(SHOWN_BYTES)]))
}

/// The separator and the columns of the CSV rows that a job gets from one file.
pub struct CsvSchema {
    pub(crate) separator: u8,
    /// The header row, and the names in it.
    pub(crate) header: Option<(Vec<u8>, ByteRecord)>,
    /// The last row's fields and a buffer for one field, kept so that the next row allocates nothing.
    buffers: Mutex<(ByteRecord, Vec<u8>)>,
}

impl CsvSchema {
    pub(crate) fn new(separator: u8, header: Option<Vec<u8>>) -> Self {
        let with_names = |row: Vec<u8>| {
            let names = ByteRecord::from(Dialect::standard(separator).names(&row));
            (row, names)
        };
        Self { separator, header: header.map(with_names), buffers: Mutex::default() }
    }

    /// Appends a row as a JSON object of strings. An empty field without quotes is null.
    pub(crate) fn write_json(&self, row: &[u8], out: &mut Vec<u8>) -> Result {
        let not_utf8 = |cause| format!("the row {} or its header is not UTF-8 ({cause}); see --encoding", shown(row));
        let (dialect, mut buffer, mut object) = (Dialect::standard(self.separator), Vec::new(), ObjectWriter::new(out));
        for (index, field) in dialect.fields(row).enumerate() {
            let out = match self.header.as_ref().map(|(_, names)| names.get(index)) {
                Some(Some(name)) if !name.is_empty() => object.member(str::from_utf8(name).map_err(not_utf8)?),
                Some(None) => return Err(format!("the row {} has more fields than the header", shown(row)).into()),
                _ => object.member(&format!("column{}", index + 1)),
            };
            match field {
                [] => out.extend_from_slice(b"null"),
                _ => json::push_string(str::from_utf8(dialect.unquote(field, &mut buffer)).map_err(not_utf8)?, out),
            }
        }
        object.end();
        Ok(())
    }

    pub(super) fn deserialize<T: DeserializeOwned>(&self, row: &[u8]) -> Result<T> {
        let (fields, buffer) = &mut *self.buffers.lock().unwrap_or_else(PoisonError::into_inner);
        split_row(row, self.separator, fields, buffer);
        let value = fields.deserialize(self.header.as_ref().map(|(_, names)| names));
        value.map_err(|cause| format!("cannot read the row {}: {cause}", shown(row)).into())
    }
}

/// Replaces `fields` with the unquoted fields of a row in the standard dialect.
///
/// A quoted field seldom holds a quote, and is then searched once and copied once. From the first field that does,
/// the row is read the general way, which searches each quoted field three times and copies it twice.
fn split_row(mut row: &[u8], separator: u8, fields: &mut ByteRecord, buffer: &mut Vec<u8>) {
    fields.clear();
    loop {
        let (text, rest) = match row {
            [b'"', quoted @ ..] => match memchr(b'"', quoted) {
                Some(end) if quoted.get(end + 1).is_none_or(|&next| next == separator) => {
                    (&quoted[..end], &quoted[end + 1..])
                }
                _ => break,
            },
            _ => row.split_at(row.iter().position(|&byte| byte == separator).unwrap_or(row.len())),
        };
        fields.push_field(text);
        let [_separator, next @ ..] = rest else { return };
        row = next;
    }
    let dialect = Dialect::standard(separator);
    dialect.fields(row).for_each(|field| fields.push_field(dialect.unquote(field, buffer)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_way_to_fields_agrees_with_the_general_way() {
        let (dialect, mut fields) = (Dialect::standard(b','), ByteRecord::new());
        for seed in 0..5000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let row = Vec::from_iter((0..rng.usize(..10)).map(|_| b"\"\",a "[rng.usize(..5)]));
            split_row(&row, b',', &mut fields, &mut Vec::new());
            let general = Vec::from_iter(dialect.fields(&row).map(|it| dialect.unquote(it, &mut Vec::new()).to_vec()));
            assert_eq!(fields, general, "{}", row.escape_ascii());
        }
    }
}
