//! Writes a task's records as the rows of a table, in the format that `--output-format` names.
//!
//! A format that needs a schema and is given none gets the one that the task's own rows need, so they wait until the
//! task's end. The task reports what it inferred. If the master finds that another task needs more, it runs this one
//! again with the schema that fits all. If no task has a row, it runs the first again, to write an empty part.

use super::part_writer::PartWriter;
use crate::codec::Codec;
use crate::error::{Error, OptionsError, Result};
use crate::formats::csv::CsvRows;
use crate::formats::{CsvTable, Format, JsonlOutput, OutputFormat, ParquetSupport, TextOutput};
use crate::protocol::{Fault, OutputOptions};
use crate::shuffle::{ShuffleRecord, Sorter};
use crate::table::{Cells, InferredType, LineRows, Schema, json, partitions};
use crate::task::{EngineCounter, Task};
use crate::value::render;

const ROW: u8 = b'R';
const BATCH: u8 = b'B';

/// The part files of a job that writes a table.
pub struct TableWriter {
    task: Task,
    format: Format,
    parquet: Option<ParquetSupport>,
    codec: Option<Codec>,
    by_folder: bool,
    /// Absent until the schema is known.
    part: Option<PartWriter>,
    has_begun: bool,
    inferred: InferredType,
    inferred_columns: usize,
    /// Whether the rows are those of the CSV input, whose header then names the columns of an empty table.
    copies_csv: bool,
    /// Rows wait here for the schema, or for their folder's turn.
    held: Sorter,
    lines: LineRows,
    buffer: Vec<u8>,
    payload: Vec<u8>,
    records: EngineCounter,
}

impl TableWriter {
    pub(crate) fn open(
        task: &Task,
        format: Format,
        options: &OutputOptions,
        parquet: Option<ParquetSupport>,
    ) -> Result<Self> {
        let table = task.table_options()?;
        let given = table.schema.as_deref().map(str::parse::<Schema>).transpose()?;
        let mut writer = Self {
            task: task.clone(),
            format,
            parquet,
            codec: options.compress,
            by_folder: options.folders_by_key,
            part: None,
            has_begun: false,
            inferred: InferredType::default(),
            inferred_columns: 0,
            copies_csv: false,
            held: Sorter::new(task, 1, task.budget().half().bytes),
            lines: LineRows::new(given.as_ref().map(Schema::names).unwrap_or_default()),
            buffer: Vec::new(),
            payload: Vec::new(),
            records: task.engine_counter("output_records"),
        };
        match (format, given, &table.inferred_schema) {
            (Format::Text, ..) => writer.set_format(Box::new(TextOutput)),
            (Format::Jsonl, ..) => writer.set_format(Box::new(JsonlOutput)),
            (_, Some(schema), _) => writer.set_schema(&schema)?,
            (_, None, Some(schema)) if !schema.is_empty() => writer.set_schema(&schema.parse()?)?,
            (_, None, _) => {}
        }
        Ok(writer)
    }

    /// Encodes the rows with a format that knows their schema. It must be set before the first row.
    pub fn set_format(&mut self, format: Box<dyn OutputFormat>) {
        let (extension, codec) = match self.format {
            // Parquet compresses its own pages.
            Format::Parquet => (".parquet", None),
            Format::Csv => (".csv", self.codec),
            Format::Jsonl => (".jsonl", self.codec),
            _ => (".txt", self.codec),
        };
        self.part = Some(PartWriter::new(&self.task, format, codec).with_extension(extension));
    }

    /// Says that the rows have the columns of the job's CSV input.
    pub fn copy_csv_columns(&mut self) {
        self.copies_csv = true;
    }

    fn set_schema(&mut self, schema: &Schema) -> Result {
        let format = match (self.format, self.parquet) {
            (Format::Csv, _) => Ok(Box::new(CsvRows::new(schema.names())) as Box<dyn OutputFormat>),
            (Format::Parquet, Some(parquet)) => (parquet.output)(schema, self.codec, self.task.budget().bytes),
            (Format::Parquet, None) => Err(ParquetSupport::missing()),
            _ => Err(OptionsError("the output's format must be parquet, jsonl, csv or text".into())),
        };
        self.set_format(format.map_err(|error| Fault::Usage(error.0))?);
        Ok(())
    }

    /// Adds a line that the job printed. With folders by key, what precedes the first TAB names the folder.
    pub(super) fn line(&mut self, line: &[u8]) -> Result {
        let (key, line) = match memchr::memchr(b'\t', line) {
            _ if !self.by_folder => (&[][..], line),
            Some(tab) => (&line[..tab], &line[tab + 1..]),
            None => (line, &[][..]),
        };
        self.keyed_row(key, |writer, row| match writer.format {
            Format::Text => {
                row.extend_from_slice(line);
                Ok(Some(Cells::Text))
            }
            _ => writer.lines.write(line, row),
        })
    }

    /// Adds a packed pair. `key` is the text that names its folder, if it has one.
    pub(super) fn pair(&mut self, key: &[u8], pair: &[u8]) -> Result {
        self.keyed_row(key, |writer, row| {
            if writer.format == Format::Text {
                render::text(pair, row)?
            } else {
                render::json_row(pair, row)?
            }
            Ok(Some(Cells::Typed))
        })
    }

    fn keyed_row(
        &mut self,
        key: &[u8],
        write: impl FnOnce(&mut Self, &mut Vec<u8>) -> Result<Option<Cells>>,
    ) -> Result {
        let mut row = std::mem::take(&mut self.buffer);
        row.clear();
        if let Some(cells) = write(self, &mut row)? {
            let folders = if self.by_folder { partitions::folders_of_key(key)? } else { String::new() };
            if self.by_folder && self.format != Format::Text {
                let whole = std::mem::take(&mut row);
                partitions::remove_folder_columns(&folders, &whole, &mut row)?;
            }
            self.row(&folders, &row, cells)?;
        }
        self.buffer = row;
        Ok(())
    }

    /// Adds a row, which is a line if the format is text, and else JSON. `folders` is empty or ends with a slash.
    pub fn row(&mut self, folders: &str, row: &[u8], cells: Cells) -> Result {
        if self.part.is_none() {
            let cells = if self.format == Format::Csv { Cells::Untyped } else { cells };
            self.inferred.add_row(row, cells, &mut self.inferred_columns)?;
        }
        let row = if self.format == Format::Jsonl { json::validate(row)?.as_bytes() } else { row };
        self.add(folders, ROW, row, 1)
    }

    /// Adds rows that are encoded as the format of [`set_format`](Self::set_format) takes them.
    pub fn batch(&mut self, folders: &str, batch: &[u8], rows: usize) -> Result {
        self.add(folders, BATCH, batch, rows)
    }

    fn add(&mut self, folders: &str, kind: u8, bytes: &[u8], rows: usize) -> Result {
        self.records.add(rows);
        if let Some(part) = self.part.as_mut().filter(|_| !self.by_folder) {
            if !std::mem::replace(&mut self.has_begun, true) {
                part.begin("")?;
            }
            return write(part, kind, bytes);
        }
        self.payload.clear();
        self.payload.push(kind);
        self.payload.extend_from_slice(bytes);
        let record = ShuffleRecord { sort: folders.as_bytes(), group_len: folders.len(), payload: &self.payload };
        Ok(self.held.push(0, &record)?)
    }

    /// Commits the files. Returns the number of rows, and what the master needs to know of them to settle the schema.
    pub(super) fn commit(mut self) -> Result<(usize, Option<InferredType>)> {
        let (is_inferred, rows) = (self.part.is_none(), self.records.get());
        if rows == 0 && if self.by_folder { self.format == Format::Parquet } else { is_inferred } {
            if self.task.spec().number == 0 && self.task.table_options()?.inferred_schema.as_deref() == Some("") {
                self.write_empty_table()?;
            }
            return Ok((0, Some(InferredType::Null)));
        }
        if is_inferred {
            let schema = self.inferred.schema()?;
            // No reader takes a file without columns.
            if !schema.0.is_empty() {
                self.set_schema(&schema)?;
            }
        }
        match &mut self.part {
            None => {}
            Some(part) if !is_inferred && !self.by_folder => {
                if !self.has_begun {
                    part.begin("")?;
                }
                part.commit()?;
            }
            Some(part) => {
                let mut open: Option<String> = None;
                self.held.visit_sorted(|ShuffleRecord { sort: folders, payload, .. }| {
                    if open.as_ref().is_none_or(|open| !open.bytes().eq(folders.iter().copied())) {
                        open.take().map_or(Ok(()), |_| part.commit())?;
                        part.begin(open.insert(str::from_utf8(folders)?.to_owned()))?;
                    }
                    self.task.progress();
                    payload.split_first().map_or(Ok(()), |(kind, bytes)| write(part, *kind, bytes))
                })?;
                open.map_or(Ok(()), |_| part.commit())?;
            }
        }
        Ok((rows, (is_inferred && rows > 0).then_some(self.inferred)))
    }

    /// Readers refuse a file without columns, so a table whose columns are unknown gets one.
    fn write_empty_table(&mut self) -> Result {
        if self.part.is_none() {
            let csv = self.task.csv_options()?.table.as_ref().filter(|_| self.copies_csv);
            let row = csv.map_or_else(|| Ok(br#"{"value":null}"#.to_vec()), CsvTable::header_as_row)?;
            self.inferred.add_row(&row, Cells::Untyped, &mut self.inferred_columns)?;
            self.set_schema(&self.inferred.schema()?)?;
        }
        let part = self.part.as_mut().expect("the schema is set");
        if self.by_folder { part.begin_named(partitions::EMPTY_PART.to_owned()) } else { part.begin("") }?;
        part.commit()
    }
}

fn write(part: &mut PartWriter, kind: u8, bytes: &[u8]) -> Result<(), Error> {
    if kind == BATCH { part.batch(bytes) } else { part.row(bytes) }
}
