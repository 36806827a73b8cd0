//! A job's own [`Reader`] and [`Writer`], and the formats that the engine makes of them.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::output_format::{OutputFormat, OutputLayout};
use super::stream::{FileParser, FileStart, Frame, RecordParser, StreamFormat};
use crate::error::Result;
use crate::value;

/// Cuts files of a new kind into records; see [`Setup::reader`](crate::typed::Setup::reader).
///
/// The engine does the buffering and unpacking. It splits a large file by running the reader over it once, so the
/// answer must depend on nothing but the arguments.
pub trait Reader: Send + Sync + 'static {
    /// Says what `bytes` begins with. It is not empty, and starts at the start of a file or where the last frame
    /// ended. `at_end` says that the file ends with it. An error marks the file as undecodable.
    fn read(&self, bytes: &[u8], at_end: bool) -> Result<Frame>;
}

/// A [`Reader`] as a format, and as the parser of each of its files.
pub(crate) struct CustomInput<R>(pub Arc<R>);

impl<R: Reader> StreamFormat for CustomInput<R> {
    fn open_file(&self, _: FileStart) -> Result<FileParser> {
        Ok(FileParser::new(Self(self.0.clone())))
    }
}

impl<R: Reader> RecordParser for CustomInput<R> {
    #[inline]
    fn frame(&mut self, bytes: &[u8], at_end: bool) -> Result<Frame> {
        self.0.read(bytes, at_end)
    }
}

/// Writes part files of a new kind; see [`Setup::writer`](crate::typed::Setup::writer).
///
/// Each method appends to `out`, which the engine compresses and stores. Files are written one after another.
pub trait Writer: Send + 'static {
    /// What the job passes to [`Output::write`](crate::output::Output::write) as a key, or an owned form of it.
    /// It is `()` under `--folders-by-key`, where the key has named the folder.
    type Key: DeserializeOwned;
    /// Likewise for the value.
    type Value: DeserializeOwned;

    /// Starts a file.
    fn begin(&mut self, out: &mut Vec<u8>) -> Result {
        let _ = out;
        Ok(())
    }

    /// Adds a record to it.
    fn write(&mut self, key: Self::Key, value: Self::Value, out: &mut Vec<u8>) -> Result;

    /// Ends it.
    fn end(&mut self, out: &mut Vec<u8>) -> Result {
        let _ = out;
        Ok(())
    }
}

/// A [`Writer`] as a format.
pub(crate) struct CustomOutput<W>(pub W);

impl<W: Writer> OutputFormat for CustomOutput<W> {
    fn layout(&self) -> OutputLayout {
        OutputLayout::Binary
    }

    fn begin_file(&mut self, out: &mut Vec<u8>) -> Result {
        self.0.begin(out)
    }

    fn write_pair(&mut self, pair: &[u8], out: &mut Vec<u8>) -> Result {
        let (key, value) = value::unpack(pair)?;
        self.0.write(key, value, out)
    }

    fn end_file(&mut self, out: &mut Vec<u8>) -> Result {
        self.0.end(out)
    }
}
