//! The quick way to text for the commonest keys and values: strings, byte strings, integers and `()`.
//!
//! It writes what [`render::text`](super::render::text) would, without the detour through MessagePack.

use std::fmt;

use serde::ser::{self, Impossible, Serialize, Serializer};

use super::exact::LosslessSerializer;

/// Appends a line of text. If either part is not a scalar, it appends nothing and returns false.
#[inline]
pub(crate) fn line(key: &impl Serialize, value: &impl Serialize, out: &mut Vec<u8>) -> bool {
    let start = out.len();
    let written = LosslessSerializer::new(key)
        .serialize(FieldWriter { out, follows: false })
        .and_then(|follows| LosslessSerializer::new(value).serialize(FieldWriter { out, follows }));
    match written {
        Ok(_) => out.push(b'\n'),
        Err(NotScalar) => out.truncate(start),
    }
    written.is_ok()
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("not a scalar")]
struct NotScalar;

impl ser::Error for NotScalar {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self
    }
}

struct FieldWriter<'a> {
    out: &'a mut Vec<u8>,
    /// Whether the line has a field already.
    follows: bool,
}

macro_rules! integers {
    ($($method:ident($type:ty))*) => {$(
        #[inline]
        fn $method(self, number: $type) -> Result<bool, NotScalar> {
            match u8::try_from(i128::from(number)) {
                Ok(digit @ 0..10) => self.serialize_bytes(&[b'0' + digit]),
                _ => self.serialize_str(itoa::Buffer::new().format(number)),
            }
        }
    )*};
}

macro_rules! refuse {
    ($($method:ident$(<$generic:ident>)?($($type:ty),*) -> $ok:ty;)*) => {$(
        #[inline]
        fn $method$(<$generic: Serialize + ?Sized>)?(self, $(_: $type),*) -> Result<$ok, NotScalar> {
            Err(NotScalar)
        }
    )*};
}

type Never = Impossible<bool, NotScalar>;
type Name = &'static str;

impl Serializer for FieldWriter<'_> {
    /// Whether the line has a field now.
    type Ok = bool;
    type Error = NotScalar;
    type SerializeSeq = Never;
    type SerializeTuple = Never;
    type SerializeTupleStruct = Never;
    type SerializeTupleVariant = Never;
    type SerializeMap = Never;
    type SerializeStruct = Never;
    type SerializeStructVariant = Never;

    #[inline(always)]
    fn serialize_bytes(self, bytes: &[u8]) -> Result<bool, NotScalar> {
        if self.follows {
            self.out.push(b'\t');
        }
        self.out.extend_from_slice(bytes);
        Ok(true)
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Result<bool, NotScalar> {
        self.serialize_bytes(text.as_bytes())
    }

    #[inline]
    fn serialize_unit(self) -> Result<bool, NotScalar> {
        Ok(self.follows)
    }

    integers! {
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
    }

    refuse! {
        serialize_bool(bool) -> bool;
        serialize_char(char) -> bool;
        serialize_f32(f32) -> bool;
        serialize_f64(f64) -> bool;
        serialize_none() -> bool;
        serialize_some<T>(&T) -> bool;
        serialize_unit_struct(Name) -> bool;
        serialize_unit_variant(Name, u32, Name) -> bool;
        serialize_newtype_struct<T>(Name, &T) -> bool;
        serialize_newtype_variant<T>(Name, u32, Name, &T) -> bool;
        serialize_seq(Option<usize>) -> Never;
        serialize_tuple(usize) -> Never;
        serialize_tuple_struct(Name, usize) -> Never;
        serialize_tuple_variant(Name, u32, Name, usize) -> Never;
        serialize_map(Option<usize>) -> Never;
        serialize_struct(Name, usize) -> Never;
        serialize_struct_variant(Name, u32, Name, usize) -> Never;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::{pack, render};

    fn agrees(key: impl Serialize, value: impl Serialize) {
        let (mut quick, mut packed, mut general) = (Vec::new(), Vec::new(), Vec::new());
        assert!(line(&key, &value, &mut quick));
        pack(&(key, value), &mut packed).unwrap();
        render::text(&packed, &mut general).unwrap();
        assert_eq!(quick, [&general[..], b"\n"].concat());
    }

    #[test]
    fn scalars_are_written_as_by_the_general_way_and_the_rest_is_left_to_it() {
        for number in [i64::MIN, -1, 0, 9, 10, 255, 256, i64::MAX] {
            agrees(number, number as u64);
            agrees(number as i8, i128::from(number));
        }
        agrees("é\t", &b"\xff"[..]);
        agrees(vec![1u8], String::new());
        agrees("", ());
        agrees((), "");
        agrees((), ());

        let mut text = b"before".to_vec();
        assert!(!line(&"key", &(1, 2), &mut text) && !line(&0.5, &1, &mut text));
        assert_eq!(text, b"before");
    }
}
