//! Values, encoded as MessagePack. It describes itself, so any serde type can be read back and tools can show it.

mod exact;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use exact::Exact;

use crate::Result;

/// What a map may emit as a value: any serde type that owns its data.
///
/// As in JSON, `Some(None)` and `Some(())` come back as `None`.
pub trait Value: Serialize + DeserializeOwned + 'static {}

impl<V: Serialize + DeserializeOwned + 'static> Value for V {}

/// What [`emit`](crate::Emitter::emit) takes for a value `V`: `V` or `&V`, `&str` for a `String`, and `&[T]` for a
/// `Vec<T>`. A borrowed value is copied only if the job has a combiner.
pub trait IntoValue<V>: Serialize {
    /// The value itself.
    fn into_value(self) -> V;
}

impl<V: Value> IntoValue<V> for V {
    #[inline]
    fn into_value(self) -> V {
        self
    }
}

impl<V: Value + Clone> IntoValue<V> for &V {
    #[inline]
    fn into_value(self) -> V {
        self.clone()
    }
}

impl IntoValue<String> for &str {
    fn into_value(self) -> String {
        self.to_owned()
    }
}

impl<T: Value + Clone> IntoValue<Vec<T>> for &[T] {
    fn into_value(self) -> Vec<T> {
        self.to_vec()
    }
}

/// Appends `value`. Fields keep their names, and a sequence of `u8` becomes a byte string.
#[inline]
pub(crate) fn pack(value: &impl Serialize, out: &mut Vec<u8>) -> Result {
    let mut serializer = rmp_serde::Serializer::new(out).with_struct_map().with_human_readable();
    Exact(value).serialize(&mut serializer).map_err(|cause| format!("cannot encode a value: {cause}").into())
}

#[inline]
pub(crate) fn unpack<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    T::deserialize(&mut rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable())
        .map_err(|cause| format!("cannot decode a {}: {cause}", std::any::type_name::<T>()).into())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::net::IpAddr;

    use super::*;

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

    #[test]
    fn types_that_need_a_self_describing_format_come_back() {
        let value = (
            vec![Loose::Visit { referrer: None, from: [10, 0, 0, 1].into() }, Loose::Number(-1)],
            serde_json::json!({"a": [1, null]}),
            (vec![1u8, 255], Vec::<u8>::new(), BTreeSet::from([7u8]), [1u8, 2], u128::MAX, 5u128, -5i128),
        );
        let mut bytes = Vec::new();
        pack(&value, &mut bytes).unwrap();
        assert_eq!(value, unpack(&bytes).unwrap());
    }
}
