//! Chooses the Arrow types that a file's columns are decoded to, where the library's own choice would fail or lose something.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::LogicalType;
use parquet::errors::Result;
use parquet::file::metadata::ParquetMetaData;
use parquet::schema::types::ColumnDescPtr;

use crate::annotations;

/// `written` is the Arrow schema that the writer stored. Also returns the unit in which INT96 timestamps are read.
pub fn choose(
    stored: Arc<ParquetMetaData>,
    written: Option<&Schema>,
    is_from_spark: bool,
) -> Result<(ArrowReaderMetadata, TimeUnit)> {
    let open = |options| ArrowReaderMetadata::try_new(stored.clone(), options);
    // Some writers store an Arrow schema that does not describe the file.
    let plain =
        open(ArrowReaderOptions::new()).or_else(|_| open(ArrowReaderOptions::new().with_skip_arrow_metadata(true)))?;

    // Spark keeps microseconds, over more years than nanoseconds can count. But another program may have copied Spark's
    // mark into a file whose integers are nanoseconds, and those must not be relabelled.
    let counts_nanos = |column: &ColumnDescPtr| match column.logical_type_ref() {
        Some(LogicalType::Timestamp(timestamp)) => timestamp.unit == parquet::basic::TimeUnit::NANOS,
        _ => false,
    };
    let in_micros = is_from_spark && written.is_none() && !plain.parquet_schema().columns().iter().any(counts_nanos);
    let unit = if in_micros { TimeUnit::Microsecond } else { TimeUnit::Nanosecond };

    let fields = adjust_all(plain.schema().fields(), written.map(Schema::fields), unit);
    let fields = annotations::mark(&fields, plain.parquet_schema());
    if fields == *plain.schema().fields() {
        return Ok((plain, unit));
    }
    let schema = Schema::new(fields).with_metadata(plain.schema().metadata.clone());
    Ok((open(ArrowReaderOptions::new().with_schema(schema.into()))?, unit))
}

fn adjust_all(fields: &Fields, written: Option<&Fields>, int96_unit: TimeUnit) -> Fields {
    let written = |index| written.and_then(|written| written.get(index)).map(|field: &FieldRef| field.data_type());
    fields.iter().enumerate().map(|(index, field)| adjust(field, written(index), int96_unit)).collect()
}

fn adjust(field: &FieldRef, written: Option<&DataType>, int96_unit: TimeUnit) -> FieldRef {
    use DataType::{Binary, Dictionary, FixedSizeList, LargeBinary, LargeList, List, Map, Struct, Timestamp};
    let inner = |field| {
        let written = match written {
            Some(List(inner) | LargeList(inner) | FixedSizeList(inner, _) | Map(inner, _)) => Some(inner.data_type()),
            _ => None,
        };
        adjust(field, written, int96_unit)
    };
    let data_type = match (field.data_type(), written) {
        (Timestamp(TimeUnit::Nanosecond, None), _) => Timestamp(int96_unit, None),
        // Parquet has no seconds, and the library drops the zone of a timestamp that was stored in another unit.
        (Timestamp(unit, Some(_)), Some(Timestamp(_, Some(zone)))) => Timestamp(*unit, Some(zone.clone())),
        // The library cannot decode every type to a dictionary. pyarrow also keeps only these.
        (Dictionary(_, values), _) if !values.is_string() && !matches!(**values, Binary | LargeBinary) => {
            (**values).clone()
        }
        (List(element), _) => List(inner(element)),
        (LargeList(element), _) => LargeList(inner(element)),
        (FixedSizeList(element, length), _) => FixedSizeList(inner(element), *length),
        (Map(entry, is_sorted), _) => Map(inner(entry), *is_sorted),
        (Struct(fields), Some(Struct(written))) => Struct(adjust_all(fields, Some(written), int96_unit)),
        (Struct(fields), _) => Struct(adjust_all(fields, None, int96_unit)),
        (other, _) => other.clone(),
    };
    Field::clone(field).with_data_type(data_type).into()
}
