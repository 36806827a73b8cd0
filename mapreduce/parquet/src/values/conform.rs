//! Converts one file's array to the wider type that its column has in the whole table.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, ListArray, MapArray, StructArray, UInt64Array, new_null_array};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{ArrowError, DataType, Field, Fields};
use chunkmill_task::table::ColumnError;

use super::builder::ArrayBuilder;
use super::column::{Cell, Column};

/// `field` is what [`unite_fields`](super::unite_fields) made of the array's type and others.
pub fn conform(array: &ArrayRef, field: &Field) -> Result<ArrayRef, ColumnError> {
    let own = Field::new("", array.data_type().clone(), true);
    Ok(match (array.data_type(), field.data_type()) {
        (own, wanted) if own == wanted => array.clone(),
        (DataType::Null, wanted) => new_null_array(wanted, array.len()),
        (DataType::Struct(_), DataType::Struct(fields)) => {
            let array = array.as_struct();
            Arc::new(conform_struct(array, fields, |_, name| array.column_by_name(name))?)
        }
        (DataType::Map(..), DataType::Map(entry, is_sorted)) if let DataType::Struct(fields) = entry.data_type() => {
            let maps = array.as_map();
            let entries = conform_struct(maps.entries(), fields, |index, _| maps.entries().columns().get(index))?;
            let maps =
                MapArray::try_new(entry.clone(), maps.offsets().clone(), entries, maps.nulls().cloned(), *is_sorted);
            Arc::new(maps.map_err(unfit)?)
        }
        (_, DataType::List(element)) => {
            let lists = Column::new(&own, array)?;
            let range = |row| if let Cell::List(_, range) = lists.cell(row) { range } else { 0..0 };
            let used = UInt64Array::from_iter_values((0..array.len()).flat_map(range).map(|index| index as u64));
            let elements = arrow_array::make_array(array.to_data().child_data()[0].clone());
            let elements = conform(&arrow_select::take::take(&elements, &used, None).map_err(unfit)?, element)?;
            let offsets = OffsetBuffer::from_lengths((0..array.len()).map(|row| range(row).len()));
            Arc::new(ListArray::try_new(element.clone(), offsets, elements, array.logical_nulls()).map_err(unfit)?)
        }
        _ => {
            let (values, mut builder) = (Column::new(&own, array)?, ArrayBuilder::new(field));
            for row in 0..array.len() {
                builder.push(&values.scalar(row).ok_or_else(|| ColumnError::new("is nested only in some files"))?)?;
            }
            builder.finish()?
        }
    })
}

/// `source` finds the array for a field, by its position or its name.
fn conform_struct<'a>(
    array: &StructArray,
    fields: &Fields,
    source: impl Fn(usize, &str) -> Option<&'a ArrayRef>,
) -> Result<StructArray, ColumnError> {
    let members = fields.iter().enumerate().map(|(index, field)| match source(index, field.name()) {
        Some(member) => conform(member, field).map_err(|error| error.within(field.name())),
        None => Ok(new_null_array(field.data_type(), array.len())),
    });
    StructArray::try_new(fields.clone(), members.collect::<Result<_, _>>()?, array.nulls().cloned()).map_err(unfit)
}

fn unfit(cause: ArrowError) -> ColumnError {
    ColumnError::new(format!("cannot be converted to the type that other files have: {cause}"))
}
