//! Parquet as a job's output format.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::extension::{EXTENSION_TYPE_METADATA_KEY, EXTENSION_TYPE_NAME_KEY};
use arrow_schema::{DataType, Field, Fields, SchemaRef, TimeUnit};
use chunkmill_task::codec::Codec;
use chunkmill_task::error::{OptionsError, Result};
use chunkmill_task::formats::{OutputFormat, OutputLayout};
use chunkmill_task::table::{ColumnType, Schema};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, Type};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{
    DEFAULT_DATA_PAGE_ROW_COUNT_LIMIT, DEFAULT_PAGE_SIZE, WriterProperties, WriterPropertiesBuilder,
};
use parquet::schema::types::ColumnDescPtr;

use crate::annotations;
use crate::narrow_dictionaries::NarrowDictionaries;
use crate::read::geoparquet;
use crate::values::{BatchBuilder, JSON_EXTENSION, fixed_row_bytes};

const MAX_ROW_GROUP_BYTES: usize = 128 << 20;
/// Rows of JSON are encoded when there are so many, or when they take one part in so many of the task's memory. A batch
/// is encoded column by column, and must be long enough to repay bringing each column's dictionary into the cache.
const BATCH_ROWS: usize = 65_536;
const MEMORY_PER_BATCH_OF_JSON: usize = 16;
const MAX_BATCH_BYTES: usize = 16 << 20;
/// Nulls take memory too. So a batch's fixed-width values may take only one part in so many of the task's memory.
const MEMORY_PER_BATCH: usize = 8;
/// About what a dictionary's encoder holds for each row of its open page.
const BYTES_PER_OPEN_ROW: usize = 16;
/// A dictionary in memory takes about so many times its stored size.
const DICTIONARY_OVERHEAD: usize = 4;
/// The library's hash table for a column of fixed width starts with this size.
const MIN_FIXED_DICTIONARY_BYTES: usize = 72 << 10;
/// A larger dictionary of numbers saves little space, and its hash table falls out of the processor's cache.
const MAX_FIXED_DICTIONARY_BYTES: usize = 128 << 10;

pub struct ParquetOutput {
    schema: SchemaRef,
    properties: WriterProperties,
    row_group_bytes: usize,
    batch_rows: usize,
    batch_bytes: usize,
    rows: BatchBuilder,
    row_bytes: usize,
    dictionaries: NarrowDictionaries,
    file: Option<ArrowWriter<Vec<u8>>>,
}

/// How pages are compressed for `--compress`.
pub fn compression(codec: Option<Codec>) -> Result<Compression, OptionsError> {
    match codec {
        None => Ok(Compression::SNAPPY),
        Some(Codec::Gzip) => Ok(Compression::GZIP(Default::default())),
        Some(Codec::Zstd) => Ok(Compression::ZSTD(Default::default())),
        Some(Codec::Lz4) => Ok(Compression::LZ4_RAW),
        Some(_) => Err(OptionsError("Parquet is compressed with gzip, zstd or lz4, or by default with Snappy".into())),
    }
}

/// Each column has an open page and a dictionary, so the more columns there are, the smaller these must be.
fn properties(columns: &[ColumnDescPtr], compression: Compression, encoder_bytes: usize) -> WriterPropertiesBuilder {
    let column_bytes = encoder_bytes / columns.len().max(1);
    // Coercion gives lists, maps and dates the layouts of the standard, which other readers expect.
    let mut properties = WriterProperties::builder()
        .set_compression(compression)
        .set_coerce_types(true)
        .set_data_page_size_limit((column_bytes / 2).clamp(4 << 10, DEFAULT_PAGE_SIZE));
    let page_rows = (column_bytes / BYTES_PER_OPEN_ROW).clamp(1024, DEFAULT_DATA_PAGE_ROW_COUNT_LIMIT);
    for column in columns {
        let (path, is_fixed) = (column.path(), column.physical_type() != Type::BYTE_ARRAY);
        let most = if is_fixed { MAX_FIXED_DICTIONARY_BYTES } else { DEFAULT_PAGE_SIZE };
        let dictionary_bytes = (column_bytes / DICTIONARY_OVERHEAD).clamp(1 << 10, most);
        properties = if is_fixed && column_bytes < MIN_FIXED_DICTIONARY_BYTES {
            properties.set_column_dictionary_enabled(path.clone(), false)
        } else {
            properties
                .set_column_dictionary_page_size_limit(path.clone(), dictionary_bytes)
                .set_column_data_page_row_count_limit(path.clone(), page_rows)
        };
    }
    properties
}

impl ParquetOutput {
    /// A row group takes a quarter of the memory, and another while it is copied out. Rows that wait for their schema
    /// or their folder may take the other half.
    pub fn new(schema: SchemaRef, codec: Option<Codec>, memory_bytes: usize) -> Result<Self, OptionsError> {
        let stored = ArrowSchemaConverter::new().with_coerce_types(true).convert(&schema);
        let stored =
            stored.map_err(|cause| OptionsError(format!("the columns cannot be written as Parquet: {cause}")))?;
        // Readers that know nothing of Arrow look for this in the footer itself.
        let geo =
            schema.metadata.get(geoparquet::KEY).map(|geo| vec![KeyValue::new(geoparquet::KEY.into(), geo.clone())]);
        Ok(Self {
            properties: properties(stored.columns(), compression(codec)?, memory_bytes / 4)
                .set_key_value_metadata(geo)
                .build(),
            row_group_bytes: MAX_ROW_GROUP_BYTES.min(memory_bytes / 4),
            rows: BatchBuilder::new(schema.clone()),
            batch_rows: (memory_bytes / MEMORY_PER_BATCH / fixed_row_bytes(schema.fields()).max(1) as usize)
                .clamp(1, BATCH_ROWS),
            batch_bytes: MAX_BATCH_BYTES.min(memory_bytes / MEMORY_PER_BATCH_OF_JSON),
            schema,
            row_bytes: 0,
            dictionaries: Default::default(),
            file: None,
        })
    }

    pub fn encode(&mut self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result {
        let file = self.file.as_mut().ok_or("no Parquet file is open")?;
        if self.dictionaries.change_with(batch) {
            file.flush()?;
        }
        file.write(batch)?;
        // The encoders of many columns take memory of their own, which must not make every batch a row group.
        let size = file.in_progress_size();
        if size >= self.row_group_bytes
            || (file.memory_size() >= self.row_group_bytes && size >= self.row_group_bytes / 4)
        {
            file.flush()?;
        }
        move_bytes(file.inner_mut(), out);
        Ok(())
    }

    fn encode_rows(&mut self, out: &mut Vec<u8>) -> Result {
        self.row_bytes = 0;
        let batch = self.rows.finish()?;
        self.encode(&batch, out)
    }
}

/// Avoids a copy of a whole row group where it can.
fn move_bytes(encoded: &mut Vec<u8>, out: &mut Vec<u8>) {
    if out.is_empty() { *out = std::mem::take(encoded) } else { out.append(encoded) }
}

impl OutputFormat for ParquetOutput {
    fn layout(&self) -> OutputLayout {
        OutputLayout::Binary
    }

    fn begin_file(&mut self, _: &mut Vec<u8>) -> Result {
        let converted = ArrowSchemaConverter::new().with_coerce_types(true).convert(&self.schema)?;
        let options = ArrowWriterOptions::new()
            .with_properties(self.properties.clone())
            .with_parquet_schema(annotations::restore(self.schema.fields(), &converted)?);
        self.file = Some(ArrowWriter::try_new_with_options(Vec::new(), self.schema.clone(), options)?);
        Ok(())
    }

    fn write_row(&mut self, row: &[u8], out: &mut Vec<u8>) -> Result {
        self.row_bytes += row.len();
        self.rows.push(row)?;
        if self.rows.rows() >= self.batch_rows || self.row_bytes >= self.batch_bytes {
            self.encode_rows(out)
        } else {
            Ok(())
        }
    }

    /// Takes what [`pack_batch`] makes.
    fn write_batch(&mut self, batch: &[u8], out: &mut Vec<u8>) -> Result {
        StreamReader::try_new(batch, None)?.try_for_each(|batch| self.encode(&batch?, out))
    }

    fn end_file(&mut self, out: &mut Vec<u8>) -> Result {
        if self.row_bytes > 0 {
            self.encode_rows(out)?;
        }
        move_bytes(&mut self.file.take().ok_or("no Parquet file is open")?.into_inner()?, out);
        Ok(())
    }
}

/// Appends a batch in Arrow's IPC format, in which it can be sorted and shuffled like any record.
pub fn pack_batch(batch: &RecordBatch, out: &mut Vec<u8>) -> Result {
    let mut writer = StreamWriter::try_new(out, batch.schema_ref())?;
    writer.write(batch)?;
    Ok(writer.finish()?)
}

pub fn arrow_fields(schema: &Schema) -> Fields {
    schema.0.iter().map(|(name, column_type)| arrow_field(name, column_type)).collect()
}

fn arrow_field(name: &str, column_type: &ColumnType) -> Field {
    let data_type = match column_type {
        ColumnType::Plain("json") => {
            let metadata = [(EXTENSION_TYPE_NAME_KEY, JSON_EXTENSION), (EXTENSION_TYPE_METADATA_KEY, "")];
            let metadata = HashMap::<String, String>::from(metadata.map(|(key, value)| (key.into(), value.into())));
            return Field::new(name, DataType::Utf8, true).with_metadata(metadata);
        }
        ColumnType::Plain(name) => plain_type(name),
        &ColumnType::Decimal { precision, scale } => DataType::Decimal128(precision, scale as i8),
        ColumnType::List(element) => DataType::List(arrow_field("element", element).into()),
        ColumnType::Map(value) => {
            let entry = Fields::from(vec![Field::new("key", DataType::Utf8, false), arrow_field("value", value)]);
            DataType::Map(Arc::new(Field::new("key_value", DataType::Struct(entry), false)), false)
        }
        ColumnType::Struct(members) => DataType::Struct(arrow_fields(members)),
    };
    Field::new(name, data_type, true)
}

fn plain_type(name: &str) -> DataType {
    match name {
        "null" => DataType::Null,
        "bool" => DataType::Boolean,
        "int8" => DataType::Int8,
        "int16" => DataType::Int16,
        "int32" => DataType::Int32,
        "int64" => DataType::Int64,
        "uint8" => DataType::UInt8,
        "uint16" => DataType::UInt16,
        "uint32" => DataType::UInt32,
        "uint64" => DataType::UInt64,
        "float32" => DataType::Float32,
        "float64" => DataType::Float64,
        "string" => DataType::Utf8,
        "bytes" => DataType::Binary,
        "date" => DataType::Date32,
        "time" => DataType::Time64(TimeUnit::Microsecond),
        "timestamp" => DataType::Timestamp(TimeUnit::Microsecond, None),
        "timestamp_ns" => DataType::Timestamp(TimeUnit::Nanosecond, None),
        "timestamptz" => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        "timestamptz_ns" => DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into())),
        _ => unreachable!("{name} is not among a schema's types"),
    }
}
