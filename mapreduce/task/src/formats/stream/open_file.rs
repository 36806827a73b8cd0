//! A file or an archive's member that is being read, a batch of records at a time.

use std::io;

use super::parser::{CopiedRecords, CopyLimit, ParserLoops};
use super::window::Window;
use crate::cpu;
use crate::error::Result;
use crate::file::Stream;
use crate::record::{RecordOrigin, Span};

pub(super) struct OpenFile {
    pub origin: RecordOrigin,
    pub parser: Box<dyn ParserLoops>,
    pub window: Window<Stream<'static>>,
    /// Records that start here or later belong to another split.
    pub end: u64,
    /// Whether the window stands right behind a byte-order mark, which counts as a part of the first record.
    pub after_bom: bool,
    /// Whether the file is empty and is a record all the same, which has yet to be given.
    pub owes_empty_record: bool,
}

impl OpenFile {
    /// Whether every byte has been consumed.
    pub fn has_ended(&self) -> bool {
        self.window.at_end() && self.window.held().is_empty()
    }

    /// Copies the next records into `out`, which is empty.
    pub fn copy_records(&mut self, limit: CopyLimit, out: &mut CopiedRecords) -> Result {
        if std::mem::take(&mut self.owes_empty_record) {
            out.spans.push(Span { length: 0, offset: 0 });
            out.bytes.push(b'\n');
            return Ok(());
        }
        let start = self.window.offset;
        self.parser.copy_records(&mut self.window, CopyLimit { end: limit.end.min(self.end), ..limit }, out)?;
        if std::mem::take(&mut self.after_bom)
            && let Some(first) = out.spans.first_mut().filter(|first| first.offset == start)
        {
            first.offset = 0;
        }
        Ok(())
    }

    /// Consumes the split's lines that are in the window, and returns their number and their length. Returns `None`
    /// and consumes nothing if they have to be copied, as when one does not end with a bare LF.
    pub fn consume_plain_lines(&mut self) -> io::Result<Option<(usize, usize)>> {
        let window = &mut self.window;
        if self.after_bom || window.offset >= self.end {
            return Ok(None);
        }
        if !window.at_end() && memchr::memchr2(b'\n', b'\r', window.held()).is_none() {
            window.fill()?;
        }
        let held = window.held();
        let last_start = usize::try_from(self.end - window.offset - 1).unwrap_or(usize::MAX);
        let split_end =
            held.get(last_start..).and_then(|rest| memchr::memchr(b'\n', rest)).map(|index| last_start + index);
        let Some(end) = split_end.or_else(|| memchr::memrchr(b'\n', held)) else { return Ok(None) };
        let lines = cpu::count_plain_lines(&held[..=end]).map(|count| (count, end + 1));
        Ok(lines.inspect(|&(_, length)| _ = window.consume(length)))
    }
}
