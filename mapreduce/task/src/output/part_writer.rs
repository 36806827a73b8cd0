//! Writes one part file after another: buffers what the job's format encodes, and commits each file at its end.

use serde::Serialize;
use serde_bytes::Bytes;

use crate::codec::Codec;
use crate::error::Result;
use crate::formats::{OutputFormat, OutputLayout};
use crate::protocol::Fault;
use crate::task::{OutputFile, Task};
use crate::value::{self, scalar};

pub(super) struct PartWriter {
    task: Task,
    format: Box<dyn OutputFormat>,
    layout: OutputLayout,
    codec: Option<Codec>,
    name: String,
    /// Empty, or starts with a dot.
    extension: &'static str,
    /// Created at the first write, so that an empty part can be left out.
    file: Option<OutputFile>,
    pending: Vec<u8>,
    flush_bytes: usize,
}

impl PartWriter {
    pub fn new(task: &Task, format: Box<dyn OutputFormat>, codec: Option<Codec>) -> Self {
        let flush_bytes = task.budget().io_bytes;
        Self {
            task: task.clone(),
            layout: format.layout(),
            format,
            codec,
            name: String::new(),
            extension: "",
            file: None,
            pending: Vec::new(),
            flush_bytes,
        }
    }

    pub fn with_extension(self, extension: &'static str) -> Self {
        Self { extension, ..self }
    }

    /// `folder` is empty or ends with a slash.
    pub fn begin(&mut self, folder: &str) -> Result {
        self.begin_named(format!("{folder}part-{:05}{}", self.task.spec().number, self.extension))
    }

    pub fn begin_named(&mut self, name: String) -> Result {
        self.name = name;
        self.format.begin_file(&mut self.pending)
    }

    /// Adds a record without flushing, and returns true, if that can be done without packing it.
    #[inline]
    pub fn scalars(&mut self, key: &impl Serialize, value: &impl Serialize) -> bool {
        self.layout == OutputLayout::TabSeparated && scalar::line(key, value, &mut self.pending)
    }

    pub fn pair(&mut self, pair: &[u8]) -> Result {
        let length = self.pending.len();
        self.format.write_pair(pair, &mut self.pending).inspect_err(|_| self.pending.truncate(length))?;
        self.flush_if_full()
    }

    #[inline]
    pub fn line(&mut self, line: &[u8]) -> Result {
        if self.layout == OutputLayout::Binary {
            let mut pair = Vec::new();
            value::pack(&(Bytes::new(line), ()), &mut pair)?;
            return self.pair(&pair);
        }
        self.pending.extend_from_slice(line);
        self.pending.push(b'\n');
        self.flush_if_full()
    }

    pub fn row(&mut self, row: &[u8]) -> Result {
        if self.layout != OutputLayout::Binary {
            return self.line(row);
        }
        self.format.write_row(row, &mut self.pending)?;
        self.flush_if_full()
    }

    pub fn batch(&mut self, batch: &[u8]) -> Result {
        self.format.write_batch(batch, &mut self.pending)?;
        self.flush_if_full()
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> Result {
        if self.pending.is_empty() && bytes.len() >= self.flush_bytes / 4 {
            return Ok(self.write(bytes)?);
        }
        self.pending.extend_from_slice(bytes);
        self.flush_if_full()
    }

    #[inline(always)]
    pub fn flush_if_full(&mut self) -> Result {
        if self.pending.len() >= self.flush_bytes { self.flush_full() } else { Ok(()) }
    }

    #[cold]
    fn flush_full(&mut self) -> Result {
        Ok(self.flush(bytes_to_flush(self.pending.len(), self.flush_bytes))?)
    }

    fn flush(&mut self, bytes: usize) -> Result<(), Fault> {
        let mut pending = std::mem::take(&mut self.pending);
        self.write(&pending[..bytes])?;
        pending.drain(..bytes);
        self.pending = pending;
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        match &mut self.file {
            Some(file) => file.write(bytes),
            None if self.task.is_trial() => Ok(()),
            None => self.file.insert(OutputFile::create(&self.task, self.name.clone(), self.codec)?).write(bytes),
        }
    }

    /// Ends the file, and waits until the worker has stored it.
    pub fn commit(&mut self) -> Result {
        self.format.end_file(&mut self.pending)?;
        self.flush(self.pending.len())?;
        if let Some(file) = self.file.take() {
            self.task.count("task", "output_bytes", file.commit()? as i64);
        }
        Ok(())
    }
}

/// The page cache takes an aligned write in one large page, and any other in many small ones. But a large piece, such
/// as a row group, goes whole, so that the next can take the buffer's place instead of being copied behind a rest.
fn bytes_to_flush(pending_bytes: usize, flush_bytes: usize) -> usize {
    if pending_bytes < 2 * flush_bytes { flush_bytes } else { pending_bytes }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_are_flushed_aligned_and_a_row_group_whole() {
        let flushed = [1024, 1100, 2047, 65_000].map(|pending_bytes| bytes_to_flush(pending_bytes, 1024));
        assert_eq!(flushed, [1024, 1024, 1024, 65_000]);
    }
}
