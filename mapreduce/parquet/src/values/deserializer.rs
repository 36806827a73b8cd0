//! Fills serde types from the rows of a batch, without a detour through JSON.

use arrow_array::RecordBatch;
use chunkmill_task::error::Result;
use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};

use super::column::{Cell, members};
use super::scalar::Scalar;

pub fn deserialize_rows<T: DeserializeOwned>(batch: &RecordBatch) -> Result<Vec<T>> {
    let columns = members(batch.schema_ref().fields(), batch.columns())?;
    let rows = (0..batch.num_rows()).map(|row| T::deserialize(Named("", Cell::Struct(&columns, row))));
    rows.collect::<Result<_, _>>().map_err(|cause| format!("cannot read the row: {cause}").into())
}

/// A value, and the name that its errors get.
struct Named<'c, 'a>(&'c str, Cell<'c, 'a>);

impl IntoDeserializer<'_> for Named<'_, '_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Named<'_, '_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Self(name, cell) = self;
        let value = match cell {
            Cell::Scalar(Scalar::Null) => visitor.visit_unit(),
            Cell::Scalar(Scalar::Bool(truth)) => visitor.visit_bool(truth),
            Cell::Scalar(Scalar::Int(number @ 0..)) => visitor.visit_u64(number as u64),
            Cell::Scalar(Scalar::Int(number)) => visitor.visit_i64(number as i64),
            Cell::Scalar(Scalar::Float(number)) => visitor.visit_f64(number),
            Cell::Scalar(Scalar::Text(text)) => visitor.visit_str(&text),
            Cell::Scalar(Scalar::Bytes(bytes)) => visitor.visit_bytes(&bytes),
            Cell::Scalar(other) => visitor.visit_string(other.to_string()),
            Cell::List(elements, range) => {
                SeqDeserializer::new(range.map(|row| Named("", elements.cell(row)))).deserialize_any(visitor)
            }
            Cell::Struct(members, row) => {
                let members = members.iter().map(|member| (member.name, Named(member.name, member.column.cell(row))));
                MapDeserializer::new(members).deserialize_any(visitor)
            }
            Cell::Map([keys, values], range) => {
                let entries = range.map(|row| (Named("", keys.cell(row)), Named("", values.cell(row))));
                MapDeserializer::new(entries).deserialize_any(visitor)
            }
        };
        value.map_err(|cause| if name.is_empty() { cause } else { Error::custom(format_args!("{name}: {cause}")) })
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if matches!(self.1, Cell::Scalar(Scalar::Null)) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    /// A `Vec<u8>` takes bytes, and a tuple takes columns in their order.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.1 {
            Cell::Scalar(Scalar::Bytes(bytes)) => SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor),
            Cell::Struct(members, row) => {
                let members = members.iter().map(|member| Named(member.name, member.column.cell(row)));
                SeqDeserializer::new(members).deserialize_any(visitor)
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        match self.1 {
            Cell::Scalar(Scalar::Text(variant)) => visitor.visit_enum(variant.into_deserializer()),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct
        tuple_struct map struct identifier
    }
}
