//! Packs values as MessagePack and unpacks them.

use rmpv::ValueRef;
use rmpv::decode::read_value_ref_with_max_depth;
use serde::{Deserialize, Serialize};

use super::exact::LosslessSerializer;
use super::extension::{self, Extension};
use crate::error::Result;

/// The first byte of a MessagePack array of two, as which a key and its value are packed.
pub(crate) const PAIR: u8 = 0x92;

const MAX_DEPTH: usize = 256;

/// Splits the first value off `bytes`.
pub(super) fn take<'a>(bytes: &mut &'a [u8]) -> Result<ValueRef<'a>> {
    read_value_ref_with_max_depth(bytes, MAX_DEPTH).map_err(|cause| format!("cannot decode a value: {cause}").into())
}

/// Appends `value`. Fields keep their names, and a sequence of `u8` becomes a byte string.
#[inline]
pub(crate) fn pack(value: &impl Serialize, out: &mut Vec<u8>) -> Result {
    let mut serializer = rmp_serde::Serializer::new(out).with_struct_map().with_human_readable();
    LosslessSerializer::new(value)
        .serialize(&mut serializer)
        .map_err(|cause| format!("cannot encode a value: {cause}").into())
}

#[inline]
pub(crate) fn unpack<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    T::deserialize(&mut rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable())
        .or_else(|cause| unpack_with_extensions(bytes, &cause))
}

/// `rmp_serde` knows none of the [`Extension`]s, so a value that it fails on is read again if it has any.
#[cold]
fn unpack_with_extensions<'a, T: Deserialize<'a>>(mut bytes: &'a [u8], cause: &rmp_serde::decode::Error) -> Result<T> {
    let decoded = match take(&mut bytes).ok().filter(Extension::is_within) {
        Some(value) => T::deserialize(extension::Tree::new(&value)).map_err(|cause| cause.to_string()),
        None => Err(cause.to_string()),
    };
    decoded.map_err(|cause| format!("cannot decode a {}: {cause}", std::any::type_name::<T>()).into())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::net::IpAddr;

    use super::*;
    use crate::value::Value;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Loose {
        Visit {
            #[serde(default, skip_serializing_if = "Option::is_none")]
            referrer: Option<String>,
            from: IpAddr,
        },
        Number(i32),
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Shape {
        Bare,
        Wrapped(Option<()>),
        Pair(Marker, i128),
        Named { nested: Option<Newtype> },
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Marker;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Newtype(Option<char>);

    #[track_caller]
    fn comes_back<V: Value + PartialEq + std::fmt::Debug>(value: V) {
        let mut bytes = Vec::new();
        pack(&value, &mut bytes).unwrap();
        assert_eq!(value, unpack(&bytes).unwrap());
    }

    #[test]
    fn some_of_nothing_is_not_none() {
        [None, Some(None), Some(Some(None)), Some(Some(Some(())))].into_iter().for_each(comes_back);
        [None, Some(None), Some(Some(0.1))].into_iter().for_each(comes_back);
        comes_back((Some(serde_json::Value::Null), Some(Marker), Some(Vec::<u8>::new())));
        comes_back(vec![
            Shape::Bare,
            Shape::Wrapped(Some(())),
            Shape::Wrapped(None),
            Shape::Pair(Marker, i128::MIN),
            Shape::Named { nested: Some(Newtype(None)) },
            Shape::Named { nested: Some(Newtype(Some('é'))) },
        ]);
    }

    #[test]
    fn types_that_need_a_self_describing_format_come_back() {
        let value = (
            vec![Loose::Visit { referrer: None, from: [10, 0, 0, 1].into() }, Loose::Number(-1)],
            serde_json::json!({"a": [1, null]}),
            (vec![1u8, 255], Vec::<u8>::new(), BTreeSet::from([7u8]), [1u8, 2], u128::MAX, 5u128, -5i128),
        );
        comes_back(value);
    }
}
