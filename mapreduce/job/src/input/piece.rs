//! Opening a piece of a file at its first record. A record belongs to the piece in which it starts.

use std::io::{BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::framing::Framing;
use super::reader::Frame;
use super::record::{Csv, InputFile};
use super::stored::Stored;
use super::window::Window;
use crate::protocol::{Codec, Fault, Format, Piece, Splitting};
use crate::{Result, Task, codec, kv};

const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";

type Stream = Box<dyn Read + Send>;

pub(super) struct OpenPiece {
    pub file: InputFile,
    pub window: Window<Stream>,
    /// Records that start here or later are another piece's.
    pub end: u64,
    /// Whether the window stands behind a byte-order mark, which counts as a part of the first record.
    pub after_bom: bool,
    /// Whether offsets count unpacked or transcoded bytes, so that the file cannot be split at them.
    pub decoded: bool,
}

impl OpenPiece {
    pub fn open(task: &Task, framing: &Framing, index: u32, piece: &Piece, buffer: Vec<u8>) -> Result<Self> {
        Self::open_with(task, framing, (index, piece), None, buffer)
    }

    /// `fetched` is the whole file, if the piece is all of it and it is at hand.
    pub fn open_with(
        task: &Task,
        framing: &Framing,
        (index, piece): (u32, &Piece),
        fetched: Option<Vec<u8>>,
        buffer: Vec<u8>,
    ) -> Result<Self> {
        let codec = Codec::of_path(&piece.path).filter(|_| piece.file_bytes > 0);
        let whole = piece.start == 0 && piece.end >= piece.file_bytes;
        let resyncs = piece.start > 0 && framing.splitting == Splitting::Anywhere;
        let start = piece.start.saturating_sub(if resyncs { framing.look_back as u64 } else { 0 });

        let read_bytes = task.budget().io_bytes;
        let stored = || Stored::new(task, index, piece, start..piece.end);
        let stream: Stream = match (fetched, codec) {
            (Some(bytes), Some(codec)) => codec::unpack(codec, Cursor::new(bytes))?,
            (Some(bytes), None) => Box::new(Cursor::new(bytes)),
            (None, Some(codec)) => codec::unpack(codec, BufReader::with_capacity(read_bytes, stored()))?,
            (None, None) => Box::new(stored()),
        };
        let format = if framing.shows_pairs { Format::Text } else { framing.format };
        let mut open = Self {
            file: InputFile { path: piece.path.clone(), piece: index, format, csv: None },
            window: Window::new(stream, buffer, read_bytes),
            end: if whole { u64::MAX } else { piece.end },
            after_bom: false,
            decoded: codec.is_some(),
        };
        open.window.offset = start;
        if resyncs {
            open.pass_earlier_record(framing)?;
        } else if start == 0 {
            open = open.examine_head(framing, whole, read_bytes)?;
        }
        if framing.format == Format::Csv {
            let header = match (framing.csv_header, start) {
                (false, _) => None,
                (true, 0) => open.window.next_record(&*framing.reader, u64::MAX)?.map(|(_, row)| row.to_vec()),
                (true, _) => {
                    let head = Piece { start: 0, end: 1, ..piece.clone() };
                    open.file.csv = Self::open(task, framing, index, &head, Vec::new())?.file.csv;
                    return Ok(open);
                }
            };
            open.after_bom &= header.is_none();
            open.file.csv = Some(Csv::new(framing.csv_separator, header.as_deref()));
        }
        Ok(open)
    }

    /// Acts on what the first bytes of a file say about it.
    fn examine_head(mut self, framing: &Framing, whole: bool, read_bytes: usize) -> Result<Self> {
        let head = self.window.at_least(kv::MAGIC.len())?;
        let usage = |cause: &str| Err(Fault::Usage(format!("cannot read {}: {cause}", self.file.path)).into());
        if framing.format == Format::Kv && !head.is_empty() && !kv::has_magic(head) {
            return Err(kv::NOT_KV.into());
        }
        if framing.is_text && head.starts_with(&kv::MAGIC) {
            return usage("it is a kv file; pass --format kv");
        }
        let utf16 = is_utf16(framing, head);
        if utf16 && !whole {
            return usage("it is UTF-16 and spans several splits; pass --encoding utf-16, which keeps each file whole");
        }
        if utf16 || framing.encoding.is_some() {
            let mut builder = DecodeReaderBytesBuilder::new();
            let text = builder.encoding(framing.encoding).bom_override(true).build(self.window.into_stream());
            self.window = Window::new(Box::new(text), Vec::new(), read_bytes);
            self.decoded = true;
        } else if framing.is_text && head.starts_with(UTF8_BOM) {
            self.window.consume(UTF8_BOM.len());
            self.after_bom = true;
            if framing.splitting == Splitting::Anywhere {
                self.end = self.end.max(self.window.offset + 1);
            }
        }
        Ok(self)
    }

    /// Passes the end of the record that the window stands in, without holding all of it.
    fn pass_earlier_record(&mut self, framing: &Framing) -> Result {
        while self.window.offset < self.end && !self.window.at_least(1)?.is_empty() {
            match framing.reader.read(self.window.held(), self.window.at_end())? {
                Frame::Record { length, .. } | Frame::Skip(length) => {
                    self.window.consume(length);
                    break;
                }
                Frame::Incomplete => {
                    self.window.consume(self.window.held().len().saturating_sub(framing.look_back));
                    self.window.fill()?;
                }
            }
        }
        Ok(())
    }
}

pub(super) fn is_utf16(framing: &Framing, head: &[u8]) -> bool {
    framing.is_text && framing.detects_utf16 && matches!(head, [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
}

/// Blames the file, unless the task has already failed for another reason, such as a cut stream.
pub(super) fn unreadable(task: &Task, piece: u32, error: crate::Error) -> Fault {
    task.fail(match error.downcast::<Fault>() {
        Ok(fault) => *fault,
        Err(error) if error.is::<std::io::Error>() => Fault::BadFile {
            piece,
            message: format!("it is cut short, corrupt or not what its extension says ({error})"),
        },
        Err(error) => Fault::BadFile { piece, message: error.to_string() },
    })
}
