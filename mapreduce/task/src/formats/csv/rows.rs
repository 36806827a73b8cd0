//! Where the rows of a CSV file end.

use memchr::memchr3;

use super::align::Alignment;
use crate::error::{Error, Result};
use crate::formats::stream::frame::up_to_line_end;
use crate::formats::stream::{Frame, RecordParser};
use crate::record::csv_fields::{Dialect, shown};

/// A row ends at a line end outside quotes. A quote opens only at the start of a field, and must close at its end.
///
/// A blank line is no row, but in a file of one column it is an empty cell if a value follows.
pub struct RowParser {
    dialect: Dialect,
    has_one_column: bool,
    /// Present if the file is not written as the job gets its rows.
    alignment: Option<Alignment>,
    /// How many of the next bytes are known to be line ends that a value follows. Without it, each blank line of a
    /// long run would search the rest of the run.
    blank_bytes: usize,
}

impl RowParser {
    pub fn new(dialect: Dialect, has_one_column: bool, alignment: Option<Alignment>) -> Self {
        Self { dialect, has_one_column, alignment, blank_bytes: 0 }
    }

    fn blank_line(&mut self, bytes: &[u8], length: usize, at_end: bool) -> Frame {
        let known = Some(self.blank_bytes).filter(|&known| known > 0);
        match known.or_else(|| bytes.iter().position(|byte| !matches!(byte, b'\n' | b'\r'))) {
            Some(run) => {
                self.blank_bytes = run - length;
                Frame::Record { body: 0..0, length }
            }
            None if at_end => Frame::Skip(bytes.len()),
            None => Frame::Incomplete,
        }
    }

    fn is_padding(&self, byte: u8) -> bool {
        matches!(byte, b' ' | b'\t') && byte != self.dialect.separator
    }

    /// `escaped` says that a backslash stands before one of the row's quotes.
    #[cold]
    fn misquoted(&self, row: &[u8], fault: &str, escaped: bool) -> Error {
        let remedy = match escaped && !self.dialect.backslash {
            true => "if a backslash escapes the file's quotes, pass --csv-backslash",
            false => "mend its quotes, or pass --format text",
        };
        format!("the row {} has a quote that {fault}; {remedy}", shown(row)).into()
    }
}

impl RecordParser for RowParser {
    #[inline]
    fn frame(&mut self, bytes: &[u8], at_end: bool) -> Result<Frame> {
        let separator = self.dialect.separator;
        let has_escape = |end: usize| memchr::memmem::find(&bytes[..end], b"\\\"").is_some();
        let (mut from, mut closed_by_escape) = (0, false);
        loop {
            let found = memchr3(b'"', b'\n', b'\r', &bytes[from..]).map(|index| from + index);
            let Some(quote) = found.filter(|&index| bytes[index] == b'"') else {
                return Ok(match up_to_line_end(bytes, found, at_end) {
                    Frame::Record { body, length } if self.has_one_column && body.is_empty() => {
                        self.blank_line(bytes, length, at_end)
                    }
                    Frame::Record { body, length }
                        if !self.has_one_column && bytes[body.clone()].iter().all(|&byte| self.is_padding(byte)) =>
                    {
                        Frame::Skip(length)
                    }
                    frame => frame,
                });
            };
            from = quote + 1;
            if quote > 0 && bytes[quote - 1] != separator {
                // An inch mark is fine, but in `"a\",b"` this quote was meant to close the field.
                if closed_by_escape {
                    return Err(self.misquoted(bytes, "follows a backslash", true));
                }
                continue;
            }
            let Some(closing) = self.dialect.closing_quote(&bytes[from..]).map(|index| from + index) else {
                return match at_end {
                    true => Err(self.misquoted(bytes, "is never closed", has_escape(bytes.len()))),
                    false => Ok(Frame::Incomplete),
                };
            };
            closed_by_escape |= !self.dialect.backslash && bytes[closing - 1] == b'\\';
            from = closing + 1;
            match bytes[from..].iter().find(|&&byte| !self.is_padding(byte)) {
                None if !at_end => return Ok(Frame::Incomplete),
                Some(&next) if next != separator && next != b'\n' && next != b'\r' => {
                    let fault = match memchr::memchr_iter(b'\n', &bytes[quote..closing]).count() {
                        0 => "closes in the middle of a field".to_owned(),
                        1 => "closes in the middle of a field on the next line".to_owned(),
                        lines => format!("closes in the middle of a field {lines} lines later"),
                    };
                    return Err(self.misquoted(bytes, &fault, has_escape(from)));
                }
                _ => {}
            }
        }
    }

    #[inline]
    fn convert(&mut self, row: &[u8], out: &mut Vec<u8>) -> Result {
        match &mut self.alignment {
            Some(alignment) => alignment.rewrite(row, out),
            None => out.extend_from_slice(row),
        }
        Ok(())
    }
}
