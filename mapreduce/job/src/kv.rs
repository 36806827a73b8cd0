//! Typed key/value files.
//!
//! After the magic, each record is a little-endian `u32` length and a MessagePack array of key and value.
//! The magic may recur between records, so concatenated files are a file. Read as a length it is over the limit.

use std::io::{self, BufWriter, Read, Write};

use crate::input::Window;
use crate::output::render;
use crate::{Frame, MAX_RECORD_BYTES, Reader, Result};

/// The first bytes of a kv file. The last is the version.
pub const MAGIC: [u8; 8] = *b"CMILLKV\x01";

/// Opens a MessagePack array of two.
pub(crate) const PAIR: u8 = 0x92;

pub(crate) const NOT_KV: &str = "it is not a kv file; leave out --format kv, or have the job that wrote it write kv";

pub(crate) fn has_magic(head: &[u8]) -> bool {
    head.starts_with(&MAGIC[..7])
}

pub(crate) fn append(pair: &[u8], out: &mut Vec<u8>) -> Result {
    if pair.len() > MAX_RECORD_BYTES - 4 {
        let (bytes, limit) = (pair.len(), MAX_RECORD_BYTES >> 20);
        return Err(format!("a kv record of {bytes} bytes was written, and the limit is {limit} MiB").into());
    }
    out.extend_from_slice(&(pair.len() as u32).to_le_bytes());
    out.extend_from_slice(pair);
    Ok(())
}

pub(crate) struct KvReader;

impl Reader for KvReader {
    fn read(&self, bytes: &[u8], _: bool) -> Result<Frame> {
        let Some(&length) = bytes.first_chunk() else { return Ok(Frame::Incomplete) };
        if MAGIC.starts_with(&length) {
            return match bytes.first_chunk() {
                None => Ok(Frame::Incomplete),
                Some(&MAGIC) => Ok(Frame::Skip(MAGIC.len())),
                Some(head) if has_magic(head) => {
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
}

/// Shows a kv file as the text that its job would have written.
pub fn to_text(file: impl Read, text: impl Write) -> io::Result<()> {
    let invalid = |cause: crate::Error| match cause.downcast() {
        Ok(cause) => *cause,
        Err(cause) => io::Error::new(io::ErrorKind::InvalidData, cause),
    };
    let (mut window, mut text, mut line) = (Window::new(file, Vec::new(), 64 << 10), BufWriter::new(text), Vec::new());
    if !has_magic(window.at_least(MAGIC.len())?) {
        return Err(invalid("it is not a kv file".into()));
    }
    while let Some((_, body)) = window.next_record(&KvReader, u64::MAX).map_err(invalid)? {
        line.clear();
        render::text(body, &mut line).map_err(invalid)?;
        line.push(b'\n');
        text.write_all(&line)?;
    }
    text.flush()
}
