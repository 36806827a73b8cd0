//! The parser of one file's records, and the loops that drive it.
//!
//! The loops are compiled anew for each type of parser, so there is one dynamic call for a batch and none for a record.

use super::frame::Frame;
use super::window::Window;
use crate::error::Result;
use crate::file::Stream;
use crate::record::{RecordKind, Span};

/// Cuts one file into records.
pub trait RecordParser: 'static {
    /// Says what `bytes` begins with. It is not empty, and starts where the last frame ended or where a split starts.
    /// `at_end` says that the file ends with it.
    fn frame(&mut self, bytes: &[u8], at_end: bool) -> Result<Frame>;

    /// Appends the record that the job gets for the body of a frame.
    #[inline]
    fn convert(&mut self, body: &[u8], out: &mut Vec<u8>) -> Result {
        out.extend_from_slice(body);
        Ok(())
    }
}

/// A [`RecordParser`] of any type, and the kind of records that it gives.
pub struct FileParser {
    pub(super) loops: Box<dyn ParserLoops>,
    pub(super) kind: RecordKind,
}

impl FileParser {
    /// A parser whose records are plain bytes.
    pub fn new(parser: impl RecordParser) -> Self {
        Self::of_kind(parser, RecordKind::Bytes)
    }

    /// A parser whose records the engine can decode.
    pub fn of_kind(parser: impl RecordParser, kind: RecordKind) -> Self {
        Self { loops: Box::new(parser), kind }
    }
}

/// Records that were copied out of their file, each followed by an LF.
#[derive(Default)]
pub(super) struct CopiedRecords {
    pub bytes: Vec<u8>,
    pub spans: Vec<Span>,
}

/// When to stop copying records.
#[derive(Clone, Copy)]
pub(super) struct CopyLimit {
    /// A record that starts here or later is not copied.
    pub end: u64,
    pub records: u64,
    pub bytes: usize,
    pub as_stored: bool,
}

/// How far apart a file is cut.
#[derive(Clone, Copy)]
pub(super) enum SplitSize {
    /// At the first record after each multiple of this.
    Bytes(u64),
    Records(u64),
}

pub(super) trait ParserLoops {
    fn copy_records(&mut self, window: &mut Window<Stream>, limit: CopyLimit, out: &mut CopiedRecords) -> Result;

    /// Parses the rest of the file, and returns the starts of the records at which it should be cut.
    fn find_cuts(&mut self, window: &mut Window<Stream>, size: SplitSize) -> Result<Vec<u64>>;

    /// Moves past the end of the record that the window stands in, without holding all of it.
    fn skip_partial_record(&mut self, window: &mut Window<Stream>, end: u64, terminator_bytes: usize) -> Result;
}

impl<P: RecordParser> ParserLoops for P {
    fn copy_records(&mut self, window: &mut Window<Stream>, limit: CopyLimit, out: &mut CopiedRecords) -> Result {
        while out.bytes.len() < limit.bytes
            && (out.spans.len() as u64) < limit.records
            && let Some((offset, body)) = window.next_record(limit.end, |bytes, at_end| self.frame(bytes, at_end))?
        {
            let start = out.bytes.len();
            if limit.as_stored {
                out.bytes.extend_from_slice(body);
            } else {
                self.convert(body, &mut out.bytes)?;
            }
            out.spans.push(Span { length: out.bytes.len() - start, offset });
            out.bytes.push(b'\n');
        }
        Ok(())
    }

    fn find_cuts(&mut self, window: &mut Window<Stream>, size: SplitSize) -> Result<Vec<u64>> {
        let (mut cuts, mut records, mut next_multiple) = (Vec::new(), 0u64, 0);
        while let Some((offset, _)) = window.next_record(u64::MAX, |bytes, at_end| self.frame(bytes, at_end))? {
            let starts_split = match size {
                SplitSize::Records(count) => records.is_multiple_of(count),
                SplitSize::Bytes(_) if offset < next_multiple => false,
                SplitSize::Bytes(bytes) => {
                    next_multiple = (offset + 1).next_multiple_of(bytes);
                    true
                }
            };
            // The first split starts at 0, wherever its first record does.
            if starts_split && records > 0 {
                cuts.push(offset);
            }
            records += 1;
        }
        Ok(cuts)
    }

    fn skip_partial_record(&mut self, window: &mut Window<Stream>, end: u64, terminator_bytes: usize) -> Result {
        while window.offset < end && !window.at_least(1)?.is_empty() {
            match self.frame(window.held(), window.at_end())? {
                Frame::Record { length, .. } | Frame::Skip(length) => {
                    window.consume(length);
                    break;
                }
                Frame::Incomplete => {
                    window.consume(window.held().len().saturating_sub(terminator_bytes));
                    window.fill()?;
                }
            }
        }
        Ok(())
    }
}
