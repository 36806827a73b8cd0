//! Packs the rows of Arrow's batches.

use std::borrow::Cow;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int8Type, Int16Type, Int32Type, Int64Type};
use arrow_array::{Array, ArrowPrimitiveType, RecordBatch};
use arrow_schema::{DataType, Field};
use chunkmill_parquet::internal::{Cell, Column, Scalar, nanos_per};
use chunkmill_task::table::ColumnError;

use crate::value::{Container, Value, pack_scalar};

pub const UUID_EXTENSION: &str = "arrow.uuid";

/// One column of a batch.
pub struct BatchColumn<'a> {
    field: &'a Field,
    array: &'a dyn Array,
    pub cells: Column<'a>,
}

impl<'a> BatchColumn<'a> {
    pub fn new(batch: &'a RecordBatch, index: usize) -> Result<Self, ColumnError> {
        let (field, array) = (batch.schema_ref().field(index), batch.column(index));
        Ok(Self { field, array, cells: Column::new(field, array).map_err(|error| error.within(field.name()))? })
    }

    pub fn named(batch: &'a RecordBatch, name: &str) -> Result<Self, ColumnError> {
        let index = batch.schema_ref().index_of(name).map_err(|_| ColumnError::new("is not in the rows").within(name));
        Self::new(batch, index?)
    }

    pub fn data_type(&self) -> &DataType {
        self.field.data_type()
    }

    /// The values, if they are signed integers and none is null.
    pub fn integers(&self) -> Option<Cow<'a, [i64]>> {
        fn widened<T: ArrowPrimitiveType<Native: Into<i64>>>(array: &dyn Array) -> Cow<'_, [i64]> {
            array.as_primitive::<T>().values().iter().map(|number| (*number).into()).collect()
        }
        Some(match self.array.data_type() {
            _ if self.array.null_count() > 0 => return None,
            DataType::Int64 => self.array.as_primitive::<Int64Type>().values()[..].into(),
            DataType::Int32 => widened::<Int32Type>(self.array),
            DataType::Int16 => widened::<Int16Type>(self.array),
            DataType::Int8 => widened::<Int8Type>(self.array),
            _ => return None,
        })
    }

    #[inline]
    pub fn pack(&self, row: usize, out: &mut Vec<u8>) {
        pack_cell(self.cells.cell(row), self.field, out);
    }
}

/// Each row as a packed dict.
pub fn pack_rows(batch: &RecordBatch) -> Result<Vec<Vec<u8>>, ColumnError> {
    super::check_distinct(batch.schema_ref().fields().iter().map(|field| field.name().as_str()))?;
    let columns =
        (0..batch.num_columns()).map(|index| BatchColumn::new(batch, index)).collect::<Result<Vec<_>, _>>()?;
    let mut last_bytes = 0;
    let pack = |row| {
        let mut out = Vec::with_capacity(last_bytes + 16);
        let dict = Container::dict(&mut out);
        for column in &columns {
            Value::Str(column.field.name().as_bytes()).pack(&mut out);
            column.pack(row, &mut out);
        }
        dict.close(&mut out);
        last_bytes = out.len();
        out
    };
    Ok((0..batch.num_rows()).map(pack).collect())
}

/// The fields of what a nested type holds.
fn children(field: &Field) -> &[arrow_schema::FieldRef] {
    let mut data_type = field.data_type();
    while let DataType::Dictionary(_, values) = data_type {
        data_type = values;
    }
    match data_type {
        DataType::Struct(fields) => fields,
        DataType::List(child)
        | DataType::LargeList(child)
        | DataType::ListView(child)
        | DataType::LargeListView(child)
        | DataType::FixedSizeList(child, _)
        | DataType::Map(child, _) => std::slice::from_ref(child),
        _ => &[],
    }
}

#[inline]
fn pack_cell(cell: Cell, field: &Field, out: &mut Vec<u8>) {
    match (cell, field.data_type()) {
        (Cell::Scalar(Scalar::Int(ticks)), DataType::Duration(unit)) => {
            Value::Duration(ticks * nanos_per(*unit)).pack(out);
        }
        (Cell::Scalar(Scalar::Text(text)), DataType::FixedSizeBinary(_))
            if let Ok(number) = u128::from_str_radix(&text.replace('-', ""), 16) =>
        {
            Value::Uuid(number).pack(out);
        }
        (Cell::Scalar(scalar), _) => pack_scalar(&scalar, out),
        (nested, _) => pack_nested(nested, children(field), out),
    }
}

fn pack_nested(cell: Cell, fields: &[arrow_schema::FieldRef], out: &mut Vec<u8>) {
    let container = if matches!(cell, Cell::List(..)) { Container::list(out) } else { Container::dict(out) };
    match cell {
        Cell::Scalar(_) => unreachable!("a scalar is not nested"),
        Cell::List(elements, range) => range.for_each(|row| pack_cell(elements.cell(row), &fields[0], out)),
        Cell::Struct(members, row) => {
            for (member, field) in members.iter().zip(fields) {
                Value::Str(member.name.as_bytes()).pack(out);
                pack_cell(member.column.cell(row), field, out);
            }
        }
        Cell::Map(columns, range) => {
            for row in range {
                columns.iter().zip(children(&fields[0])).for_each(|(it, field)| pack_cell(it.cell(row), field, out));
            }
        }
    }
    container.close(out);
}
