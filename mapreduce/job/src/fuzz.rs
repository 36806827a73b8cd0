//! Keys and values from any bytes.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Debug;

use chunkmill_fuzz::Fuzz;

use crate::key::{Encoding, Grouped};
use crate::value::{pack, unpack};

fn encoded<'a>(key: &impl Encoding<'a>) -> Vec<u8> {
    let mut bytes = Vec::new();
    key.encode(&mut bytes);
    bytes
}

#[track_caller]
fn key<K: for<'a> Encoding<'a> + PartialEq + Debug>(sample: K) {
    Fuzz::cases(1000).bytes(&[encoded(&sample)], |bytes| {
        let Some(key) = K::decode(&mut bytes.to_vec()) else { return false };
        assert_eq!(K::decode(&mut encoded(&key)), Some(key));
        true
    });
}

#[test]
fn any_key_that_is_decoded_can_be_encoded_again() {
    key((b"a\0b".to_vec(), -7_i32, 'é', "last".to_owned()));
    key(Grouped { group: Some("a\0".to_owned()), order: Reverse((true, Reverse(vec![0_u8, 255]), 9_u64)) });
}

#[test]
fn a_value_is_decoded_or_refused() {
    type Value = (Vec<String>, BTreeMap<u8, Option<f64>>, Vec<u8>, i128);
    let mut sample = Vec::new();
    let value: Value = (vec!["a".into()], [(1, Some(0.5))].into(), vec![1, 2], -5);
    pack(&value, &mut sample).unwrap();
    Fuzz::cases(2000).bytes(&[sample], |bytes| unpack::<Value>(bytes).is_ok());
}
