//! Typed key/value files.
//!
//! After the magic, each record is a little-endian `u32` length and a MessagePack array of key and value.
//! The magic may recur between records, so files that were concatenated are still a kv file. It cannot be
//! mistaken for a record, because its first four bytes, read as a length, are over the limit.

use std::io::{self, BufWriter, Read, Write};

use super::output_format::{OutputFormat, OutputLayout};
use super::stream::{FileParser, FileStart, Frame, RecordParser, StreamFormat, Window};
use crate::error::{Error, FormatError, Result};
use crate::file::content::{KV_MAGIC, is_kv};
use crate::limits::MAX_RECORD_BYTES;
use crate::record::RecordKind;
use crate::value::{PAIR, render};

pub(super) struct KvInput {
    /// Whether the map gets each pair as the line `key TAB value`.
    pub as_text: bool,
}

impl StreamFormat for KvInput {
    fn open_file(&self, _: FileStart) -> Result<FileParser> {
        let kind = if self.as_text { RecordKind::KvPairAsText } else { RecordKind::KvPair };
        Ok(FileParser::of_kind(KvParser { as_text: self.as_text }, kind))
    }

    fn check_head(&self, head: &[u8]) -> Result<(), FormatError> {
        const NOT_KV: &str = "it is not a kv file; leave out --format kv, or have the job that wrote it write kv";
        if head.is_empty() || is_kv(head) { Ok(()) } else { Err(FormatError(NOT_KV.into())) }
    }
}

struct KvParser {
    as_text: bool,
}

impl RecordParser for KvParser {
    #[inline]
    fn frame(&mut self, bytes: &[u8], _: bool) -> Result<Frame> {
        let Some(&length) = bytes.first_chunk() else { return Ok(Frame::Incomplete) };
        if KV_MAGIC.starts_with(&length) {
            return match bytes.first_chunk() {
                None => Ok(Frame::Incomplete),
                Some(&KV_MAGIC) => Ok(Frame::Skip(KV_MAGIC.len())),
                Some(head) if is_kv(head) => {
                    Err(format!("it is a kv file of version {}, and this program knows only version 1", head[7]).into())
                }
                Some(_) => Err("the kv file is damaged".into()),
            };
        }
        let length = 4 + u32::from_le_bytes(length) as usize;
        if length == 4 || length > MAX_RECORD_BYTES || bytes.get(4).is_some_and(|&first| first != PAIR) {
            return Err("the kv file is damaged".into());
        }
        Ok(if bytes.len() < length { Frame::Incomplete } else { Frame::Record { body: 4..length, length } })
    }

    #[inline]
    fn convert(&mut self, pair: &[u8], out: &mut Vec<u8>) -> Result {
        if self.as_text {
            return render::text(pair, out);
        }
        out.extend_from_slice(pair);
        Ok(())
    }
}

pub(super) struct KvOutput;

impl OutputFormat for KvOutput {
    fn layout(&self) -> OutputLayout {
        OutputLayout::Binary
    }

    fn begin_file(&mut self, out: &mut Vec<u8>) -> Result {
        out.extend_from_slice(&KV_MAGIC);
        Ok(())
    }

    fn write_pair(&mut self, pair: &[u8], out: &mut Vec<u8>) -> Result {
        if pair.len() > MAX_RECORD_BYTES - 4 {
            let (bytes, limit) = (pair.len(), MAX_RECORD_BYTES >> 20);
            return Err(format!("a kv record of {bytes} bytes was written, and the limit is {limit} MiB").into());
        }
        out.extend_from_slice(&(pair.len() as u32).to_le_bytes());
        out.extend_from_slice(pair);
        Ok(())
    }
}

/// Shows a kv file as the text that its job would have written.
pub fn to_text(file: impl Read, text: impl Write) -> io::Result<()> {
    let invalid = |cause: Error| match cause.downcast() {
        Ok(cause) => *cause,
        Err(cause) => io::Error::new(io::ErrorKind::InvalidData, cause),
    };
    let (mut window, mut text, mut line) = (Window::new(file, Vec::new(), 64 << 10), BufWriter::new(text), Vec::new());
    if !is_kv(window.at_least(KV_MAGIC.len())?) {
        return Err(invalid("it is not a kv file".into()));
    }
    let mut parser = KvParser { as_text: true };
    while let Some((_, body)) =
        window.next_record(u64::MAX, |bytes, at_end| parser.frame(bytes, at_end)).map_err(invalid)?
    {
        line.clear();
        parser.convert(body, &mut line).map_err(invalid)?;
        line.push(b'\n');
        text.write_all(&line)?;
    }
    text.flush()
}
