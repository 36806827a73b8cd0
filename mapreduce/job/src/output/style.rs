//! How records become the bytes of a part file.

use serde::de::DeserializeOwned;

use super::render;
use crate::{Result, kv, value};

/// Writes part files of a new kind; see [`Setup::writer`](crate::Setup::writer).
///
/// Each method appends to `out`, which the engine compresses and stores. Files are written one after another.
pub trait Writer: Send + 'static {
    /// What the job passes to [`Output::write`](crate::Output::write) as a key, or an owned form of it.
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

/// A [`Writer`] with its types hidden.
pub(crate) trait AnyWriter: Send {
    fn begin_file(&mut self, out: &mut Vec<u8>) -> Result;
    fn write_pair(&mut self, pair: &[u8], out: &mut Vec<u8>) -> Result;
    fn end_file(&mut self, out: &mut Vec<u8>) -> Result;
}

impl<W: Writer> AnyWriter for W {
    fn begin_file(&mut self, out: &mut Vec<u8>) -> Result {
        self.begin(out)
    }

    fn write_pair(&mut self, pair: &[u8], out: &mut Vec<u8>) -> Result {
        let (key, value) = value::unpack(pair)?;
        self.write(key, value, out)
    }

    fn end_file(&mut self, out: &mut Vec<u8>) -> Result {
        self.end(out)
    }
}

pub(crate) enum Style {
    Text,
    Csv,
    Jsonl,
    Kv,
    Own(Box<dyn AnyWriter>),
}

impl Style {
    pub(super) fn begin(&mut self, out: &mut Vec<u8>) -> Result {
        match self {
            Self::Kv => out.extend_from_slice(&kv::MAGIC),
            Self::Own(writer) => writer.begin_file(out)?,
            Self::Text | Self::Csv | Self::Jsonl => {}
        }
        Ok(())
    }

    pub(super) fn pair(&mut self, pair: &[u8], out: &mut Vec<u8>) -> Result {
        match self {
            Self::Text => render::text(pair, out)?,
            Self::Csv => render::csv(pair, out)?,
            Self::Jsonl => render::json_line(pair, out)?,
            Self::Kv => return kv::append(pair, out),
            Self::Own(writer) => return writer.write_pair(pair, out),
        }
        out.push(b'\n');
        Ok(())
    }

    /// Whether a line is written as it is. Otherwise it is a key without a value.
    #[inline]
    pub(super) fn takes_lines(&self) -> bool {
        matches!(self, Self::Text | Self::Csv | Self::Jsonl)
    }

    pub(super) fn end(&mut self, out: &mut Vec<u8>) -> Result {
        if let Self::Own(writer) = self { writer.end_file(out) } else { Ok(()) }
    }
}
