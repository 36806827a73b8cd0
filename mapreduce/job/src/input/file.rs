//! Opening a file or an archive's member at its first record.

use std::io;
use std::sync::Arc;

use super::content::{self, Archive, HEAD_BYTES};
use super::csv::Csv;
use super::encoding::{Charset, Decoded};
use super::framing::Framing;
use super::json;
use super::piece::Refusal;
use super::reader::{Frame, Reader};
use super::record::InputFile;
use super::unpack::{Stream, Unpacked};
use super::window::Window;
use crate::protocol::{CsvOptions, Format, Splitting};
use crate::{Result, kv};

const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";

pub(super) struct OpenFile {
    pub file: InputFile,
    pub reader: Arc<dyn Reader>,
    pub window: Window<Stream<'static>>,
    /// Records that start here or later are another piece's.
    pub end: u64,
    /// Whether the window stands behind a byte-order mark, which counts as a part of the first record.
    pub after_bom: bool,
}

/// All that opening a file depends on, but for the file.
pub(super) struct Opener<'a> {
    pub framing: &'a Framing,
    pub csv: &'a CsvOptions,
    pub read_bytes: usize,
}

impl Opener<'_> {
    /// The kind of archive that a file is to be read as.
    pub fn archive(&self, head: &[u8]) -> Option<Archive> {
        content::archive(head).filter(|_| self.framing.format != Format::WholeFile)
    }

    /// Whether a file with these first stored bytes can be read from the middle. One that will be refused cannot.
    pub fn is_splittable(&self, head: &[u8]) -> bool {
        content::codec(head, None).is_none() && self.archive(head).is_none() && matches!(self.examine(head), Ok(None))
    }

    /// Refuses a file that is not of the job's format, and says what its text must be decoded from.
    fn examine(&self, head: &[u8]) -> Result<Option<Charset>, Refusal> {
        let framing = self.framing;
        if framing.format == Format::Kv && !head.is_empty() && !kv::has_magic(head) {
            return Err(Refusal(kv::NOT_KV.into()));
        }
        if !framing.is_text && framing.encoding.is_none() {
            return Ok(None);
        }
        let charset = Charset::of_file(framing.encoding, head)?;
        if framing.is_text && charset.is_none_or(Charset::is_ascii_compatible) {
            content::why_not_text(head, framing.delimiter.as_deref()).map_or(Ok(()), |why| Err(Refusal(why)))?;
        }
        if charset.is_none() {
            self.check_json(head)?;
        }
        Ok(charset)
    }

    fn is_json_lines(&self) -> bool {
        self.framing.format == Format::Jsonl && self.framing.delimiter.is_none()
    }

    fn check_json(&self, head: &[u8]) -> Result<(), Refusal> {
        let text = head.strip_prefix(UTF8_BOM).unwrap_or(head);
        if self.is_json_lines() { json::check_head(text, head.len() < HEAD_BYTES) } else { Ok(()) }
    }

    /// Opens a file at its start, to be read up to `end`. `buffer` is only memory to reuse.
    pub fn open(
        &self,
        mut file: InputFile,
        mut content: Unpacked<'static>,
        end: u64,
        buffer: Vec<u8>,
    ) -> Result<OpenFile> {
        let (framing, charset) = (self.framing, self.examine(&content.head)?);
        if let Some(charset) = charset {
            content = Unpacked::as_is(Box::new(Decoded::new(charset, content.into_stream())))?;
            self.check_json(&content.head)?;
        }
        let mut after_bom = framing.is_text && content.head.starts_with(UTF8_BOM);
        let mut window = Window::new(content.into_stream(), buffer, self.read_bytes);
        if after_bom {
            window.at_least(UTF8_BOM.len())?;
            window.consume(UTF8_BOM.len());
        }
        let first = window.offset;
        if self.is_json_lines() && is_one_array(&file.path, &mut window)? {
            return Err(json::one_array().into());
        }
        if framing.format == Format::Csv {
            file.csv = Some(Csv::read_head(&file.path, &mut window, framing, self.csv)?);
            after_bom &= window.offset == first;
        }
        let end = if after_bom && framing.splitting == Splitting::Anywhere { end.max(first + 1) } else { end };
        Ok(OpenFile { reader: self.reader_of(&file), file, window, end, after_bom })
    }

    pub fn reader_of(&self, file: &InputFile) -> Arc<dyn Reader> {
        file.csv.as_ref().map_or_else(|| self.framing.reader.clone(), |csv| Arc::new(csv.reader()))
    }
}

/// Whether a file is an array that fills its only line, or goes on after a long first one.
fn is_one_array(path: &str, window: &mut Window<Stream>) -> io::Result<bool> {
    if !json::may_be_one_array(path, window.at_least(HEAD_BYTES)?) {
        return Ok(false);
    }
    loop {
        let text = window.held().trim_ascii();
        if let Some(end) = memchr::memchr2(b'\n', b'\r', text) {
            return Ok(text[..end].trim_ascii_end().ends_with(b","));
        }
        if window.at_end() || window.held().len() > crate::MAX_RECORD_BYTES {
            return Ok(true);
        }
        window.fill()?;
    }
}

impl OpenFile {
    /// Passes the end of the record that the window stands in, without holding all of it.
    pub fn pass_earlier_record(&mut self, look_back: usize) -> Result {
        while self.window.offset < self.end && !self.window.at_least(1)?.is_empty() {
            match self.reader.read(self.window.held(), self.window.at_end())? {
                Frame::Record { length, .. } | Frame::Skip(length) => {
                    self.window.consume(length);
                    break;
                }
                Frame::Incomplete => {
                    self.window.consume(self.window.held().len().saturating_sub(look_back));
                    self.window.fill()?;
                }
            }
        }
        Ok(())
    }
}
