//! Reads an Arrow array of any type by row, and writes rows as JSON. The type is looked at once for each array.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrowPrimitiveType, RecordBatch, types};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, NullBuffer, i256};
use arrow_schema::{DataType, Field, Fields};
use chunkmill_task::table::{ColumnError, json};
use data_encoding::HEXLOWER;

use super::scalar::{Scalar, nanos_per};

const MILLIS_PER_DAY: i64 = 86_400_000;

type Getter<'a, T> = Box<dyn Fn(usize) -> T + 'a>;
type Scalars<'a> = Box<dyn ScalarGetter<'a> + 'a>;

/// Gives the values of an array that is not nested. Its loop is compiled for each type, and so makes no call for a row.
trait ScalarGetter<'a>: Fn(usize) -> Scalar<'a> {
    /// See [`Column::compare_each`]. Nulls give anything.
    fn compare_each(&self, rows: usize, other: &Scalar, accepts: &dyn Fn(Option<Ordering>) -> bool) -> BooleanBuffer {
        let accepted = [Some(Less), Some(Equal), Some(Greater), None].map(accepts);
        let index = |order: Ordering| (order as i8 + 1) as usize;
        BooleanBuffer::collect_bool(rows, |row| accepted[self(row).compare(other).map_or(3, index)])
    }
}

impl<'a, F: Fn(usize) -> Scalar<'a>> ScalarGetter<'a> for F {}

pub struct Column<'a> {
    nulls: Option<NullBuffer>,
    values: ColumnValues<'a>,
}

enum ColumnValues<'a> {
    Scalars(Scalars<'a>),
    Lists(Getter<'a, Range<usize>>, Box<Column<'a>>),
    Structs(Vec<StructMember<'a>>),
    /// Maps whose keys are strings. Any other map is a list of its entries.
    Maps(Getter<'a, Range<usize>>, Box<[Column<'a>; 2]>),
    Dictionary(Vec<usize>, Box<Column<'a>>),
}

pub struct StructMember<'a> {
    pub name: &'a str,
    /// The name as JSON, with its colon.
    label: Vec<u8>,
    pub column: Column<'a>,
}

/// One row of a column.
pub enum Cell<'c, 'a> {
    Scalar(Scalar<'a>),
    List(&'c Column<'a>, Range<usize>),
    Struct(&'c [StructMember<'a>], usize),
    Map(&'c [Column<'a>; 2], Range<usize>),
}

impl<'a> Column<'a> {
    pub fn new(field: &Field, array: &'a dyn Array) -> Result<Self, ColumnError> {
        let values = match array.data_type() {
            DataType::FixedSizeBinary(16) if field.extension_type_name() == Some("arrow.uuid") => {
                let array = array.as_fixed_size_binary();
                ColumnValues::Scalars(Box::new(|row| Scalar::Text(uuid(array.value(row)).into())))
            }
            DataType::List(element) => {
                let lists = array.as_list::<i32>();
                ColumnValues::Lists(ranges(lists.value_offsets()), Self::new(element, lists.values())?.into())
            }
            DataType::LargeList(element) => {
                let lists = array.as_list::<i64>();
                ColumnValues::Lists(ranges(lists.value_offsets()), Self::new(element, lists.values())?.into())
            }
            DataType::ListView(element) => {
                let lists = array.as_list_view::<i32>();
                ColumnValues::Lists(spans(lists.offsets(), lists.sizes()), Self::new(element, lists.values())?.into())
            }
            DataType::LargeListView(element) => {
                let lists = array.as_list_view::<i64>();
                ColumnValues::Lists(spans(lists.offsets(), lists.sizes()), Self::new(element, lists.values())?.into())
            }
            DataType::FixedSizeList(element, length) => {
                let (elements, length) = (array.as_fixed_size_list().values(), *length as usize);
                ColumnValues::Lists(
                    Box::new(move |row| row * length..(row + 1) * length),
                    Self::new(element, elements)?.into(),
                )
            }
            DataType::Struct(fields) => ColumnValues::Structs(members(fields, array.as_struct().columns())?),
            DataType::Map(..) => {
                let maps = array.as_map();
                let ((key, value), ranges) = (maps.entries_fields(), ranges(maps.value_offsets()));
                let (keys, values) = (Self::new(key, maps.keys())?, Self::new(value, maps.values())?);
                if key.data_type().is_string() {
                    ColumnValues::Maps(ranges, [keys, values].into())
                } else {
                    let entries =
                        ColumnValues::Structs(vec![StructMember::new("key", keys), StructMember::new("value", values)]);
                    ColumnValues::Lists(ranges, Self { nulls: None, values: entries }.into())
                }
            }
            DataType::Dictionary(..) => {
                let dictionary = array.as_any_dictionary();
                let keys = if dictionary.values().is_empty() { Vec::new() } else { dictionary.normalized_keys() };
                ColumnValues::Dictionary(keys, Self::new(field, dictionary.values())?.into())
            }
            other => ColumnValues::Scalars(scalars(array).ok_or_else(|| {
                ColumnError::new(format!("has the type {other}, which is not supported; leave it out with --columns"))
            })?),
        };
        Ok(Self { nulls: array.logical_nulls(), values })
    }

    pub fn cell(&self, row: usize) -> Cell<'_, 'a> {
        match &self.values {
            _ if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => Cell::Scalar(Scalar::Null),
            ColumnValues::Scalars(get) => Cell::Scalar(get(row)),
            ColumnValues::Lists(range, elements) => Cell::List(elements, range(row)),
            ColumnValues::Structs(members) => Cell::Struct(members, row),
            ColumnValues::Maps(range, entries) => Cell::Map(entries, range(row)),
            ColumnValues::Dictionary(keys, values) => values.cell(keys[row]),
        }
    }

    /// The row's value, or `None` if it is nested.
    pub fn scalar(&self, row: usize) -> Option<Scalar<'a>> {
        if let Cell::Scalar(scalar) = self.cell(row) { Some(scalar) } else { None }
    }

    /// The rows that are not null, and whose order to `other` is accepted. `None` if the column is nested or a
    /// dictionary.
    pub fn compare_each(
        &self,
        rows: usize,
        other: &Scalar,
        accepts: &dyn Fn(Option<Ordering>) -> bool,
    ) -> Option<BooleanBuffer> {
        let ColumnValues::Scalars(values) = &self.values else { return None };
        let accepted = values.compare_each(rows, other, accepts);
        Some(self.nulls.iter().fold(accepted, |accepted, nulls| &accepted & nulls.inner()))
    }
}

impl<'a> StructMember<'a> {
    fn new(name: &'a str, column: Column<'a>) -> Self {
        let mut label = Vec::new();
        json::push_string(name, &mut label);
        label.push(b':');
        Self { name, label, column }
    }
}

pub fn members<'a>(
    fields: &'a Fields,
    arrays: &'a [arrow_array::ArrayRef],
) -> Result<Vec<StructMember<'a>>, ColumnError> {
    let member = |(field, array): (&'a arrow_schema::FieldRef, &'a arrow_array::ArrayRef)| {
        Ok(StructMember::new(field.name(), Column::new(field, array).map_err(|error| error.within(field.name()))?))
    };
    fields.iter().zip(arrays).map(member).collect()
}

fn ranges<T: ArrowNativeType>(offsets: &[T]) -> Getter<'_, Range<usize>> {
    Box::new(|row| offsets[row].as_usize()..offsets[row + 1].as_usize())
}

fn spans<'a, T: ArrowNativeType>(offsets: &'a [T], sizes: &'a [T]) -> Getter<'a, Range<usize>> {
    Box::new(|row| offsets[row].as_usize()..offsets[row].as_usize() + sizes[row].as_usize())
}

fn uuid(bytes: &[u8]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| HEXLOWER.encode(&bytes[group])).join("-")
}

fn primitives<'a, T: ArrowPrimitiveType>(
    array: &'a dyn Array,
    convert: impl Fn(T::Native) -> Scalar<'a> + 'a,
) -> Scalars<'a> {
    let values: &[T::Native] = array.as_primitive::<T>().values();
    Box::new(move |row| convert(values[row]))
}

/// Times, timestamps and durations have a type for each unit, and the same integers in all of them.
fn ticks<'a, T: ArrowNativeType + Into<i128>>(
    array: &dyn Array,
    convert: impl Fn(i128) -> Scalar<'a> + 'a,
) -> Scalars<'a> {
    let data = array.to_data();
    let values = arrow_buffer::ScalarBuffer::<T>::new(data.buffers()[0].clone(), data.offset(), data.len());
    Box::new(move |row| convert(values[row].into()))
}

fn scalars<'a>(array: &'a dyn Array) -> Option<Scalars<'a>> {
    macro_rules! each {
        ($array:expr, $variant:path) => {{
            let array = $array;
            Box::new(|row| $variant(array.value(row).into()))
        }};
    }
    Some(match *array.data_type() {
        DataType::Null => Box::new(|_| Scalar::Null),
        DataType::Boolean => {
            let array = array.as_boolean();
            Box::new(|row| Scalar::Bool(array.value(row)))
        }
        DataType::Int8 => ticks::<i8>(array, Scalar::Int),
        DataType::Int16 => ticks::<i16>(array, Scalar::Int),
        DataType::Int32 => ticks::<i32>(array, Scalar::Int),
        DataType::Int64 | DataType::Duration(_) => ticks::<i64>(array, Scalar::Int),
        DataType::UInt8 => ticks::<u8>(array, Scalar::Int),
        DataType::UInt16 => ticks::<u16>(array, Scalar::Int),
        DataType::UInt32 => ticks::<u32>(array, Scalar::Int),
        DataType::UInt64 => ticks::<u64>(array, Scalar::Int),
        DataType::Float16 => primitives::<types::Float16Type>(array, |it| Scalar::Float(it.into())),
        DataType::Float32 => primitives::<types::Float32Type>(array, |it| Scalar::Float(it.into())),
        DataType::Float64 => primitives::<types::Float64Type>(array, Scalar::Float),
        DataType::Decimal32(_, scale) => ticks::<i32>(array, move |it| Scalar::Decimal(i256::from_i128(it), scale)),
        DataType::Decimal64(_, scale) => ticks::<i64>(array, move |it| Scalar::Decimal(i256::from_i128(it), scale)),
        DataType::Decimal128(_, scale) => ticks::<i128>(array, move |it| Scalar::Decimal(i256::from_i128(it), scale)),
        DataType::Decimal256(_, scale) => {
            primitives::<types::Decimal256Type>(array, move |it| Scalar::Decimal(it, scale))
        }
        DataType::Date32 => ticks::<i32>(array, |it| Scalar::Date(it as i64)),
        DataType::Date64 => ticks::<i64>(array, |it| Scalar::Date((it as i64).div_euclid(MILLIS_PER_DAY))),
        DataType::Time32(unit) => ticks::<i32>(array, move |it| Scalar::Time(it * nanos_per(unit), unit)),
        DataType::Time64(unit) => ticks::<i64>(array, move |it| Scalar::Time(it * nanos_per(unit), unit)),
        DataType::Timestamp(unit, ref zone) => {
            let is_utc = zone.is_some();
            ticks::<i64>(array, move |it| Scalar::Timestamp { nanos: it * nanos_per(unit), unit, is_utc })
        }
        DataType::Utf8 => each!(array.as_string::<i32>(), Scalar::Text),
        DataType::LargeUtf8 => each!(array.as_string::<i64>(), Scalar::Text),
        DataType::Utf8View => each!(array.as_string_view(), Scalar::Text),
        DataType::Binary => each!(array.as_binary::<i32>(), Scalar::Bytes),
        DataType::LargeBinary => each!(array.as_binary::<i64>(), Scalar::Bytes),
        DataType::BinaryView => each!(array.as_binary_view(), Scalar::Bytes),
        DataType::FixedSizeBinary(_) => each!(array.as_fixed_size_binary(), Scalar::Bytes),
        _ => return None,
    })
}

impl Cell<'_, '_> {
    fn write_json(self, out: &mut Vec<u8>) {
        match self {
            Self::Scalar(scalar) => scalar.write_json(out),
            Self::List(elements, range) => enclose(*b"[]", range, out, |row, out| elements.cell(row).write_json(out)),
            Self::Struct(members, row) => enclose(*b"{}", members, out, |member, out| {
                out.extend_from_slice(&member.label);
                member.column.cell(row).write_json(out);
            }),
            Self::Map([keys, values], range) => enclose(*b"{}", range, out, |row, out| {
                keys.cell(row).write_json(out);
                out.push(b':');
                values.cell(row).write_json(out);
            }),
        }
    }
}

fn enclose<T>(
    [open, close]: [u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>),
) {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write(item, out);
    }
    out.push(close);
}

/// The rows of a batch as JSON objects.
pub struct JsonRows<'a>(Vec<StructMember<'a>>);

impl<'a> JsonRows<'a> {
    pub fn new(batch: &'a RecordBatch) -> Result<Self, ColumnError> {
        members(batch.schema_ref().fields(), batch.columns()).map(Self)
    }

    /// Appends a row, without a line end.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        Cell::Struct(&self.0, row).write_json(out);
    }
}
