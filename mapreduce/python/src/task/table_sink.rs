//! Writes elements as text, JSON Lines, CSV or Parquet, maybe in a folder for each value of some columns.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};
use chunkmill_parquet::internal::{ParquetOutput, folder_types, pack_batch};
use chunkmill_task::error::Result;
use chunkmill_task::formats::csv::CsvRows;
use chunkmill_task::formats::{Format, OutputFormat, OutputLayout};
use chunkmill_task::output::{Output, TableWriter};
use chunkmill_task::protocol::Fault;
use chunkmill_task::raw;
use chunkmill_task::table::{ColumnError, partitions};
use pyo3::Python;

use super::context::Context;
use super::element::{Element, Selector};
use super::flow::{BATCH_BYTES, BATCH_ROWS, Flow};
use crate::stage::Key;
use crate::table::builder::{RowBuilder, buildable};
use crate::table::columns_of;
use crate::value::objects::Purpose;
use crate::value::{Container, Value, json};

pub fn write(
    py: Python,
    context: &Arc<Context>,
    (flow, schema): (Flow, Option<SchemaRef>),
    partition_by: Option<&Key>,
    output: &mut Output,
) -> Result {
    let format = raw::table_options(&context.task)?.output_format.ok_or("the job has no output format")?;
    let table = raw::table_writer(output).ok_or("the output is no table")?;
    let keys = partition_by.and_then(Key::columns).unwrap_or_default();
    let schema = schema.map(|schema| without_columns(&schema, keys)).transpose()?;
    let (codec, memory_bytes) = (raw::task_spec(&context.task).setup.output.compress, context.memory_bytes());
    let parquet = |schema| ParquetOutput::new(schema, codec, memory_bytes).map_err(|error| Fault::Usage(error.0));
    let flow = match (format, schema, flow) {
        (Format::Parquet, Some(schema), Flow::Batches(mut next)) if partition_by.is_none() => {
            return write_batches(py, context, &schema, &mut next, table, parquet);
        }
        (Format::Parquet, Some(schema), flow) => {
            let rows = RowBuilder::new(&schema);
            let stored = Schema::clone(&rows.schema).with_metadata(schema.metadata.clone());
            table.set_format(Box::new(ParquetRows { file: parquet(stored.into())?, rows, bytes: 0 }));
            flow
        }
        (Format::Csv, Some(schema), flow) => {
            let names = schema.fields().iter().map(|field| field.name().clone()).collect();
            table.set_format(Box::new(PackedCsv(CsvRows::new(names), Vec::new())));
            flow
        }
        // The dataset is empty, and no reader takes a file without columns.
        (Format::Parquet | Format::Csv, None, flow) => {
            return flow.for_each(py, context, |_| Err("the rows have no columns".into()));
        }
        (_, _, flow) => {
            table.set_format(Box::new(PackedLines { is_json: format == Format::Jsonl }));
            flow
        }
    };
    let function = partition_by.filter(|_| keys.is_empty()).map(|key| Selector::new(py, key)).transpose()?;
    let (mut packed, mut rest, mut folders) = (Vec::new(), Vec::new(), String::new());
    flow.for_each(py, context, |element| {
        packed.clear();
        element.pack(py, Purpose::Table, &mut packed)?;
        folders.clear();
        if let Some(function) = &function {
            push_folder(py, "key", &function.select(py, element)?, &mut folders)?;
        } else if !keys.is_empty() {
            keys.iter().try_for_each(|name| push_folder(py, name, &element.column(py, name)?, &mut folders))?;
            remove_columns(Value::of(&packed), keys, &mut rest)?;
            return table.batch(&folders, &rest, 1);
        }
        table.batch(&folders, &packed, 1)
    })
}

/// Batches that have the table's schema go to the encoder as they are.
fn write_batches(
    py: Python,
    context: &Arc<Context>,
    schema: &SchemaRef,
    next: &mut super::flow::Batches,
    table: &mut TableWriter,
    parquet: impl Fn(SchemaRef) -> Result<ParquetOutput, Fault>,
) -> Result {
    table.set_format(Box::new(parquet(schema.clone())?));
    let mut buffer = Vec::new();
    while let Some(batch) = next(py)? {
        buffer.clear();
        pack_batch(&batch.rows, &mut buffer)?;
        context.in_engine(|| table.batch("", &buffer, batch.rows.num_rows()))?;
    }
    Ok(())
}

fn without_columns(schema: &SchemaRef, names: &[String]) -> Result<SchemaRef> {
    let (in_folders, kept): (Vec<_>, Vec<_>) =
        schema.fields().iter().cloned().partition(|field| names.contains(field.name()));
    let types = (!in_folders.is_empty()).then(|| folder_types(&buildable(&Schema::new(in_folders))));
    match kept.is_empty() {
        true => Err(Fault::Usage("the files would have no columns; partition by fewer".into()).into()),
        false => Ok(Schema::new(kept).with_metadata(HashMap::from_iter(types)).into()),
    }
}

fn push_folder(py: Python, name: &str, value: &Element, folders: &mut String) -> Result {
    let mut packed = Vec::new();
    value.pack(py, Purpose::Table, &mut packed)?;
    let text = match Value::of(&packed) {
        Value::None => None,
        nested @ (Value::Bytes(_) | Value::List(_) | Value::Tuple(_) | Value::Dict(_)) => {
            return Err(ColumnError::new(format!("holds a {}, which names no folder", nested.type_name()))
                .within(name)
                .into());
        }
        value => Some(json::shown(value)),
    };
    Ok(partitions::push_folder(name, text.as_deref(), folders)?)
}

fn remove_columns(row: Value, names: &[String], rest: &mut Vec<u8>) -> Result {
    rest.clear();
    let dict = Container::dict(rest);
    for (key, value) in columns_of(row)?.pairs() {
        if !matches!(key, Value::Str(key) if names.iter().any(|name| name.as_bytes() == key)) {
            key.pack(rest);
            value.pack(rest);
        }
    }
    dict.close(rest);
    Ok(())
}

/// In these three formats, a batch is one packed element without pickles.
struct PackedLines {
    is_json: bool,
}

impl OutputFormat for PackedLines {
    fn layout(&self) -> OutputLayout {
        OutputLayout::Binary
    }

    fn write_batch(&mut self, packed: &[u8], out: &mut Vec<u8>) -> Result {
        match Value::of(packed) {
            value if self.is_json => json::write(value, out)?,
            Value::Str(text) if str::from_utf8(text).is_err() => {
                return Err("a line holds half of a surrogate pair, which UTF-8 cannot".into());
            }
            Value::Str(line) | Value::Bytes(line) => out.extend_from_slice(line),
            other => {
                let name = other.type_name();
                return Err(format!("write_text takes str or bytes, not {name}; use map(str) or write_jsonl").into());
            }
        }
        out.push(b'\n');
        Ok(())
    }
}

/// With a buffer for a row as JSON.
struct PackedCsv(CsvRows, Vec<u8>);

impl OutputFormat for PackedCsv {
    fn layout(&self) -> OutputLayout {
        OutputLayout::Binary
    }

    fn begin_file(&mut self, out: &mut Vec<u8>) -> Result {
        self.0.begin_file(out)
    }

    fn write_batch(&mut self, packed: &[u8], out: &mut Vec<u8>) -> Result {
        self.1.clear();
        let mut row = chunkmill_task::table::json::ObjectWriter::new(&mut self.1);
        for (name, value) in columns_of(Value::of(packed))?.pairs() {
            let (name, text) = (json::shown(name), json::shown(value));
            let field = if matches!(value, Value::None) { Value::None } else { Value::Str(text.as_bytes()) };
            json::write(if matches!(value, Value::Str(_)) { value } else { field }, row.member(&name))?;
        }
        row.end();
        self.0.write_row(&self.1, out)
    }
}

struct ParquetRows {
    rows: RowBuilder,
    bytes: usize,
    file: ParquetOutput,
}

impl ParquetRows {
    fn encode(&mut self, out: &mut Vec<u8>) -> Result {
        self.bytes = 0;
        self.file.encode(&self.rows.finish()?, out)
    }
}

impl OutputFormat for ParquetRows {
    fn layout(&self) -> OutputLayout {
        OutputLayout::Binary
    }

    fn begin_file(&mut self, out: &mut Vec<u8>) -> Result {
        self.file.begin_file(out)
    }

    fn write_batch(&mut self, packed: &[u8], out: &mut Vec<u8>) -> Result {
        self.rows.push(Value::of(packed))?;
        self.bytes += packed.len();
        if self.rows.rows() >= BATCH_ROWS || self.bytes >= BATCH_BYTES { self.encode(out) } else { Ok(()) }
    }

    fn end_file(&mut self, out: &mut Vec<u8>) -> Result {
        self.encode(out).and_then(|()| self.file.end_file(out))
    }
}
