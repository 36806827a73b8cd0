//! What a format of consecutive records has to say about its files.

use super::parser::FileParser;
use super::window::Window;
use crate::error::{FormatError, Result};
use crate::file::Stream;
use crate::formats::input_format::{ReadContext, Splitting};

/// A format whose records follow one another. Only [`open_file`](Self::open_file) is required.
pub trait StreamFormat: Send + Sync + 'static {
    /// Consumes whatever precedes a file's first record, and returns the parser of its records.
    ///
    /// This runs for every split, since a later split may need the file's header too. Nothing is read for it unless it
    /// uses the window.
    fn open_file(&self, start: FileStart) -> Result<FileParser>;

    /// What the files hold.
    fn content(&self) -> FileContent<'_> {
        FileContent::Binary
    }

    /// Refuses a file that is not of this format, by its first 4 KiB after unpacking and decoding.
    fn check_head(&self, _head: &[u8]) -> Result<(), FormatError> {
        Ok(())
    }

    /// The default is right for any format: a plan task parses a large file once. [`Splitting::Anywhere`] needs
    /// records that end with a terminator, which the parser finds even if it starts in the middle of a record.
    fn splitting(&self) -> Splitting {
        Splitting::ByScan
    }

    /// Whether the records are exactly the lines. They are then handed over in place, without the parser.
    fn records_are_lines(&self) -> bool {
        false
    }
}

/// What the files of a [`StreamFormat`] hold. Compression is taken off any of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileContent<'a> {
    /// Text. A binary file is refused, and a byte-order mark chooses the encoding.
    Text {
        /// What ends a record, if not a line end.
        delimiter: Option<&'a [u8]>,
    },
    /// Any bytes.
    Binary,
    /// One record, even if the file is empty. An archive is not opened.
    OneRecord,
}

/// The start of a file or of an archive's member, unpacked and decoded, and behind any byte-order mark.
pub struct FileStart<'a> {
    /// The file's path.
    pub path: &'a str,
    /// The file's bytes.
    pub window: &'a mut Window<Stream<'static>>,
    /// Whether the file's first split is being opened. What should happen once for each file happens then.
    pub is_first_split: bool,
    /// The task or client that reads.
    pub context: &'a dyn ReadContext,
}
