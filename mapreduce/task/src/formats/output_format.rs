//! What the engine asks of an output format.

use crate::error::Result;

/// Encodes the part files of one task, one file after another.
///
/// Each method appends to `out`. The engine compresses and stores those bytes, and commits the file after
/// [`end_file`](Self::end_file); see [`output`](crate::output). A format may hold records back and append them later,
/// as a columnar one must.
pub trait OutputFormat: Send {
    /// Which records the engine may append by itself. It is asked once.
    fn layout(&self) -> OutputLayout;

    /// Appends what opens a file.
    fn begin_file(&mut self, _out: &mut Vec<u8>) -> Result {
        Ok(())
    }

    /// Adds a record. `pair` is a MessagePack array of its key and its value.
    fn write_pair(&mut self, _pair: &[u8], _out: &mut Vec<u8>) -> Result {
        Err("this format takes only the rows of a table".into())
    }

    /// Adds a row of a table, as one JSON object. A format whose layout is lines gets none.
    fn write_row(&mut self, _row: &[u8], _out: &mut Vec<u8>) -> Result {
        Err("this format takes no rows".into())
    }

    /// Adds many rows at once, in an encoding of the format's own.
    fn write_batch(&mut self, _batch: &[u8], _out: &mut Vec<u8>) -> Result {
        Err("this format takes no batches".into())
    }

    /// Appends what ends a file.
    fn end_file(&mut self, _out: &mut Vec<u8>) -> Result {
        Ok(())
    }
}

/// What the files of an [`OutputFormat`] look like. It lets the engine write the commonest records without a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputLayout {
    /// Lines of `key TAB value`. The engine appends a job's lines, and pairs of strings and integers.
    TabSeparated,
    /// Lines of another kind. The engine appends a job's lines as they are.
    Lines,
    /// Anything else. A job's line reaches the format as a key without a value.
    Binary,
}
