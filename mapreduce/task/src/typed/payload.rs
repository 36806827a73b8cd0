//! Turns a job's keys and values into the bytes of shuffled records, and back.

use std::any::TypeId;

use serde::de::value::{self, U8Deserializer, UnitDeserializer};

use crate::error::Result;
use crate::key::Key;
use crate::value::Value;

/// Appends a value as a payload. That of `()` is empty.
#[inline]
pub(super) fn pack_payload<V: 'static>(value: &impl serde::Serialize, out: &mut Vec<u8>) -> Result {
    if is_unit::<V>() { Ok(()) } else { crate::value::pack(value, out) }
}

#[inline]
pub(super) fn unpack_payload<V: Value>(payload: &[u8]) -> Result<V> {
    if is_unit::<V>() {
        return Ok(V::deserialize(UnitDeserializer::<value::Error>::new())?);
    }
    // Most counts are small, and MessagePack writes those as the byte itself.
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
fn is_count<V: 'static>() -> bool {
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
