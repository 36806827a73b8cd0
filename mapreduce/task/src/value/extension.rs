//! Values for which MessagePack has no type of its own, written as its extension types, and their reading.

use rmpv::ValueRef;
use serde::de::value::{BorrowedStrDeserializer, Error, MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, Error as _, IntoDeserializer, Visitor};
use serde::{Serializer, forward_to_deserialize_any};

const WRAPPED_NIL: i8 = 1;
const SIGNED: i8 = 2;
const UNSIGNED: i8 = 3;

#[derive(Clone, Copy)]
pub(crate) enum Extension {
    /// `None` or `()` within so many `Some`s. A bare nil would come back as `None`.
    WrappedNil(u8),
    /// Integers that need more than 64 bits.
    Signed(i128),
    Unsigned(u128),
}

impl Extension {
    pub fn of(value: &ValueRef) -> Option<Self> {
        Some(match *value {
            ValueRef::Ext(WRAPPED_NIL, &[somes @ 1..=u8::MAX]) => Self::WrappedNil(somes),
            ValueRef::Ext(SIGNED, bytes) => Self::Signed(i128::from_be_bytes(bytes.try_into().ok()?)),
            ValueRef::Ext(UNSIGNED, bytes) => Self::Unsigned(u128::from_be_bytes(bytes.try_into().ok()?)),
            _ => return None,
        })
    }

    pub fn is_within(value: &ValueRef) -> bool {
        match value {
            ValueRef::Array(elements) => elements.iter().any(Self::is_within),
            ValueRef::Map(members) => {
                members.iter().any(|(name, value)| Self::is_within(name) || Self::is_within(value))
            }
            value => Self::of(value).is_some(),
        }
    }

    #[cold]
    pub fn write<S: Serializer>(self, serializer: S) -> Result<S::Ok, S::Error> {
        let (kind, bytes) = match self {
            Self::WrappedNil(somes) => (WRAPPED_NIL, &[somes][..]),
            Self::Signed(number) => (SIGNED, &number.to_be_bytes()[..]),
            Self::Unsigned(number) => (UNSIGNED, &number.to_be_bytes()[..]),
        };
        serializer.serialize_newtype_struct(rmp_serde::MSGPACK_EXT_STRUCT_NAME, &(kind, serde_bytes::Bytes::new(bytes)))
    }
}

/// Reads a decoded value as `rmp_serde` would read its bytes, and knows the extensions too.
#[derive(Clone, Copy)]
pub(super) struct Tree<'a, 'de> {
    value: &'a ValueRef<'de>,
    /// How many of the `Some`s of a wrapped nil have been given out.
    unwrapped: u8,
}

impl<'a, 'de> Tree<'a, 'de> {
    pub fn new(value: &'a ValueRef<'de>) -> Self {
        Self { value, unwrapped: 0 }
    }

    fn members(
        members: &'a [(ValueRef<'de>, ValueRef<'de>)],
    ) -> MapDeserializer<'de, impl Iterator<Item = (Self, Self)>, Error> {
        MapDeserializer::new(members.iter().map(|(name, value)| (Self::new(name), Self::new(value))))
    }
}

impl<'de> IntoDeserializer<'de> for Tree<'_, 'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! forward_to_sequence {
    ($($method:ident($($type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $type,)* visitor: V) -> Result<V::Value, Error> {
            match *self.value {
                ValueRef::Binary(bytes) => SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor),
                _ => self.deserialize_any(visitor),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Tree<'_, 'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match *self.value {
            ValueRef::Nil => visitor.visit_unit(),
            ValueRef::Boolean(truth) => visitor.visit_bool(truth),
            ValueRef::Integer(number) => match number.as_u64() {
                Some(number) => visitor.visit_u64(number),
                None => visitor.visit_i64(number.as_i64().expect("an integer is signed or unsigned")),
            },
            ValueRef::F32(number) => visitor.visit_f32(number),
            ValueRef::F64(number) => visitor.visit_f64(number),
            ValueRef::String(text) => {
                visitor.visit_borrowed_str(text.into_str().ok_or_else(|| Error::custom("a string is not UTF-8"))?)
            }
            ValueRef::Binary(bytes) => visitor.visit_borrowed_bytes(bytes),
            ValueRef::Array(ref elements) => {
                SeqDeserializer::new(elements.iter().map(Tree::new)).deserialize_any(visitor)
            }
            ValueRef::Map(ref members) => Self::members(members).deserialize_any(visitor),
            ValueRef::Ext(kind, _) => match Extension::of(self.value) {
                Some(Extension::WrappedNil(somes)) if self.unwrapped == somes => visitor.visit_unit(),
                Some(Extension::WrappedNil(_)) => visitor.visit_some(Self { unwrapped: self.unwrapped + 1, ..self }),
                Some(Extension::Signed(number)) => visitor.visit_i128(number),
                Some(Extension::Unsigned(number)) => visitor.visit_u128(number),
                None => Err(Error::custom(format_args!("the extension type {kind} is unknown"))),
            },
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match (self.value, Extension::of(self.value)) {
            (ValueRef::Nil, _) => visitor.visit_none(),
            (_, Some(Extension::WrappedNil(somes))) if self.unwrapped == somes => visitor.visit_none(),
            (_, Some(Extension::WrappedNil(_))) => self.deserialize_any(visitor),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            ValueRef::Array(elements) if elements.is_empty() => visitor.visit_unit(),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        match *self.value {
            ValueRef::String(name) => {
                visitor.visit_enum(BorrowedStrDeserializer::new(name.into_str().unwrap_or_default()))
            }
            ValueRef::Map(ref members) => visitor.visit_enum(MapAccessDeserializer::new(Self::members(members))),
            _ => self.deserialize_any(visitor),
        }
    }

    forward_to_sequence! { deserialize_seq() deserialize_tuple(usize) deserialize_tuple_struct(&'static str, usize) }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit map struct identifier
        ignored_any
    }
}
