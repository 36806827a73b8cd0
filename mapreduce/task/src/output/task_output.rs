//! Where a reduce, or a map of a job without reducers, writes its records.

use serde::Serialize;

use super::folder;
use super::part_writer::PartWriter;
use super::table_writer::TableWriter;
use crate::error::Result;
use crate::formats::{OutputFormat, TextOutput};
use crate::protocol::{HeavyKey, OutputOptions, Product};
use crate::shuffle::{ShuffleRecord, Sorter};
use crate::task::{EngineCounter, Task};
use crate::value::{self, PAIR, render};

/// Marks a line among the pairs that wait for their folder.
const LINE: u8 = b'L';

/// Where a reduce writes its results.
pub struct Output {
    task: Task,
    part: PartWriter,
    /// With folders by key, records wait here, so that any number of folders can be written one at a time.
    by_folder: Option<Sorter>,
    /// Takes every record in place of `part`, if the job writes a table.
    pub(crate) table: Option<Box<TableWriter>>,
    /// Whether a record goes straight into `part`.
    is_direct: bool,
    lazy: bool,
    packed: Vec<u8>,
    key_text: Vec<u8>,
    records: EngineCounter,
}

impl Output {
    /// With `lazy`, a part file without records is left out.
    pub(crate) fn open(
        task: &Task,
        format: Box<dyn OutputFormat>,
        options: &OutputOptions,
        lazy: bool,
    ) -> Result<Self> {
        let mut part = PartWriter::new(task, format, options.compress);
        let by_folder = options.folders_by_key.then(|| Sorter::new(task, 1, task.budget().half().bytes));
        if by_folder.is_none() {
            part.begin("")?;
        }
        let records = task.engine_counter("output_records");
        let (table, packed, key_text) = Default::default();
        let (task, is_direct) = (task.clone(), by_folder.is_none());
        Ok(Self { task, part, by_folder, table, is_direct, lazy, packed, key_text, records })
    }

    pub(crate) fn of_table(task: &Task, table: TableWriter, options: &OutputOptions) -> Result<Self> {
        let unused = Self::open(task, Box::new(TextOutput), options, true)?;
        Ok(Self { table: Some(table.into()), is_direct: false, ..unused })
    }

    /// The running task.
    pub fn task(&self) -> &Task {
        &self.task
    }

    /// Writes a record in the job's [output format](crate::typed::Setup::output). In text that is
    /// `key TAB value`: strings and byte strings as they are, a field for each element of a tuple or
    /// list, none for `()`, and JSON for the rest.
    ///
    /// Under `--folders-by-key` the key names the folder, and only the value is written.
    #[inline]
    pub fn write(&mut self, key: impl Serialize, value: impl Serialize) -> Result {
        if self.is_direct && self.part.scalars(&key, &value) {
            self.records.add(1);
            return self.part.flush_if_full();
        }
        self.write_packed(key, value)
    }

    fn write_packed(&mut self, key: impl Serialize, value: impl Serialize) -> Result {
        self.packed.clear();
        if self.by_folder.is_none() {
            value::pack(&(key, value), &mut self.packed)?;
        } else {
            value::pack(&key, &mut self.packed)?;
            self.key_text.clear();
            render::text_of_one(&self.packed, &mut self.key_text)?;
            self.packed.clear();
            value::pack(&((), value), &mut self.packed)?;
        }
        match &mut self.table {
            Some(table) => return table.pair(&self.key_text, &self.packed),
            None if self.is_direct => self.part.pair(&self.packed)?,
            None => self.hold_for_folder()?,
        }
        self.records.add(1);
        Ok(())
    }

    /// Writes these bytes and an LF. In a kv file they are a key without a value.
    ///
    /// Under `--folders-by-key` what precedes the first TAB names the folder, and only the rest is written.
    #[inline]
    pub fn line(&mut self, line: impl AsRef<[u8]>) -> Result {
        if let Some(table) = &mut self.table {
            return table.line(line.as_ref());
        }
        self.records.add(1);
        if self.is_direct { self.part.line(line.as_ref()) } else { self.line_by_folder(line.as_ref()) }
    }

    /// Writes whole lines of text as they are.
    pub(crate) fn lines(&mut self, lines: &[u8]) -> Result {
        if !self.is_direct {
            let mut lines = lines.split_inclusive(|&byte| byte == b'\n');
            return lines.try_for_each(|line| self.line(line.strip_suffix(b"\n").unwrap_or(line)));
        }
        let unended = lines.last().is_some_and(|&last| last != b'\n');
        self.records.add(memchr::memchr_iter(b'\n', lines).count() + usize::from(unended));
        self.part.bytes(lines)
    }

    /// Writes bytes that hold so many records, in a job that has neither folders nor a table.
    pub(crate) fn encoded(&mut self, bytes: &[u8], records: usize) -> Result {
        self.records.add(records);
        self.part.bytes(bytes)
    }

    fn line_by_folder(&mut self, line: &[u8]) -> Result {
        let (key, rest) = memchr::memchr(b'\t', line).map_or((line, &[][..]), |tab| (&line[..tab], &line[tab + 1..]));
        key.clone_into(&mut self.key_text);
        self.packed.clear();
        self.packed.push(LINE);
        self.packed.extend_from_slice(rest);
        self.hold_for_folder()
    }

    fn hold_for_folder(&mut self) -> Result {
        // Escapes can make a name three times as long as its key. Refusing it now, and not when the folder is written,
        // lets the error name the record.
        if self.key_text.len() > 80 {
            folder::name(&self.key_text)?;
        }
        let record = ShuffleRecord { sort: &self.key_text, group_len: self.key_text.len(), payload: &self.packed };
        Ok(self.by_folder.as_mut().map_or(Ok(()), |sorter| sorter.push(0, &record))?)
    }

    /// Commits the files, and returns the number of records in them and the task's product.
    pub(crate) fn commit(mut self, heavy_keys: Vec<HeavyKey>) -> Result<(usize, Product)> {
        if let Some(table) = self.table {
            return Ok(match table.commit()? {
                (rows, None) => (rows, Product::Part { heavy_keys }),
                (rows, Some(it)) => (rows, Product::TablePart { heavy_keys, columns: serde_json::to_string(&it)? }),
            });
        }
        if let Some(sorter) = self.by_folder {
            let mut merged = sorter.into_merged()?;
            while merged.next_group()? {
                self.part.begin(&format!("{}/", folder::name(merged.key())?))?;
                while let Some(payload) = merged.next_payload()? {
                    match payload {
                        [PAIR, ..] => self.part.pair(payload)?,
                        _ => self.part.line(payload.strip_prefix(&[LINE]).unwrap_or(payload))?,
                    }
                }
                self.part.commit()?;
            }
        } else if !self.lazy || self.records.get() > 0 {
            self.part.commit()?;
        }
        Ok((self.records.get(), Product::Part { heavy_keys }))
    }
}
