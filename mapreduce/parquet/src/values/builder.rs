//! Builds Arrow arrays from scalars and from JSON. A value that its column's type cannot hold exactly is an error.

use std::mem::take;

use arrow_array::{ArrayRef, RecordBatch, make_array};
use arrow_buffer::{BooleanBufferBuilder, Buffer, MutableBuffer, NullBufferBuilder, i256};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, Fields, SchemaRef};
use chunkmill_task::error::Result;
use chunkmill_task::table::json::{self, Json};
use chunkmill_task::table::{ColumnError, ColumnNames, Number, abridged};

use super::scalar::{Scalar, decimal_digits, nanos_per};

/// Marks a column of strings that hold JSON.
pub const JSON_EXTENSION: &str = "arrow.json";

pub struct ArrayBuilder {
    data_type: DataType,
    holds_json: bool,
    length: usize,
    nulls: NullBufferBuilder,
    /// Where each string, list or map ends.
    offsets: Vec<i32>,
    store: ColumnBuffer,
}

enum ColumnBuffer {
    Nothing,
    Bools(BooleanBufferBuilder),
    /// Values of this many bytes each.
    Fixed(MutableBuffer, usize),
    Bytes(Vec<u8>),
    List(Box<ArrayBuilder>),
    /// The keys and values, as a struct.
    Map(Box<ArrayBuilder>),
    Struct(Members),
}

struct Members {
    names: ColumnNames,
    builders: Vec<ArrayBuilder>,
    rows: usize,
}

impl ArrayBuilder {
    /// The field has one of the types that [`plain_type`](super::plain_type) gives.
    pub fn new(field: &Field) -> Self {
        let data_type = field.data_type().clone();
        let store = match &data_type {
            DataType::Boolean => ColumnBuffer::Bools(BooleanBufferBuilder::new(0)),
            DataType::Utf8 | DataType::Binary => ColumnBuffer::Bytes(Vec::new()),
            DataType::List(element) => ColumnBuffer::List(Self::new(element).into()),
            DataType::Map(entry, _) => ColumnBuffer::Map(Self::new(entry).into()),
            DataType::Struct(fields) => ColumnBuffer::Struct(Members::new(fields)),
            other => other
                .primitive_width()
                .map_or(ColumnBuffer::Nothing, |width| ColumnBuffer::Fixed(MutableBuffer::new(0), width)),
        };
        let holds_json = field.extension_type_name() == Some(JSON_EXTENSION);
        Self { data_type, holds_json, length: 0, nulls: NullBufferBuilder::new(0), offsets: vec![0], store }
    }

    pub fn push(&mut self, value: &Scalar) -> Result<(), ColumnError> {
        match (&mut self.store, value) {
            (_, Scalar::Null) => return self.push_null(),
            (ColumnBuffer::Bools(bools), Scalar::Bool(truth)) => bools.append(*truth),
            (ColumnBuffer::Bytes(bytes), Scalar::Text(text)) => bytes.extend_from_slice(text.as_bytes()),
            (ColumnBuffer::Bytes(bytes), Scalar::Bytes(more)) => bytes.extend_from_slice(more),
            (ColumnBuffer::Fixed(buffer, _), _) => {
                push_fixed(value, &self.data_type, buffer).ok_or_else(|| self.misfit(&value.to_string()))?;
            }
            _ => return Err(self.misfit(&value.to_string())),
        }
        self.end_value(true)
    }

    fn push_null(&mut self) -> Result<(), ColumnError> {
        match &mut self.store {
            ColumnBuffer::Bools(bools) => bools.append(false),
            ColumnBuffer::Fixed(buffer, width) => buffer.extend_zeros(*width),
            ColumnBuffer::Struct(members) => members.end_row()?,
            _ => {}
        }
        self.end_value(false)
    }

    fn push_text(&mut self, text: &str) -> Result<(), ColumnError> {
        self.push(&Scalar::parse(text, &self.data_type).ok_or_else(|| self.misfit(text))?)
    }

    /// The types that most inferred columns have are built without a [`Scalar`] in between.
    #[inline(always)]
    fn push_json(&mut self, value: &str) -> Result<(), ColumnError> {
        match (&mut self.store, &self.data_type) {
            (ColumnBuffer::Fixed(buffer, _), DataType::Int64)
                if let Some(integer) = Number::parse(value).and_then(|number| number.to_i64()) =>
            {
                buffer.push(integer);
            }
            (ColumnBuffer::Fixed(buffer, _), DataType::Float64)
                if let Some(float) = Number::parse(value).and_then(|number| number.to_f64()) =>
            {
                buffer.push(float);
            }
            (ColumnBuffer::Bytes(bytes), DataType::Utf8)
                if !self.holds_json
                    && let Json::String(text) = Json::of(value)? =>
            {
                bytes.extend_from_slice(text.as_bytes());
                return self.end_value(true);
            }
            _ => return self.push_any_json(value),
        }
        self.length += 1;
        self.nulls.append_non_null();
        Ok(())
    }

    #[inline(never)]
    fn push_any_json(&mut self, value: &str) -> Result<(), ColumnError> {
        if self.holds_json && value != "null" {
            return self.push_text(value);
        }
        match (Json::of(value)?, &mut self.store) {
            (Json::Null, _) => return self.push_null(),
            (Json::String(text), _) => return self.push_text(&text),
            (Json::Bool(_) | Json::Number(_), _) if self.data_type != DataType::Binary => return self.push_text(value),
            (Json::Array(array), ColumnBuffer::List(elements)) => {
                json::for_each_element(array, |it| elements.push_json(it))?
            }
            (Json::Object(object), ColumnBuffer::Struct(members)) => {
                json::for_each_member(object, |name, value| members.push(name, value))?;
                members.end_row()?;
            }
            (Json::Object(object), ColumnBuffer::Map(entries)) => {
                // Some readers refuse a whole file in which a map has a key twice.
                let mut keys = std::collections::HashSet::new();
                json::for_each_member(object, |key, value| match keys.insert(key.to_owned()) {
                    true => entries.push_entry(key, value),
                    false => Err(ColumnError::new("occurs twice in one row")),
                })?;
            }
            _ => return Err(self.misfit(value)),
        }
        self.end_value(true)
    }

    fn push_entry(&mut self, key: &str, value: &str) -> Result<(), ColumnError> {
        let ColumnBuffer::Struct(members) = &mut self.store else { unreachable!("a map's entries are structs") };
        members.builders[0].push_text(key)?;
        members.builders[1].push_json(value)?;
        members.end_row()?;
        self.end_value(true)
    }

    #[inline(always)]
    fn end_value(&mut self, is_valid: bool) -> Result<(), ColumnError> {
        self.length += 1;
        self.nulls.append(is_valid);
        let end = match &self.store {
            ColumnBuffer::Bytes(bytes) => bytes.len(),
            ColumnBuffer::List(elements) | ColumnBuffer::Map(elements) => elements.length,
            _ => return Ok(()),
        };
        self.offsets.push(end.try_into().map_err(|_| ColumnError::new("holds more than 2 GiB in one batch of rows"))?);
        Ok(())
    }

    fn misfit(&self, value: &str) -> ColumnError {
        ColumnError::new(format!("has the type {}, which cannot hold {} exactly", self.data_type, abridged(value)))
    }

    /// Takes what has been pushed, and starts anew.
    pub fn finish(&mut self) -> Result<ArrayRef, ColumnError> {
        let data = ArrayData::builder(self.data_type.clone()).len(std::mem::take(&mut self.length));
        let (nulls, offsets) = (self.nulls.finish(), Buffer::from_vec(std::mem::replace(&mut self.offsets, vec![0])));
        let data = match &mut self.store {
            ColumnBuffer::Nothing => data,
            ColumnBuffer::Bools(bools) => data.nulls(nulls).add_buffer(bools.finish().into_inner()),
            ColumnBuffer::Fixed(buffer, _) => data.nulls(nulls).add_buffer(take(buffer).into()),
            ColumnBuffer::Bytes(bytes) => {
                data.nulls(nulls).add_buffer(offsets).add_buffer(Buffer::from_vec(take(bytes)))
            }
            ColumnBuffer::List(elements) | ColumnBuffer::Map(elements) => {
                data.nulls(nulls).add_buffer(offsets).add_child_data(elements.finish()?.to_data())
            }
            ColumnBuffer::Struct(members) => {
                data.nulls(nulls).child_data(members.finish()?.iter().map(|it| it.to_data()).collect())
            }
        };
        data.build().map(make_array).map_err(|cause| ColumnError::new(format!("cannot be built: {cause}")))
    }
}

/// `None` if the type cannot hold the value exactly.
fn push_fixed(value: &Scalar, data_type: &DataType, buffer: &mut MutableBuffer) -> Option<()> {
    let integer = match (value, data_type) {
        (&Scalar::Int(number), _) if data_type.is_floating() => {
            return push_fixed(
                &Scalar::Float(Some(number as f64).filter(|it| *it as i128 == number)?),
                data_type,
                buffer,
            );
        }
        (&Scalar::Int(number), _) if data_type.is_integer() => number,
        (&Scalar::Int(number), _) => {
            return push_fixed(&Scalar::Decimal(i256::from_i128(number), 0), data_type, buffer);
        }
        (&Scalar::Float(number), DataType::Float64) => return Some(number).map(|it| buffer.push(it)),
        (&Scalar::Float(number), DataType::Float32) => {
            return Some(number as f32).filter(|it| it.is_nan() || f64::from(*it) == number).map(|it| buffer.push(it));
        }
        (&Scalar::Decimal(digits, own_scale), _) => {
            let ((precision, scale), ten) = (decimal_digits(data_type)?, i256::from_i128(10));
            let digits = digits.checked_mul(ten.checked_pow(scale.checked_sub(own_scale)?.try_into().ok()?)?)?;
            if digits.checked_abs()? >= ten.checked_pow(precision.into())? {
                return None;
            }
            if matches!(data_type, DataType::Decimal256(..)) {
                buffer.push(digits);
                return Some(());
            }
            digits.to_i128()?
        }
        (&Scalar::Date(days), DataType::Date32) => days.into(),
        (&Scalar::Time(nanos, _), DataType::Time32(unit) | DataType::Time64(unit))
        | (&Scalar::Timestamp { nanos, .. }, DataType::Timestamp(unit, _)) => {
            (nanos % nanos_per(*unit) == 0).then(|| nanos / nanos_per(*unit))?
        }
        _ => return None,
    };
    match (data_type.primitive_width()?, data_type.is_unsigned_integer()) {
        (1, false) => buffer.push(i8::try_from(integer).ok()?),
        (2, false) => buffer.push(i16::try_from(integer).ok()?),
        (4, false) => buffer.push(i32::try_from(integer).ok()?),
        (8, false) => buffer.push(i64::try_from(integer).ok()?),
        (1, true) => buffer.push(u8::try_from(integer).ok()?),
        (2, true) => buffer.push(u16::try_from(integer).ok()?),
        (4, true) => buffer.push(u32::try_from(integer).ok()?),
        (8, true) => buffer.push(u64::try_from(integer).ok()?),
        _ => buffer.push(integer),
    }
    Some(())
}

impl Members {
    fn new(fields: &Fields) -> Self {
        let names = Vec::from_iter(fields.iter().map(|field| field.name().clone())).into();
        Self { names, builders: fields.iter().map(|field| ArrayBuilder::new(field)).collect(), rows: 0 }
    }

    #[inline(always)]
    fn push(&mut self, name: &str, value: &str) -> Result<(), ColumnError> {
        let position = self.names.position_to_fill(name, |position| self.builders[position].length > self.rows)?;
        self.builders[position].push_json(value)
    }

    /// Gives null to each member that the row has left out.
    fn end_row(&mut self) -> Result<(), ColumnError> {
        self.rows += 1;
        self.builders.iter_mut().filter(|builder| builder.length < self.rows).try_for_each(ArrayBuilder::push_null)
    }

    fn finish(&mut self) -> Result<Vec<ArrayRef>, ColumnError> {
        self.rows = 0;
        self.builders.iter_mut().map(ArrayBuilder::finish).collect()
    }
}

/// Builds batches from rows of JSON.
pub struct BatchBuilder {
    schema: SchemaRef,
    columns: Members,
    /// A refused row may have left some of its values behind, so nothing more can be built.
    refusal: Option<String>,
}

impl BatchBuilder {
    pub fn new(schema: SchemaRef) -> Self {
        Self { columns: Members::new(schema.fields()), schema, refusal: None }
    }

    pub fn rows(&self) -> usize {
        self.columns.rows
    }

    pub fn push(&mut self, row: &[u8]) -> Result {
        let pushed = json::for_each_column(row, |name, value| self.columns.push(name, value));
        pushed.and_then(|()| Ok(self.columns.end_row()?)).inspect_err(|error| {
            self.refusal.get_or_insert_with(|| error.to_string());
        })
    }

    pub fn finish(&mut self) -> Result<RecordBatch> {
        self.refusal.clone().map_or(Ok(()), Err)?;
        Ok(RecordBatch::try_new(self.schema.clone(), self.columns.finish()?)?)
    }
}

/// An array that holds one value `rows` times, given as text.
pub fn repeat(field: &Field, text: &str, rows: usize) -> Result<ArrayRef, ColumnError> {
    let mut builder = ArrayBuilder::new(field);
    let value = Scalar::parse(text, field.data_type()).ok_or_else(|| builder.misfit(text))?;
    (0..rows).try_for_each(|_| builder.push(&value))?;
    builder.finish()
}
