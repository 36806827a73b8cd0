//! Reads a file's footer, and refuses one that would take too much time, memory or stack to use.
//!
//! The numbers below are the ids of fields in Parquet's `parquet.thrift`.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef, TimeUnit};
use chunkmill_task::error::{FormatError, Result, catch_panic};
use chunkmill_task::file::InputFile;
use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::file::metadata::{ParquetMetaDataReader, RowGroupMetaData};

use super::thrift::Shape::{Binary, Bool, Byte, Int, List, Struct, Union};
use super::thrift::{Shape, ThriftParser, ThriftValue};
use super::{arrow_types, geoparquet, schema_text};
use crate::annotations::INTERVAL_ID;
use crate::values::fixed_row_bytes;

const MAX_FOOTER_BYTES: u64 = 64 << 20;
const MAX_SCHEMA_ELEMENTS: usize = 100_000;
const MAX_SCHEMA_DEPTH: usize = 60;
/// Each column gets a copy of the names of all groups around it.
const MAX_PATH_BYTES: usize = 64 << 20;
const PATH_BYTES_PER_NAME: usize = 32;
const MAX_FIXED_ROW_BYTES: i64 = 256 << 20;
const MAX_PAGE_HEADER_BYTES: i64 = 100;

/// See [`folder_types`](super::folder_types).
pub(super) const FOLDER_TYPES: &str = "chunkmill.folder_types";
const SPARK_KEY: &str = "org.apache.spark.sql.parquet.row.metadata";
/// What describes the columns for other readers, and so stays true when they are copied.
const KEPT_KEYS: [&str; 3] = [FOLDER_TYPES, "pandas", geoparquet::KEY];
const INTERVAL: i64 = 21;

const TIME: Shape = Struct(&[(1, Bool), (2, Union(&[]))]);
#[rustfmt::skip]
const LOGICAL_TYPE: Shape = Union(&[
    (5, Struct(&[(1, Int), (2, Int)])), (7, TIME), (8, TIME), (10, Struct(&[(1, Byte), (2, Bool)])),
    (17, Struct(&[(1, Binary)])), (18, Struct(&[(1, Binary), (2, Int)])),
]);
#[rustfmt::skip]
const SCHEMA_ELEMENT: Shape = Struct(&[
    (1, Int), (2, Int), (3, Int), (4, Binary), (5, Int), (6, Int), (7, Int), (8, Int), (9, Int), (10, LOGICAL_TYPE),
]);
/// The older minimum and maximum are left out, since writers disagreed on their order.
const STATISTICS: Shape = Struct(&[(3, Int), (5, Binary), (6, Binary)]);
#[rustfmt::skip]
const COLUMN_METADATA: Shape = Struct(&[
    (1, Int), (2, List(&Int)), (4, Int), (5, Int), (6, Int), (7, Int), (9, Int), (11, Int), (12, STATISTICS),
    (16, Struct(&[(1, Int)])),
]);
const ROW_GROUP: Shape =
    Struct(&[(1, List(&Struct(&[(1, Binary), (2, Int), (3, COLUMN_METADATA)]))), (2, Int), (3, Int)]);
#[rustfmt::skip]
const FILE_METADATA: Shape = Struct(&[
    (1, Int), (2, List(&SCHEMA_ELEMENT)), (3, Int), (4, List(&ROW_GROUP)),
    (5, List(&Struct(&[(1, Binary), (2, Binary)]))), (6, Binary), (7, List(&Union(&[]))), (8, Struct(&[])),
]);

/// What a file says of itself.
pub struct Footer {
    pub(super) metadata: ArrowReaderMetadata,
    /// The columns, with only the metadata that a copy of them may keep.
    pub schema: SchemaRef,
    /// The unit in which the legacy INT96 timestamps are read.
    pub(super) int96_unit: TimeUnit,
}

fn refuse<T>(message: impl Into<String>) -> Result<T> {
    Err(FormatError(message.into()).into())
}

/// The error for what the `parquet` crate refuses.
pub fn corrupt(cause: impl std::fmt::Display) -> FormatError {
    FormatError(format!("it cannot be read as Parquet ({cause})"))
}

impl Footer {
    pub fn read(file: &InputFile) -> Result<Self> {
        let bytes = read_bytes(file)?;
        catch_panic(|| Self::decode(&bytes, file.size()))
    }

    fn decode(bytes: &[u8], file_bytes: u64) -> Result<Self> {
        let mut message = ThriftParser::new(bytes).message(&FILE_METADATA)?;
        if message.field(8).is_some() {
            return refuse(ENCRYPTED);
        }
        check_schema(message.list_mut(2).map_or(&mut [], |elements| elements))?;
        check_row_groups(&mut message, file_bytes)?;
        if is_from_early_java_writer(message.binary(6)) {
            lengthen_chunks(&mut message, (file_bytes - 8) as i64 - bytes.len() as i64);
        }
        message.remove_field(6);
        let (mut is_from_spark, mut arrow_schema) = (false, None);
        if let Some(pairs) = message.list_mut(5) {
            let mut is_first = true;
            pairs.retain(|pair| match str::from_utf8(pair.binary(1)).unwrap_or_default() {
                ARROW_SCHEMA_META_KEY if std::mem::take(&mut is_first) => {
                    arrow_schema = schema_text::decode(pair.binary(2));
                    arrow_schema.is_some()
                }
                key => {
                    is_from_spark |= key == SPARK_KEY;
                    KEPT_KEYS.contains(&key) && str::from_utf8(pair.binary(2)).is_ok()
                }
            });
        }
        let mut checked = Vec::new();
        message.encode(&mut checked);
        drop(message);

        let stored = Arc::new(ParquetMetaDataReader::decode_metadata(&checked).map_err(corrupt)?);
        let (metadata, int96_unit) =
            arrow_types::choose(stored, arrow_schema.as_ref(), is_from_spark).map_err(corrupt)?;
        let (mut schema, mut names) = (Schema::clone(metadata.schema()), HashSet::new());
        if let Some(field) = metadata.schema().fields().iter().find(|field| !names.insert(field.name())) {
            return refuse(format!("it has two columns named {:?}", field.name()));
        }
        // The stored Arrow schema may give lists a fixed length, which even a null takes up.
        if fixed_row_bytes(schema.fields()) > MAX_FIXED_ROW_BYTES as u64 {
            return refuse("its columns' fixed lengths are over the limit of 256 MiB in all");
        }
        schema.metadata.retain(|key, _| KEPT_KEYS.contains(&key.as_str()));
        Ok(Self { metadata, schema: schema.into(), int96_unit })
    }

    pub fn row_groups(&self) -> &[RowGroupMetaData] {
        self.metadata.metadata().row_groups()
    }

    pub fn rows(&self) -> u64 {
        self.metadata.metadata().file_metadata().num_rows() as u64
    }

    /// Where each row group starts. The offsets never fall, so splits keep the order of the rows.
    pub(super) fn row_group_starts(&self) -> impl Iterator<Item = u64> {
        self.row_groups().iter().scan(0, |latest, group| {
            let first = group.columns().iter().map(|column| column.byte_range().0).min().unwrap_or(0);
            *latest = first.max(*latest);
            Some(*latest)
        })
    }
}

const ENCRYPTED: &str = "it is encrypted, which is not supported; write it again without encryption";

fn read_bytes(file: &InputFile) -> Result<Vec<u8>> {
    let mut tail = [0; 8];
    let Some(end) = file.size().checked_sub(8).filter(|&end| end >= 4) else {
        return refuse(format!("it has {} bytes, which is too few for a Parquet file", file.size()));
    };
    file.read_exact_at(end, &mut tail)?;
    let length = u64::from(u32::from_le_bytes([tail[0], tail[1], tail[2], tail[3]]));
    match &tail[4..] {
        b"PARE" => return refuse(ENCRYPTED),
        b"PAR1" if length > end - 4 => {
            return refuse("its footer is said to be longer than the file, so it is corrupt");
        }
        b"PAR1" if length > MAX_FOOTER_BYTES => {
            return refuse("its footer is longer than 64 MiB, which is the limit; write fewer row groups");
        }
        b"PAR1" => {}
        _ if file.head()?.starts_with(b"PAR1") => return refuse("it has no Parquet footer, so it is cut short"),
        _ => return refuse("it is not a Parquet file; leave it out of the input, or pass its --format"),
    }
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(end - length, &mut bytes)?;
    Ok(bytes)
}

/// The elements are a tree in preorder, in which each says how many children it has.
fn check_schema(elements: &mut [ThriftValue]) -> Result {
    if elements.len() > MAX_SCHEMA_ELEMENTS {
        return refuse(format!("its schema has more than {MAX_SCHEMA_ELEMENTS} fields, which is the limit"));
    }
    // For each open group: its children to come, and the length of its path.
    let (mut groups, mut path_bytes, mut fixed_bytes) = (Vec::<(i64, usize)>::new(), 0, 0_i64);
    let count = elements.len() as i64;
    for element in elements {
        // The library reserves space for them.
        if element.int(5).is_some_and(|children| !(0..count).contains(&children)) {
            return Err(corrupt("a group has an impossible number of fields").into());
        }
        while groups.pop_if(|(children, _)| *children == 0).is_some() {}
        let parent = groups.last_mut().map_or(0, |(children, path)| {
            *children -= 1;
            *path
        });
        let path = parent + element.binary(4).len() + PATH_BYTES_PER_NAME;
        groups.extend(element.int(5).map(|children| (children, path)).filter(|group| group.0 > 0));
        path_bytes += path;
        fixed_bytes = fixed_bytes.saturating_add(element.int(2).unwrap_or(0).saturating_abs());
        if groups.len() > MAX_SCHEMA_DEPTH {
            return refuse(format!("its schema nests more than {MAX_SCHEMA_DEPTH} deep, which is the limit"));
        }
        if path_bytes > MAX_PATH_BYTES || fixed_bytes > MAX_FIXED_ROW_BYTES {
            return refuse("its columns' names or fixed lengths are over the limits of 64 MiB and 256 MiB in all");
        }
        // The library would drop an interval's months. As 12 plain bytes it stays whole.
        if element.int(6) == Some(INTERVAL) {
            element.remove_field(6);
            element.set_field(10, ThriftValue::Struct(vec![(INTERVAL_ID, ThriftValue::Struct(Vec::new()))]));
        }
    }
    Ok(())
}

/// Checks that the chunks lie within the file, and mends two slips of old writers that other readers forgive.
fn check_row_groups(message: &mut ThriftValue, file_bytes: u64) -> Result {
    let (mut all_rows, mut all_bytes) = (0_i64, 0_u64);
    for group in message.list_mut(4).into_iter().flatten() {
        let rows = group.int(3).filter(|rows| *rows >= 0).and_then(|rows| rows.checked_add(all_rows));
        all_rows = rows.ok_or_else(|| corrupt("a row group has an impossible number of rows"))?;
        for chunk in group.list_mut(1).into_iter().flatten() {
            if !chunk.binary(1).is_empty() {
                return refuse("its rows are in other files; name those as the input");
            }
            let column = chunk.field_mut(3).ok_or_else(|| corrupt("a column has no metadata"))?;
            if column.int(11) == Some(0) {
                column.remove_field(11);
            }
            let [start, length] = [column.int(11).or(column.int(9)), column.int(7)].map(|it| it.unwrap_or(-1) as u64);
            all_bytes = all_bytes.saturating_add(length);
            if start >= file_bytes || start.saturating_add(length) > file_bytes || all_bytes > file_bytes {
                return refuse("its footer places a column outside the file, so it is corrupt");
            }
        }
    }
    if let Some(ThriftValue::Int(_, rows)) = message.field_mut(3) {
        *rows = all_rows;
    }
    Ok(())
}

/// Before 1.2.9, parquet-mr left the header of a dictionary's page out of its chunk's length.
fn is_from_early_java_writer(created_by: &[u8]) -> bool {
    let early: [&[u8]; 3] = [b"parquet-mr version 1.0.", b"parquet-mr version 1.1.", b"parquet-mr version 1.2."];
    created_by == b"parquet-mr" || early.iter().any(|version| created_by.starts_with(version))
}

/// Lets each chunk reach the next, or the footer, if only a page's header lies between them.
fn lengthen_chunks(message: &mut ThriftValue, mut next_start: i64) {
    let chunks = message.list_mut(4).into_iter().flatten().filter_map(|group| group.list_mut(1)).flatten();
    for column in chunks.filter_map(|chunk| chunk.field_mut(3)).rev() {
        let start = column.int(11).or(column.int(9)).unwrap_or(0);
        if let Some(ThriftValue::Int(_, length)) = column.field_mut(7)
            && (*length..*length + MAX_PAGE_HEADER_BYTES).contains(&(next_start - start))
        {
            *length = next_start - start;
        }
        next_start = start;
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::{ArrayRef, RecordBatch, StringArray};
    use parquet::arrow::ArrowWriter;
    use parquet::file::properties::{EnabledStatistics, WriterProperties};

    use super::*;

    /// Reads back a file of two columns, after `edit` has changed the description of each chunk.
    fn rows_after(created_by: &str, edit: impl Fn(&mut ThriftValue)) -> Result<String> {
        let column: ArrayRef = Arc::new(StringArray::from(vec!["x"]));
        let batch = RecordBatch::try_from_iter([("a", column.clone()), ("b", column)])?;
        let properties = WriterProperties::builder()
            .set_created_by(created_by.into())
            .set_statistics_enabled(EnabledStatistics::None)
            .set_offset_index_disabled(true);
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build()))?;
        writer.write(&batch)?;
        let mut bytes = writer.into_inner()?;
        let footer = read_bytes(&InputFile::new("in", Arc::new(bytes.clone())))?;
        let (mut message, start) =
            (ThriftParser::new(&footer).message(&FILE_METADATA)?, bytes.len() - 8 - footer.len());
        let chunks = message.list_mut(4).unwrap()[0].list_mut(1).unwrap();
        chunks.iter_mut().for_each(|chunk| edit(chunk.field_mut(3).unwrap()));
        bytes.truncate(start);
        message.encode(&mut bytes);
        bytes.extend(((bytes.len() - start) as u32).to_le_bytes().iter().chain(b"PAR1"));
        let mut rows = Vec::new();
        crate::internal::write_rows(&InputFile::new("in", Arc::new(bytes)), 9, &mut rows)?;
        Ok(String::from_utf8(rows)?)
    }

    #[test]
    fn lengths_that_would_take_gigabytes_are_refused_before_any_is_taken() {
        let group = ThriftValue::Struct(vec![(5, ThriftValue::Int(5, i32::MAX.into()))]);
        assert!(check_schema(&mut [group]).unwrap_err().to_string().contains("number of fields"));

        let element = Arc::new(arrow_schema::Field::new("item", arrow_schema::DataType::Int64, true));
        let list = arrow_schema::Field::new("a", arrow_schema::DataType::FixedSizeList(element, i32::MAX), true);
        let bytes =
            ArrowWriter::try_new(Vec::new(), Schema::new(vec![list]).into(), None).unwrap().into_inner().unwrap();
        let refusal = Footer::read(&InputFile::new("in", Arc::new(bytes))).err().unwrap();
        assert!(refusal.to_string().contains("fixed lengths"), "{refusal}");
    }

    fn add(column: &mut ThriftValue, id: i16, amount: i64) {
        if let Some(ThriftValue::Int(_, number)) = column.field_mut(id) {
            *number += amount;
        }
    }

    #[test]
    fn the_slips_of_old_writers_are_mended() {
        let row = "{\"a\":\"x\",\"b\":\"x\"}\n";
        assert_eq!(rows_after("parquet-mr", |column| add(column, 7, -13)).unwrap(), row);
        assert!(rows_after("parquet-mr version 1.10.0", |column| add(column, 7, -13)).is_err());
        let zero_dictionary_offset = |column: &mut ThriftValue| {
            let [data, dictionary] = [9, 11].map(|id| column.int(id).unwrap());
            add(column, 9, dictionary - data);
            add(column, 11, -dictionary);
        };
        assert_eq!(rows_after("any", zero_dictionary_offset).unwrap(), row);
    }
}
