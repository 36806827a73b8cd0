//! A layer over the MessagePack serializer that writes values as what they are, so that they can be borrowed, shown
//! and read back: a slice or vector of `u8` as a byte string, a 128-bit integer as a number, and `Some(None)` as such.

use serde::ser::{self, Serialize, Serializer};

use super::extension::Extension;

/// Wraps a value, a serializer or one of its compounds. The number counts the `Some`s right around the value.
pub(crate) struct LosslessSerializer<T>(T, u8);

impl<T> LosslessSerializer<T> {
    #[inline]
    pub fn new(wrapped: T) -> Self {
        Self(wrapped, 0)
    }
}

impl<T: Serialize + ?Sized> Serialize for LosslessSerializer<&T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(LosslessSerializer(serializer, self.1))
    }
}

/// The bytes, if that is what `items` is. serde passes both slices and vectors to `collect_seq` by reference.
#[inline]
fn as_bytes<I>(items: &I) -> Option<&[u8]> {
    let pointer = std::ptr::from_ref(items);
    if typeid::of::<I>() == typeid::of::<&[u8]>() {
        // SAFETY: `I` is this type but for its lifetime, which outlives the borrow of `items`.
        // Copying the bytes at once is several times as fast as serializing each.
        Some(unsafe { *pointer.cast::<&[u8]>() })
    } else if typeid::of::<I>() == typeid::of::<&Vec<u8>>() {
        // SAFETY: as above.
        Some(unsafe { *pointer.cast::<&Vec<u8>>() })
    } else {
        None
    }
}

macro_rules! forward {
    ($($method:ident($($name:ident: $type:ty),*);)*) => {$(
        #[inline]
        fn $method(self, $($name: $type),*) -> Result<S::Ok, S::Error> {
            self.0.$method($($name),*)
        }
    )*};
}

macro_rules! forward_compounds {
    ($($method:ident($($name:ident: $type:ty),*) -> $compound:ident;)*) => {$(
        type $compound = LosslessSerializer<S::$compound>;

        #[inline]
        fn $method(self, $($name: $type),*) -> Result<Self::$compound, S::Error> {
            self.0.$method($($name),*).map(LosslessSerializer::new)
        }
    )*};
}

impl<S: Serializer> Serializer for LosslessSerializer<S> {
    type Ok = S::Ok;
    type Error = S::Error;

    #[inline]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<S::Ok, S::Error> {
        if let Some(bytes) = as_bytes(&items) {
            return self.0.serialize_bytes(bytes);
        }
        let mut items = items.into_iter();
        let (least, most) = items.size_hint();
        let mut sequence = self.serialize_seq(most.filter(|&most| most == least))?;
        items.try_for_each(|item| ser::SerializeSeq::serialize_element(&mut sequence, &item))?;
        ser::SerializeSeq::end(sequence)
    }

    fn serialize_i128(self, number: i128) -> Result<S::Ok, S::Error> {
        match i64::try_from(number) {
            Ok(number) => self.0.serialize_i64(number),
            Err(_) => Extension::Signed(number).write(self.0),
        }
    }

    fn serialize_u128(self, number: u128) -> Result<S::Ok, S::Error> {
        match u64::try_from(number) {
            Ok(number) => self.0.serialize_u64(number),
            Err(_) => Extension::Unsigned(number).write(self.0),
        }
    }

    forward! {
        serialize_bool(value: bool); serialize_char(value: char); serialize_f32(value: f32); serialize_f64(value: f64);
        serialize_i8(value: i8); serialize_i16(value: i16); serialize_i32(value: i32); serialize_i64(value: i64);
        serialize_u8(value: u8); serialize_u16(value: u16); serialize_u32(value: u32); serialize_u64(value: u64);
        serialize_str(value: &str); serialize_bytes(value: &[u8]);
        serialize_unit_struct(name: &'static str);
        serialize_unit_variant(name: &'static str, index: u32, variant: &'static str);
    }

    #[inline]
    fn serialize_none(self) -> Result<S::Ok, S::Error> {
        if self.1 == 0 { self.0.serialize_none() } else { Extension::WrappedNil(self.1).write(self.0) }
    }

    #[inline]
    fn serialize_unit(self) -> Result<S::Ok, S::Error> {
        if self.1 == 0 { self.0.serialize_unit() } else { Extension::WrappedNil(self.1).write(self.0) }
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        let somes = self.1.checked_add(1).ok_or_else(|| ser::Error::custom("it has over 255 `Some`s in a row"))?;
        self.0.serialize_some(&LosslessSerializer(value, somes))
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &'static str, value: &T) -> Result<S::Ok, S::Error> {
        self.0.serialize_newtype_struct(name, &LosslessSerializer(value, self.1))
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        index: u32,
        variant: &'static str,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        self.0.serialize_newtype_variant(name, index, variant, &LosslessSerializer::new(value))
    }

    forward_compounds! {
        serialize_seq(len: Option<usize>) -> SerializeSeq;
        serialize_map(len: Option<usize>) -> SerializeMap;
        serialize_tuple(len: usize) -> SerializeTuple;
        serialize_struct(name: &'static str, len: usize) -> SerializeStruct;
        serialize_tuple_struct(name: &'static str, len: usize) -> SerializeTupleStruct;
        serialize_tuple_variant(name: &'static str, index: u32, variant: &'static str, len: usize) -> SerializeTupleVariant;
        serialize_struct_variant(name: &'static str, index: u32, variant: &'static str, len: usize) -> SerializeStructVariant;
    }
}

macro_rules! compounds {
    ($($compound:ident: $($method:ident($($name:ident)?)),*;)*) => {$(
        impl<C: ser::$compound> ser::$compound for LosslessSerializer<C> {
            type Ok = C::Ok;
            type Error = C::Error;

            $(
                #[inline]
                fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Result<(), C::Error> {
                    self.0.$method($($name,)? &LosslessSerializer::new(value))
                }
            )*

            #[inline]
            fn end(self) -> Result<C::Ok, C::Error> {
                self.0.end()
            }
        }
    )*};
}

compounds! {
    SerializeSeq: serialize_element();
    SerializeMap: serialize_key(), serialize_value();
    SerializeTuple: serialize_element();
    SerializeStruct: serialize_field(name);
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeStructVariant: serialize_field(name);
}
