//! A layer over the MessagePack serializer that writes two kinds of value as what they are, so that they can be
//! borrowed and shown: a slice or vector of `u8` as a byte string, and a 128-bit integer that fits in 64 as a number.

use serde::ser::{self, Serialize, Serializer};

/// Wraps a value, a serializer or one of its compounds.
pub(crate) struct Exact<T>(pub T);

impl<T: Serialize + ?Sized> Serialize for Exact<&T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(Exact(serializer))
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

macro_rules! forward_with_value {
    ($($method:ident($($name:ident: $type:ty),*);)*) => {$(
        #[inline]
        fn $method<T: Serialize + ?Sized>(self, $($name: $type,)* value: &T) -> Result<S::Ok, S::Error> {
            self.0.$method($($name,)* &Exact(value))
        }
    )*};
}

macro_rules! forward_compounds {
    ($($method:ident($($name:ident: $type:ty),*) -> $compound:ident;)*) => {$(
        type $compound = Exact<S::$compound>;

        #[inline]
        fn $method(self, $($name: $type),*) -> Result<Self::$compound, S::Error> {
            self.0.$method($($name),*).map(Exact)
        }
    )*};
}

impl<S: Serializer> Serializer for Exact<S> {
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
            Err(_) => self.0.serialize_i128(number),
        }
    }

    fn serialize_u128(self, number: u128) -> Result<S::Ok, S::Error> {
        match u64::try_from(number) {
            Ok(number) => self.0.serialize_u64(number),
            Err(_) => self.0.serialize_u128(number),
        }
    }

    forward! {
        serialize_bool(value: bool); serialize_char(value: char); serialize_f32(value: f32); serialize_f64(value: f64);
        serialize_i8(value: i8); serialize_i16(value: i16); serialize_i32(value: i32); serialize_i64(value: i64);
        serialize_u8(value: u8); serialize_u16(value: u16); serialize_u32(value: u32); serialize_u64(value: u64);
        serialize_str(value: &str); serialize_bytes(value: &[u8]); serialize_none(); serialize_unit();
        serialize_unit_struct(name: &'static str);
        serialize_unit_variant(name: &'static str, index: u32, variant: &'static str);
    }

    forward_with_value! {
        serialize_some();
        serialize_newtype_struct(name: &'static str);
        serialize_newtype_variant(name: &'static str, index: u32, variant: &'static str);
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
        impl<C: ser::$compound> ser::$compound for Exact<C> {
            type Ok = C::Ok;
            type Error = C::Error;

            $(
                #[inline]
                fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Result<(), C::Error> {
                    self.0.$method($($name,)? &Exact(value))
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
