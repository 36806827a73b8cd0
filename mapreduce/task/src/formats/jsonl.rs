//! JSON Lines: one JSON value on each line. A file that is one JSON document is refused.

use std::io;

use serde::de::IgnoredAny;

use super::input_format::Splitting;
use super::options::InputOptions;
use super::output_format::{OutputFormat, OutputLayout};
use super::stream::{FileContent, FileParser, FileStart, Frame, RecordParser, StreamFormat, Window, frame};
use super::text::TextInput;
use crate::error::{FormatError, Result};
use crate::file::Stream;
use crate::file::content::HEAD_BYTES;
use crate::limits::MAX_RECORD_BYTES;
use crate::value::render;

pub(super) struct JsonlInput {
    /// With a delimiter a value may span lines, so the file is simply read as delimited text.
    delimited: Option<TextInput>,
}

impl JsonlInput {
    pub fn new(options: &InputOptions) -> Self {
        Self { delimited: options.delimiter.clone().map(TextInput::Delimited) }
    }
}

impl StreamFormat for JsonlInput {
    fn open_file(&self, start: FileStart) -> Result<FileParser> {
        if let Some(text) = &self.delimited {
            return text.open_file(start);
        }
        if start.is_first_split && is_one_array(start.path, start.window)? {
            return Err(one_array().into());
        }
        Ok(FileParser::new(JsonlParser))
    }

    fn content(&self) -> FileContent<'_> {
        self.delimited.as_ref().map_or(FileContent::Text { delimiter: None }, TextInput::content)
    }

    fn check_head(&self, head: &[u8]) -> Result<(), FormatError> {
        let text = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head);
        if self.delimited.is_some() { Ok(()) } else { check_first_value(text, head.len() < HEAD_BYTES) }
    }

    fn splitting(&self) -> Splitting {
        self.delimited.as_ref().map_or(Splitting::Anywhere, TextInput::splitting)
    }
}

/// Each line that is not blank is a record.
struct JsonlParser;

impl RecordParser for JsonlParser {
    #[inline]
    fn frame(&mut self, bytes: &[u8], at_end: bool) -> Result<Frame> {
        Ok(match frame::line(bytes, at_end) {
            Frame::Record { body, length } if bytes[body.clone()].trim_ascii_start().is_empty() => Frame::Skip(length),
            frame => frame,
        })
    }
}

pub(crate) struct JsonlOutput;

impl OutputFormat for JsonlOutput {
    fn layout(&self) -> OutputLayout {
        OutputLayout::Lines
    }

    fn write_pair(&mut self, pair: &[u8], out: &mut Vec<u8>) -> Result {
        render::json_line(pair, out).map(|()| out.push(b'\n'))
    }
}

/// Whether a file is an array that fills its only line, or goes on after a long first one.
fn is_one_array(path: &str, window: &mut Window<Stream>) -> io::Result<bool> {
    if !may_be_one_array(path, window.at_least(HEAD_BYTES)?) {
        return Ok(false);
    }
    loop {
        let text = window.held().trim_ascii();
        if let Some(end) = memchr::memchr2(b'\n', b'\r', text) {
            return Ok(text[..end].trim_ascii_end().ends_with(b","));
        }
        if window.at_end() || window.held().len() > MAX_RECORD_BYTES {
            return Ok(true);
        }
        window.fill()?;
    }
}

/// Refuses a file whose first value spans lines. `head` is its start, and `at_end` says that it is all of it.
fn check_first_value(head: &[u8], at_end: bool) -> Result<(), FormatError> {
    let head = head.trim_ascii();
    let mut values = serde_json::Deserializer::from_slice(head).into_iter::<IgnoredAny>();
    let first = match values.next() {
        Some(Ok(_)) => &head[..values.byte_offset()],
        Some(Err(error)) if error.is_eof() && !at_end => head,
        // A malformed line is the job's to fail on or to skip.
        _ => return Ok(()),
    };
    match first {
        _ if memchr::memchr2(b'\n', b'\r', first).is_none() => Ok(()),
        [b'[', ..] => Err(one_array()),
        _ => Err(FormatError(
            "its JSON values span several lines, so it is not JSON Lines; convert it with \"jq -c .\"".to_owned(),
        )),
    }
}

/// Whether a file that starts so would be one JSON array, rather than one row, if no other line followed.
fn may_be_one_array(path: &str, head: &[u8]) -> bool {
    let name = path.rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
    let is_named_as_lines = name.contains(".jsonl") || name.contains(".ndjson");
    let first_element = head.trim_ascii_start().strip_prefix(b"[").map(<[u8]>::trim_ascii_start);
    // A job may well have written a single row into a part.
    !name.starts_with("part-") && first_element.is_some_and(|first| first.starts_with(b"{") || !is_named_as_lines)
}

fn one_array() -> FormatError {
    FormatError("it is one JSON array and not JSON Lines; convert it with \"jq -c '.[]'\"".to_owned())
}
