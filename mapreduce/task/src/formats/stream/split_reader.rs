//! Opens a split and reads its records. A record belongs to the split in which it starts.
//!
//! The master plans splits without reading the files. So each split looks at its file's first bytes, and if those
//! show that the file cannot be read from the middle, the first split reads all of it and the others read nothing.

use std::io::{Cursor, Read};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::format::{FileContent, FileStart};
use super::open_file::OpenFile;
use super::parser::{CopiedRecords, CopyLimit, FileParser, SplitSize};
use super::settings::{ReadBuffers, StreamSettings};
use super::window::Window;
use crate::codec::Codec;
use crate::error::{Error, Result};
use crate::file::archive::ArchiveMembers;
use crate::file::charset::{Charset, Decoded};
use crate::file::content::{self, Archive};
use crate::file::{InputFile, Stream, Unpacked};
use crate::formats::input_format::{BatchLimit, MemberError, ReadContext, RecordReader, Splitting};
use crate::record::{Batch, RecordOrigin};

const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";

/// How much of a file's start a later split asks for, beyond the head, if its format reads a header.
const HEADER_FETCH_BYTES: u64 = 16 << 10;

/// The records of one split: those of its file, or those of an archive's members in turn.
pub(in crate::formats) struct SplitReader {
    settings: Arc<StreamSettings>,
    context: Rc<dyn ReadContext>,
    file: InputFile,
    members: Option<ArchiveMembers>,
    /// The name of the member that is being opened or read.
    member: Option<String>,
    /// Absent once there are no more records.
    open: Option<OpenFile>,
    /// Whether offsets count the file's stored bytes, so that it can be split at them.
    is_plain: bool,
    buffers: ReadBuffers,
    /// The length of the current batch, if it was left in the window and not copied.
    in_place_bytes: Option<usize>,
    input_bytes: u64,
}

impl SplitReader {
    pub(super) fn open(
        settings: &Arc<StreamSettings>,
        file: &InputFile,
        split: Range<u64>,
        context: Rc<dyn ReadContext>,
    ) -> Result<Self> {
        let buffers = settings.spare_buffers.lock().map(|mut spare| std::mem::take(&mut *spare)).unwrap_or_default();
        let mut reader = Self {
            settings: settings.clone(),
            context,
            file: file.clone(),
            members: None,
            member: None,
            open: None,
            is_plain: false,
            buffers,
            in_place_bytes: None,
            input_bytes: 0,
        };
        let opened = if split.start == 0 { reader.open_first_split(split.end) } else { reader.open_later_split(split) };
        opened.map_err(|cause| reader.in_member(cause))?;
        Ok(reader)
    }

    fn open_first_split(&mut self, split_end: u64) -> Result {
        let (path, is_whole) = (self.file.path(), split_end >= self.file.size());
        let stored = Unpacked::as_is(self.file.stream(0..split_end))?;
        if !is_whole {
            self.file.remember_head(&stored.head);
        }
        let content = stored.unpack(Codec::of_path(path))?;
        let is_empty_tar = is_whole && self.settings.is_text() && content::is_empty_tar(path, &content.head);
        if let Some(kind) = self.settings.archive(&content.head).or(is_empty_tar.then_some(Archive::Tar)) {
            drop(content);
            let scratch = self.context.scratch().to_owned();
            self.members = Some(ArchiveMembers::open(&self.file, kind, split_end, scratch)?);
            return self.open_next_member();
        }
        let charset = self.settings.examine(&content.head)?;
        self.is_plain = !content.was_packed && charset.is_none();
        self.open_from_start(content, charset, if self.is_plain && !is_whole { split_end } else { u64::MAX })
    }

    fn open_later_split(&mut self, split: Range<u64>) -> Result {
        let head = self.file.head()?.to_vec();
        if !self.settings.is_splittable(&head) {
            return Ok(());
        }
        let (has_bom, head_bytes) = (self.settings.is_text() && head.starts_with(UTF8_BOM), head.len() as u64);
        let start = Cursor::new(head).chain(self.file.stream(head_bytes..head_bytes + HEADER_FETCH_BYTES));
        let mut open = self.read_header(Box::new(start), has_bom, false)?;

        let look_back = self.settings.look_back_bytes();
        let first = split.start.saturating_sub(look_back as u64);
        let stream: Stream = self.file.stream(first..split.end);
        open.window = Window::new(stream, open.window.into_buffer(), self.context.buffer_bytes());
        (open.window.offset, open.end, open.after_bom) = (first, split.end, false);
        if look_back > 0 {
            open.parser.skip_partial_record(&mut open.window, open.end, look_back)?;
        }
        self.open = Some(open);
        Ok(())
    }

    /// Closes the current file, and opens the archive's next member if there is one.
    fn open_next_member(&mut self) -> Result {
        self.close_file();
        if let Some(member) = self.members.as_mut().map(ArchiveMembers::next).transpose()?.flatten() {
            self.member = Some(member.name.clone());
            let content = Unpacked::as_is(Box::new(member))?;
            let charset = self.settings.examine(&content.head)?;
            self.open_from_start(content, charset, u64::MAX)?;
        }
        Ok(())
    }

    fn close_file(&mut self) {
        self.member = None;
        if let Some(open) = self.open.take() {
            self.buffers.window = open.window.into_buffer();
        }
    }

    /// Opens a file that has been examined, to give the records that start before `end`.
    fn open_from_start(&mut self, mut content: Unpacked<'static>, charset: Option<Charset>, end: u64) -> Result {
        if let Some(charset) = charset {
            content = Unpacked::as_is(Box::new(Decoded::new(charset, content.into_stream())))?;
            self.settings.format.check_head(&content.head)?;
        }
        let (has_bom, is_empty) =
            (self.settings.is_text() && content.head.starts_with(UTF8_BOM), content.head.is_empty());
        let mut open = self.read_header(content.into_stream(), has_bom, true)?;
        // The first record starts with the byte-order mark, so it is this split's even if the split ends within that.
        let owns_first_record = open.after_bom && self.settings.splitting == Splitting::Anywhere;
        open.end = if owns_first_record { end.max(open.window.offset + 1) } else { end };
        open.owes_empty_record = is_empty && self.settings.format.content() == FileContent::OneRecord;
        self.open = Some(open);
        Ok(())
    }

    /// Lets the format read the start of a file. The result stands at the first record.
    fn read_header(&mut self, start: Stream<'static>, has_bom: bool, is_first_split: bool) -> Result<OpenFile> {
        let mut window = Window::new(start, std::mem::take(&mut self.buffers.window), self.context.buffer_bytes());
        if has_bom {
            window.at_least(UTF8_BOM.len())?;
            window.consume(UTF8_BOM.len());
        }
        let path = match &self.member {
            Some(member) => format!("{}/{member}", self.file.path()),
            None => self.file.path().to_owned(),
        };
        let start = FileStart { path: &path, window: &mut window, is_first_split, context: &*self.context };
        let FileParser { loops: parser, kind } = self.settings.format.open_file(start)?;
        let after_bom = has_bom && window.offset == UTF8_BOM.len() as u64;
        let origin = RecordOrigin { path, is_member: self.member.is_some(), kind };
        Ok(OpenFile { origin, parser, window, end: u64::MAX, after_bom, owes_empty_record: false })
    }

    fn in_member(&self, cause: Error) -> Error {
        match self.member.clone() {
            Some(name) => MemberError { name, cause }.into(),
            None => cause,
        }
    }

    /// Parses the whole file to find where it can be cut. A compressed or encoded file or an archive
    /// has no such places.
    pub(super) fn find_cuts(mut self, size: SplitSize) -> Result<Vec<u64>> {
        match &mut self.open {
            Some(open) if self.is_plain => open.parser.find_cuts(&mut open.window, size),
            _ => Ok(Vec::new()),
        }
    }

    /// What the start of the current file has shown. `None` if there are no more files.
    pub fn origin(&self) -> Option<&RecordOrigin> {
        self.open.as_ref().map(|open| &open.origin)
    }

    /// Passes over the rest of the current file, to the archive's next member if there is one.
    pub fn skip_file(&mut self) -> Result {
        self.open.as_mut().map_or(Ok(()), |open| open.window.discard())?;
        self.open_next_member()
    }

    fn read_batch(&mut self, limit: BatchLimit) -> Result<usize> {
        while let Some(open) = &mut self.open {
            let (start, copied) = (open.window.offset, &mut self.buffers.copied);
            copied.bytes.clear();
            copied.spans.clear();
            let may_stay_in_place = limit == BatchLimit::NONE && self.settings.format.records_are_lines();
            let lines = if may_stay_in_place { open.consume_plain_lines()? } else { None };
            if lines.is_none() {
                let end = start.saturating_add(limit.input_bytes.saturating_sub(self.input_bytes));
                let bytes = self.context.buffer_bytes() / 2;
                open.copy_records(
                    CopyLimit { end, records: limit.records, bytes, as_stored: limit.as_stored },
                    copied,
                )?;
            }
            self.input_bytes += open.window.offset - start;
            self.in_place_bytes = lines.map(|(_, length)| length);
            match lines.map_or(copied.spans.len(), |(count, _)| count) {
                0 if open.has_ended() => self.open_next_member()?,
                records => return Ok(records),
            }
        }
        Ok(0)
    }
}

impl RecordReader for SplitReader {
    fn advance(&mut self, limit: BatchLimit) -> Result<usize> {
        self.read_batch(limit).map_err(|cause| self.in_member(cause))
    }

    fn batch(&self) -> Batch<'_> {
        let OpenFile { window, origin, .. } = self.open.as_ref().expect("the last batch had records");
        let CopiedRecords { bytes, spans } = &self.buffers.copied;
        match self.in_place_bytes {
            Some(length) => {
                Batch { bytes: window.just_consumed(length), spans, offset: window.offset - length as u64, origin }
            }
            None => Batch { bytes, spans, offset: spans[0].offset, origin },
        }
    }

    fn offset(&self) -> u64 {
        self.open.as_ref().map_or(0, |open| open.window.offset)
    }

    fn input_bytes(&self) -> u64 {
        self.input_bytes
    }
}

impl Drop for SplitReader {
    fn drop(&mut self) {
        self.close_file();
        if let Ok(mut spare) = self.settings.spare_buffers.lock() {
            *spare = std::mem::take(&mut self.buffers);
        }
    }
}
