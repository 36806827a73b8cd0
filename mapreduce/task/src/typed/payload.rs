//! Turns a job's keys and values into the bytes of shuffled records, and back.

use std::any::{Any, TypeId};

use serde::Serialize;
use serde::de::value::{self, U8Deserializer, UnitDeserializer};

use crate::error::Result;
use crate::key::Key;
use crate::value::Value;

/// A value as a payload, which is packed in `buffer` if need be. That of `()` is empty.
#[inline(always)]
pub(super) fn pack_payload<'a, V: 'static>(value: &impl Serialize, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
    if is_unit::<V>() {
        return Ok(&[]);
    }
    buffer.clear();
    crate::value::pack(value, buffer)?;
    Ok(buffer)
}

/// The payload of a count below 128, which most are. MessagePack writes it as the byte itself.
#[inline(always)]
pub(super) fn small_count(value: &dyn Any) -> Option<u8> {
    #[inline(always)]
    fn as_byte<N: Copy + TryInto<u8> + 'static>(value: &dyn Any) -> Option<u8> {
        (*value.downcast_ref::<N>()?).try_into().ok()
    }
    let byte = as_byte::<u64>(value).or(as_byte::<i64>(value)).or(as_byte::<u32>(value)).or(as_byte::<i32>(value));
    byte.or(as_byte::<usize>(value)).filter(|&byte| byte < 0x80)
}

#[inline]
pub(super) fn unpack_payload<V: Value>(payload: &[u8]) -> Result<V> {
    if is_unit::<V>() {
        return Ok(V::deserialize(UnitDeserializer::<value::Error>::new())?);
    }
    if let [count @ 0..0x80] = *payload
        && is_count::<V>()
    {
        return Ok(V::deserialize(U8Deserializer::<value::Error>::new(count))?);
    }
    crate::value::unpack(payload)
}

#[inline]
fn is_unit<V: 'static>() -> bool {
    TypeId::of::<V>() == TypeId::of::<()>()
}

#[inline]
pub(super) fn is_count<V: 'static>() -> bool {
    let types =
        [TypeId::of::<u64>(), TypeId::of::<i64>(), TypeId::of::<u32>(), TypeId::of::<i32>(), TypeId::of::<usize>()];
    types.contains(&TypeId::of::<V>())
}

/// The key that these sort bytes encode. It borrows from a copy of them in `buffer`.
#[inline]
pub(super) fn decode_key<'a, K: Key<'a>>(sort: &[u8], buffer: &'a mut Vec<u8>) -> Result<K> {
    sort.clone_into(buffer);
    decode_in_place(buffer)
}

#[inline]
pub(super) fn decode_in_place<'a, K: Key<'a>>(sort: &'a mut [u8]) -> Result<K> {
    K::decode(sort).ok_or_else(|| "a key is not of the job's key type".into())
}
