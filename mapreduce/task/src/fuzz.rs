//! Entry points for the fuzzers, which decode keys and values from any bytes. Each says whether it accepts them.

use std::collections::BTreeMap;
use std::fmt::Debug;

use crate::key::Key;
use crate::value::{pack, unpack};

pub fn encode_key<'a>(key: &impl Key<'a>) -> Vec<u8> {
    let mut bytes = Vec::new();
    key.encode(&mut bytes);
    bytes
}

/// Any key that is decoded can be encoded again.
pub fn key<K: for<'a> Key<'a> + PartialEq + Debug>(bytes: &[u8]) -> bool {
    let Some(key) = K::decode(&mut bytes.to_vec()) else { return false };
    assert_eq!(K::decode(&mut encode_key(&key)), Some(key));
    true
}

type Value = (Vec<String>, BTreeMap<u8, Option<f64>>, Vec<u8>, i128);

pub fn sample_value() -> Vec<u8> {
    let (value, mut bytes): (Value, _) = ((vec!["a".into()], [(1, Some(0.5))].into(), vec![1, 2], -5), Vec::new());
    pack(&value, &mut bytes).expect("it has only plain fields");
    bytes
}

pub fn value(bytes: &[u8]) -> bool {
    unpack::<Value>(bytes).is_ok()
}
