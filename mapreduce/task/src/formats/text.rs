//! Text. A record is a line, a group of lines, or whatever ends with a delimiter. Output is `key TAB value`.

use memchr::memmem;

use super::input_format::Splitting;
use super::options::InputOptions;
use super::output_format::{OutputFormat, OutputLayout};
use super::stream::{FileContent, FileParser, FileStart, Frame, RecordParser, StreamFormat, frame};
use crate::error::Result;
use crate::value::render;

pub(super) enum TextInput {
    Lines,
    LineGroups(u32),
    Delimited(Vec<u8>),
}

impl TextInput {
    pub fn new(options: &InputOptions) -> Self {
        match (&options.delimiter, options.lines_per_record) {
            (Some(delimiter), _) => Self::Delimited(delimiter.clone()),
            (None, Some(lines @ 2..)) => Self::LineGroups(lines),
            (None, _) => Self::Lines,
        }
    }
}

impl StreamFormat for TextInput {
    fn open_file(&self, _: FileStart) -> Result<FileParser> {
        Ok(match self {
            Self::Lines => FileParser::new(LineParser),
            Self::LineGroups(lines) => FileParser::new(LineGroupParser(*lines)),
            Self::Delimited(delimiter) => FileParser::new(DelimitedParser(memmem::Finder::new(delimiter).into_owned())),
        })
    }

    fn content(&self) -> FileContent<'_> {
        FileContent::Text { delimiter: if let Self::Delimited(delimiter) = self { Some(delimiter) } else { None } }
    }

    fn splitting(&self) -> Splitting {
        match self {
            Self::LineGroups(_) => Splitting::ByScan,
            Self::Delimited(delimiter) if overlaps_itself(delimiter) => Splitting::ByScan,
            Self::Lines | Self::Delimited(_) => Splitting::Anywhere,
        }
    }

    fn records_are_lines(&self) -> bool {
        matches!(self, Self::Lines)
    }
}

/// With a delimiter such as `aa`, only the start of a run of `a` tells where each delimiter in it lies.
fn overlaps_itself(delimiter: &[u8]) -> bool {
    (1..delimiter.len()).any(|shift| delimiter.starts_with(&delimiter[shift..]))
}

struct LineParser;

impl RecordParser for LineParser {
    #[inline]
    fn frame(&mut self, bytes: &[u8], at_end: bool) -> Result<Frame> {
        Ok(frame::line(bytes, at_end))
    }
}

/// So many lines make a record. The last record of a file may have fewer.
struct LineGroupParser(u32);

impl RecordParser for LineGroupParser {
    fn frame(&mut self, bytes: &[u8], at_end: bool) -> Result<Frame> {
        let (mut end, mut taken) = (0, 0);
        for _ in 0..self.0 {
            if at_end && taken == bytes.len() {
                break;
            }
            let Frame::Record { body, length } = frame::line(&bytes[taken..], at_end) else {
                return Ok(Frame::Incomplete);
            };
            (end, taken) = (taken + body.end, taken + length);
        }
        Ok(Frame::Record { body: 0..end, length: taken })
    }
}

struct DelimitedParser(memmem::Finder<'static>);

impl RecordParser for DelimitedParser {
    #[inline]
    fn frame(&mut self, bytes: &[u8], at_end: bool) -> Result<Frame> {
        Ok(match self.0.find(bytes) {
            Some(end) => Frame::Record { body: 0..end, length: end + self.0.needle().len() },
            None => frame::up_to_line_end(bytes, None, at_end),
        })
    }
}

pub(crate) struct TextOutput;

impl OutputFormat for TextOutput {
    fn layout(&self) -> OutputLayout {
        OutputLayout::TabSeparated
    }

    fn write_pair(&mut self, pair: &[u8], out: &mut Vec<u8>) -> Result {
        render::text(pair, out).map(|()| out.push(b'\n'))
    }
}
