//! Whole files. Each file is one record, so none is ever split.

use super::input_format::Splitting;
use super::stream::{FileContent, FileParser, FileStart, Frame, RecordParser, StreamFormat};
use crate::error::Result;

pub(super) struct WholeFileInput;

impl StreamFormat for WholeFileInput {
    fn open_file(&self, _: FileStart) -> Result<FileParser> {
        Ok(FileParser::new(WholeFileParser))
    }

    fn content(&self) -> FileContent<'_> {
        FileContent::OneRecord
    }

    fn splitting(&self) -> Splitting {
        Splitting::Never
    }
}

struct WholeFileParser;

impl RecordParser for WholeFileParser {
    fn frame(&mut self, bytes: &[u8], at_end: bool) -> Result<Frame> {
        Ok(if at_end { Frame::Record { body: 0..bytes.len(), length: bytes.len() } } else { Frame::Incomplete })
    }
}
