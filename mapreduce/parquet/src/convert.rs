//! The `convert` job: writes the rows of its input in another format, in their order.
//!
//! From Parquet to Parquet, rows stay in Arrow's batches and keep their types. On any other way they are JSON.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{RecordBatch, UInt32Array};
use arrow_schema::{Field, SchemaRef};
use arrow_select::take::take_record_batch;
use chunkmill_task::codec::Codec;
use chunkmill_task::error::{OptionsError, Result};
use chunkmill_task::formats::Format;
use chunkmill_task::formats::csv::CsvRows;
use chunkmill_task::input::MapInput;
use chunkmill_task::output::Output;
use chunkmill_task::protocol::{Fault, JobConfig};
use chunkmill_task::raw::{self, JobSetup, MapSink, RawJob};
use chunkmill_task::record::Record;
use chunkmill_task::shuffle::ReduceInput;
use chunkmill_task::table::json::{self, ObjectWriter};
use chunkmill_task::table::{Cells, ColumnError, partitions};
use chunkmill_task::task::Task;

use crate::job::ParquetRecord;
use crate::read::TableSelection;
use crate::values::{Column, JsonRows, Scalar};
use crate::write::{ParquetOutput, pack_batch};

/// The job's name.
pub const CONVERT: &str = "convert";

struct Convert {
    input: Format,
    /// The columns that become folders.
    keys: Vec<String>,
    codec: Option<Codec>,
}

pub(crate) fn new_job(config: &JobConfig, setup: &mut JobSetup) -> Result<Box<dyn RawJob>> {
    if let Some(name) = config.params.keys().find(|name| *name != "key") {
        return Err(format!("unknown parameter {name:?}; the job takes key").into());
    }
    let keys = Vec::from_iter(config.params.get("key").into_iter().flat_map(|keys| keys.split(',').map(String::from)));
    if keys.is_empty() == config.output.folders_by_key || keys.iter().any(String::is_empty) {
        return Err("to partition a table, give both --folders-by-key and --param key=COLUMN[,COLUMN...]".into());
    }
    if config.input.format() == Format::WholeFile {
        return Err("convert reads text, jsonl, csv, kv or parquet, and not whole files".into());
    }
    (setup.default_reducers, setup.positional, setup.input_choices.parquet_as_batches) = (Some(0), true, true);
    Ok(Box::new(Convert { input: config.input.format(), keys, codec: config.output.compress }))
}

/// Rows on their way to a part file.
struct Piece<'a> {
    folders: &'a str,
    bytes: &'a [u8],
    /// The number of rows if `bytes` is a packed batch, and zero if it is one row.
    batch_rows: u32,
}

impl<'a> Piece<'a> {
    fn encode(&self) -> Vec<u8> {
        [&self.batch_rows.to_le_bytes(), self.folders.as_bytes(), b"\0", self.bytes].concat()
    }

    fn decode(payload: &'a [u8]) -> Option<Self> {
        let (batch_rows, rest) = payload.split_first_chunk()?;
        let end = rest.iter().position(|&byte| byte == 0)?;
        let folders = str::from_utf8(&rest[..end]).ok()?;
        Some(Self { folders, bytes: &rest[end + 1..], batch_rows: u32::from_le_bytes(*batch_rows) })
    }
}

/// What one task does with its records.
struct Conversion<'a> {
    job: &'a Convert,
    output: Format,
    /// The schema that Parquet input has without the keys, unless the user has given another.
    schema: Option<SchemaRef>,
}

impl RawJob for Convert {
    fn map(&mut self, task: &Task, input: &mut MapInput, sink: &mut MapSink) -> Result {
        let (conversion, spec) = (Conversion::new(self, task)?, raw::task_spec(task));
        sink.direct().map(|output| conversion.prepare(task, output)).transpose()?;
        // Each reducer takes a stretch of the maps, and equal keys keep their order.
        let partition = (u64::from(spec.number) * u64::from(spec.reducers) / u64::from(spec.maps.max(1))) as u32;
        let mut send = |piece: Piece| match sink.direct() {
            Some(output) => conversion.write(&piece, output),
            None => sink.emit(partition, &[], 0, &piece.encode()),
        };
        let mut buffer = Vec::new();
        while let Some(block) = input.next_block()? {
            raw::for_each_record(task, block, |record| conversion.record(&record, &mut buffer, &mut send))?;
        }
        Ok(())
    }

    fn reduce(&mut self, task: &Task, input: &mut ReduceInput, output: &mut Output) -> Result {
        let conversion = Conversion::new(self, task)?;
        conversion.prepare(task, output)?;
        while let Some(record) = input.next_record()? {
            conversion.write(&Piece::decode(record.payload).ok_or("a shuffled row is damaged")?, output)?;
        }
        Ok(())
    }
}

type Deliver<'a> = &'a mut dyn FnMut(Piece) -> Result;

fn usage(error: OptionsError) -> Fault {
    Fault::Usage(error.0)
}

impl<'a> Conversion<'a> {
    fn new(job: &'a Convert, task: &Task) -> Result<Self> {
        let options = raw::table_options(task)?;
        let output = options.output_format.ok_or_else(|| Fault::Usage("convert needs --output-format".into()))?;
        let mut conversion = Self { job, output, schema: None };
        if let Some(selection) = TableSelection::of_job(options).map_err(usage)?.filter(|_| options.schema.is_none()) {
            let all = selection.schema()?;
            if let Some(key) = job.keys.iter().find(|key| all.index_of(key).is_err()) {
                return Err(Fault::Usage(format!("the key {key:?} is not among the columns that are read")).into());
            }
            let kept = conversion.kept_columns(&all);
            if kept.is_empty() && !job.keys.is_empty() {
                return Err(Fault::Usage("the output's files would have no columns; name fewer keys".into()).into());
            }
            conversion.schema = Some(Arc::new(all.project(&kept)?)).filter(|_| !kept.is_empty());
        }
        Ok(conversion)
    }

    fn kept_columns(&self, all: &SchemaRef) -> Vec<usize> {
        (0..all.fields().len()).filter(|&index| !self.job.keys.contains(all.field(index).name())).collect()
    }

    /// Gives the output the input's schema, so that none is inferred and an empty part has it too.
    fn prepare(&self, task: &Task, output: &mut Output) -> Result {
        let Some(table) = raw::table_writer(output) else { return Ok(()) };
        if self.job.input == Format::Csv {
            table.copy_csv_columns();
        }
        let Some(schema) = &self.schema else { return Ok(()) };
        if self.output == Format::Parquet {
            let memory_bytes = raw::task_spec(task).memory_bytes as usize;
            table
                .set_format(Box::new(ParquetOutput::new(schema.clone(), self.job.codec, memory_bytes).map_err(usage)?));
        } else if self.output == Format::Csv {
            table.set_format(Box::new(CsvRows::new(schema.fields().iter().map(|it| it.name().clone()).collect())));
        }
        Ok(())
    }

    fn write(&self, piece: &Piece, output: &mut Output) -> Result {
        let table = raw::table_writer(output).ok_or("the output is no table")?;
        let cells = if self.job.input == Format::Csv { Cells::Text } else { Cells::Typed };
        match piece.batch_rows {
            0 => table.row(piece.folders, piece.bytes, cells),
            rows => table.batch(piece.folders, piece.bytes, rows as usize),
        }
    }

    fn record(&self, record: &Record, buffer: &mut Vec<u8>, send: Deliver) -> Result {
        buffer.clear();
        match self.job.input {
            Format::Parquet if self.output == Format::Parquet && self.schema.is_some() => {
                return self.batch(record.batch()?, buffer, send);
            }
            Format::Parquet => {
                let batch = record.batch()?;
                let rows = JsonRows::new(batch)?;
                return (0..batch.num_rows()).try_for_each(|row| {
                    buffer.clear();
                    rows.write(row, buffer);
                    self.row(buffer, send)
                });
            }
            Format::Text | Format::Jsonl if self.output == Format::Text && self.job.keys.is_empty() => {
                return send(Piece { folders: "", bytes: record, batch_rows: 0 });
            }
            Format::Text => {
                let mut object = ObjectWriter::new(buffer);
                json::push_string(record.text()?, object.member("line"));
                object.end();
            }
            Format::Jsonl if self.output == Format::Jsonl || record.trim_ascii_start().starts_with(b"{") => {
                return self.row(record, send);
            }
            Format::Jsonl => {
                let mut object = ObjectWriter::new(buffer);
                object.member("value").extend_from_slice(json::validate(record)?.as_bytes());
                object.end();
            }
            _ => raw::write_record_as_row(record, buffer)?,
        }
        self.row(buffer, send)
    }

    fn row(&self, row: &[u8], send: Deliver) -> Result {
        let (mut folders, mut rest, mut line) = (String::new(), Vec::new(), Vec::new());
        let mut row = row;
        if !self.job.keys.is_empty() {
            let mut values = vec![None; self.job.keys.len()];
            partitions::remove_columns(row, &mut rest, |name, value| {
                let Some(position) = self.job.keys.iter().position(|key| key == name) else { return Ok(false) };
                values[position] = Some(json::text_of(value)?);
                Ok(true)
            })?;
            for (key, value) in self.job.keys.iter().zip(values) {
                let value = value.ok_or_else(|| ColumnError::new("is a key, but a row lacks it").within(key))?;
                partitions::push_folder(key, value.as_deref(), &mut folders)?;
            }
            row = &rest;
        }
        if self.output == Format::Text {
            write_fields(row, &mut line)?;
            row = &line;
        }
        send(Piece { folders: &folders, bytes: row, batch_rows: 0 })
    }

    fn batch(&self, batch: &RecordBatch, buffer: &mut Vec<u8>, send: Deliver) -> Result {
        let mut send_batch = |folders: &str, batch: &RecordBatch| {
            buffer.clear();
            pack_batch(batch, buffer)?;
            send(Piece { folders, bytes: buffer, batch_rows: batch.num_rows() as u32 })
        };
        if self.job.keys.is_empty() {
            return send_batch("", batch);
        }
        let mut folders = vec![String::new(); batch.num_rows()];
        for key in &self.job.keys {
            let (index, field): (_, &Field) = batch.schema_ref().column_with_name(key).ok_or("a key is no column")?;
            let column = Column::new(field, batch.column(index)).map_err(|error| error.within(key))?;
            for (row, path) in folders.iter_mut().enumerate() {
                let value =
                    column.scalar(row).ok_or_else(|| ColumnError::new("is nested, so it is no key").within(key))?;
                partitions::push_folder(key, (value != Scalar::Null).then(|| value.to_string()).as_deref(), path)?;
            }
        }
        let mut rows = BTreeMap::<&str, Vec<u32>>::new();
        (0..).zip(&folders).for_each(|(row, path)| rows.entry(path).or_default().push(row));
        let kept = batch.project(&self.kept_columns(batch.schema_ref()))?;
        rows.into_iter()
            .try_for_each(|(path, rows)| send_batch(path, &take_record_batch(&kept, &UInt32Array::from(rows))?))
    }
}

/// Appends a row's values with TABs between them.
fn write_fields(row: &[u8], line: &mut Vec<u8>) -> Result {
    let mut is_first = true;
    json::for_each_column(row, |_, value| {
        let text = json::text_of(value)?.unwrap_or_default();
        if text.contains(['\t', '\n', '\r']) {
            return Err(ColumnError::new("holds a TAB or a line end, which text cannot; write csv or jsonl"));
        }
        line.extend((!std::mem::take(&mut is_first)).then_some(b'\t'));
        line.extend_from_slice(text.as_bytes());
        Ok(())
    })
}
