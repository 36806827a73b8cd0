//! Builds Arrow's batches from packed rows. A value that its column cannot hold exactly is an error.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    ArrayRef, FixedSizeBinaryArray, LargeBinaryArray, LargeStringArray, RecordBatch, RecordBatchOptions, make_array,
};
use arrow_buffer::{Buffer, NullBufferBuilder};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use chunkmill_parquet::internal::{ArrayBuilder, JSON_EXTENSION, Scalar, nanos_per, plain_type};
use chunkmill_task::error::Result;
use chunkmill_task::table::ColumnError;

use super::columns_of;
use crate::value::{Items, Value, json, to_scalar};

/// The schema with the types that [`RowBuilder`] builds. Views and dictionaries become the plain types that they lay out.
pub fn buildable(schema: &Schema) -> SchemaRef {
    Arc::new(Schema::new(Fields::from_iter(schema.fields().iter().map(buildable_field))))
}

fn buildable_field(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        kept @ (DataType::LargeUtf8 | DataType::LargeBinary | DataType::FixedSizeBinary(_)) => kept.clone(),
        DataType::LargeList(element) => DataType::LargeList(buildable_field(element)),
        DataType::FixedSizeList(element, length) => DataType::FixedSizeList(buildable_field(element), *length),
        other => match plain_type(other) {
            DataType::List(element) => DataType::List(buildable_field(&element)),
            DataType::Map(entry, is_sorted) => DataType::Map(buildable_field(&entry), is_sorted),
            DataType::Struct(fields) => DataType::Struct(fields.iter().map(buildable_field).collect()),
            plain => plain,
        },
    };
    Arc::new(Field::clone(field).with_data_type(data_type))
}

pub struct RowBuilder {
    pub schema: SchemaRef,
    columns: Members,
}

impl RowBuilder {
    pub fn new(schema: &Schema) -> Self {
        let schema = buildable(schema);
        Self { columns: Members::new(schema.fields()), schema }
    }

    pub fn rows(&self) -> usize {
        self.columns.rows
    }

    /// The row has no pickles. After an error, nothing more can be built.
    pub fn push(&mut self, row: Value) -> Result {
        Ok(self.columns.push(columns_of(row)?)?)
    }

    /// Takes the rows that have been pushed, and starts anew.
    pub fn finish(&mut self) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows()));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), self.columns.finish()?, &options)?)
    }
}

struct Members {
    columns: Vec<ColumnBuilder>,
    positions: HashMap<Box<[u8]>, usize>,
    rows: usize,
}

impl Members {
    fn new(fields: &Fields) -> Self {
        let positions = fields.iter().map(|field| field.name().as_bytes().into()).zip(0..).collect();
        Self { columns: fields.iter().map(ColumnBuilder::new).collect(), positions, rows: 0 }
    }

    fn push(&mut self, row: Items) -> Result<(), ColumnError> {
        for (index, (key, value)) in row.pairs().enumerate() {
            let position = match (key, self.columns.get(index)) {
                (Value::Str(name), Some(expected)) if expected.field.name().as_bytes() == name => Some(index),
                (Value::Str(name), _) => self.positions.get(name).copied(),
                _ => None,
            };
            let pushed = position.map(|position| self.columns[position].push(value));
            let pushed = pushed.unwrap_or_else(|| Err(ColumnError::new("is not in the schema")));
            pushed.map_err(|error| error.within(&json::shown(key)))?;
        }
        self.end_row()
    }

    /// Gives null to each column that the row has left out.
    fn end_row(&mut self) -> Result<(), ColumnError> {
        self.rows += 1;
        self.columns.iter_mut().filter(|it| it.length < self.rows).try_for_each(|it| it.push(Value::None))
    }

    fn finish(&mut self) -> Result<Vec<ArrayRef>, ColumnError> {
        self.rows = 0;
        self.columns.iter_mut().map(|it| it.finish().map_err(|error| error.within(it.field.name()))).collect()
    }
}

struct ColumnBuilder {
    field: FieldRef,
    length: usize,
    values: Values,
    /// These two are used only by nested types.
    nulls: NullBufferBuilder,
    ends: Vec<usize>,
}

enum Values {
    Scalars(Box<ArrayBuilder>),
    /// A column whose strings are JSON.
    Json(Box<ArrayBuilder>),
    /// The elements of lists, or the entries of maps.
    Elements(Box<ColumnBuilder>),
    Members(Members),
}

impl ColumnBuilder {
    fn new(field: &FieldRef) -> Self {
        let scalars = |data_type| Box::new(ArrayBuilder::new(&Field::new("", data_type, true)));
        let values = match field.data_type() {
            DataType::List(element)
            | DataType::LargeList(element)
            | DataType::FixedSizeList(element, _)
            | DataType::Map(element, _) => Values::Elements(Self::new(element).into()),
            DataType::Struct(fields) => Values::Members(Members::new(fields)),
            DataType::Duration(_) => Values::Scalars(scalars(DataType::Int64)),
            other if field.extension_type_name() == Some(JSON_EXTENSION) => Values::Json(scalars(plain_type(other))),
            other => Values::Scalars(scalars(plain_type(other))),
        };
        Self { field: field.clone(), length: 0, values, nulls: NullBufferBuilder::new(0), ends: Vec::new() }
    }

    fn push(&mut self, value: Value) -> Result<(), ColumnError> {
        self.length += 1;
        let data_type = self.field.data_type();
        match (&mut self.values, value, data_type) {
            (Values::Scalars(scalars), ..) => return scalars.push(&scalar_for(value, data_type)?),
            (Values::Json(texts), Value::None, _) => return texts.push(&Scalar::Null),
            // Such a column is read as its text, so a string is JSON already.
            (Values::Json(texts), Value::Str(_), _) => return texts.push(&to_scalar(value)?),
            (Values::Json(texts), ..) => {
                let mut text = Vec::new();
                return json::write(value, &mut text).and_then(|()| texts.push(&to_scalar(Value::Str(&text))?));
            }
            (Values::Members(members), Value::None, _) => members.end_row()?,
            (Values::Members(members), Value::Dict(row), _) => members.push(row)?,
            (Values::Members(members), Value::Tuple(items), _) if items.count() == members.columns.len() => {
                members.columns.iter_mut().zip(items).try_for_each(|(column, item)| column.push(item))?;
                members.end_row()?;
            }
            (Values::Elements(elements), Value::None, DataType::FixedSizeList(_, length)) => {
                (0..*length).try_for_each(|_| elements.push(Value::None))?;
            }
            (Values::Elements(_), Value::None, _) => {}
            (_, Value::List(items) | Value::Tuple(items), DataType::FixedSizeList(_, length))
                if items.count() != *length as usize =>
            {
                return Err(ColumnError::new(format!("takes lists of {length}, and one has {}", items.count())));
            }
            (Values::Elements(elements), Value::List(mut items) | Value::Tuple(mut items), _) => {
                items.try_for_each(|item| elements.push(item))?;
            }
            (Values::Elements(entries), Value::Dict(items), DataType::Map(..)) => {
                for (key, value) in items.pairs() {
                    entries.push(Value::Tuple(Items(&[key.to_packed(), value.to_packed()].concat())))?;
                }
            }
            _ => return Err(misfit(value, data_type)),
        }
        self.nulls.append(!matches!(value, Value::None));
        if let Values::Elements(elements) = &self.values {
            self.ends.push(elements.length);
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<ArrayRef, ColumnError> {
        let data_type = self.field.data_type();
        let data = ArrayData::builder(data_type.clone()).len(std::mem::take(&mut self.length));
        let offsets = std::iter::once(0).chain(std::mem::take(&mut self.ends));
        let data = match &mut self.values {
            Values::Scalars(scalars) | Values::Json(scalars) => {
                return lay_out(scalars.finish()?, data_type).map_err(unbuilt);
            }
            Values::Members(members) => data.child_data(members.finish()?.iter().map(|it| it.to_data()).collect()),
            Values::Elements(elements) => {
                let data = data.add_child_data(elements.finish()?.to_data());
                match data_type {
                    DataType::FixedSizeList(..) => data,
                    DataType::LargeList(_) => data.add_buffer(Buffer::from_iter(offsets.map(|it| it as i64))),
                    _ => data.add_buffer(Buffer::from_iter(offsets.map(|it| it as i32))),
                }
            }
        };
        data.nulls(self.nulls.finish()).build().map(make_array).map_err(unbuilt)
    }
}

#[inline]
fn scalar_for<'a>(value: Value<'a>, data_type: &DataType) -> Result<Scalar<'a>, ColumnError> {
    let is_text = matches!(data_type, DataType::Utf8 | DataType::LargeUtf8);
    Ok(match (value, data_type) {
        (Value::Duration(nanos), DataType::Duration(unit)) if nanos % nanos_per(*unit) == 0 => {
            Scalar::Int(nanos / nanos_per(*unit))
        }
        (Value::Uuid(number), _) if !is_text => Scalar::Bytes(number.to_be_bytes().to_vec().into()),
        (Value::Bytes(_), _) if is_text => return Err(misfit(value, data_type)),
        (Value::Timestamp { is_utc, .. }, DataType::Timestamp(_, zone)) if is_utc != zone.is_some() => {
            return Err(misfit(value, data_type));
        }
        (Value::Float(number), _) if data_type.is_integer() && number as i128 as f64 == number => {
            Scalar::Int(number as i128)
        }
        // A float32 that prints as this number, such as 0.1, holds it as exactly as a float64 does.
        (Value::Float(number), DataType::Float32)
            if f64::from(number as f32) != number && (number as f32).to_string().parse() == Ok(number) =>
        {
            Scalar::Float((number as f32).into())
        }
        _ => to_scalar(value)?,
    })
}

/// Gives an array of a plain type the layout that its field asks for.
fn lay_out(array: ArrayRef, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    Ok(match data_type {
        DataType::LargeUtf8 => Arc::new(LargeStringArray::from_iter(array.as_string::<i32>())),
        DataType::LargeBinary => Arc::new(LargeBinaryArray::from_iter(array.as_binary::<i32>())),
        DataType::FixedSizeBinary(length) => {
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(array.as_binary::<i32>().iter(), *length)?)
        }
        DataType::Duration(_) => make_array(array.to_data().into_builder().data_type(data_type.clone()).build()?),
        _ => array,
    })
}

fn misfit(value: Value, data_type: &DataType) -> ColumnError {
    ColumnError::new(format!("has the type {data_type}, which cannot hold a {}", value.type_name()))
}

fn unbuilt(cause: ArrowError) -> ColumnError {
    ColumnError::new(format!("cannot be built: {cause}"))
}
