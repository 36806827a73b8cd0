//! A format with a job's options, and what the two make of a file's first bytes.

use std::sync::{Arc, Mutex};

use super::format::{FileContent, StreamFormat};
use super::parser::CopiedRecords;
use crate::error::FormatError;
use crate::file::charset::Charset;
use crate::file::content::{self, Archive};
use crate::formats::input_format::Splitting;

/// A format with the options that all formats of this kind take. The readers of one task share it.
pub(super) struct StreamSettings {
    pub format: Arc<dyn StreamFormat>,
    pub splitting: Splitting,
    pub encoding: Option<Charset>,
    /// The buffers of the last reader. Allocating them anew would be most of the work for a small file.
    pub spare_buffers: Mutex<ReadBuffers>,
}

#[derive(Default)]
pub(super) struct ReadBuffers {
    /// Empty while a window has it.
    pub window: Vec<u8>,
    pub copied: CopiedRecords,
}

impl StreamSettings {
    /// Whether a file with these first stored bytes can be read from the middle. One that will be refused cannot.
    pub fn is_splittable(&self, head: &[u8]) -> bool {
        content::codec(head, None).is_none() && self.archive(head).is_none() && matches!(self.examine(head), Ok(None))
    }

    pub fn is_text(&self) -> bool {
        matches!(self.format.content(), FileContent::Text { .. })
    }

    /// The kind of archive that a file is to be read as.
    pub fn archive(&self, head: &[u8]) -> Option<Archive> {
        content::archive(head).filter(|_| self.format.content() != FileContent::OneRecord)
    }

    /// Refuses a file that is not of the format, and says what its text must be decoded from.
    pub fn examine(&self, head: &[u8]) -> Result<Option<Charset>, FormatError> {
        let may_be_encoded = self.is_text() || self.encoding.is_some();
        let charset = if may_be_encoded { Charset::of_file(self.encoding, head)? } else { None };
        if let FileContent::Text { delimiter } = self.format.content()
            && charset.is_none_or(Charset::is_ascii_compatible)
            && let Some(why) = content::why_not_text(head, delimiter)
        {
            return Err(FormatError(why));
        }
        if charset.is_none() {
            self.format.check_head(head)?;
        }
        Ok(charset)
    }

    /// How far before a split its reader starts, to see whether a record ends right at the split's start.
    pub fn look_back_bytes(&self) -> usize {
        match (self.splitting, self.format.content()) {
            (Splitting::Anywhere, FileContent::Text { delimiter: Some(delimiter) }) => delimiter.len(),
            (Splitting::Anywhere, _) => 1,
            _ => 0,
        }
    }
}
