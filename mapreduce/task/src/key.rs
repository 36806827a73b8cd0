//! Keys, encoded so that the order of their bytes is their natural order.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

/// What a map may emit as a key: `&[u8]`, `&str`, `Vec<u8>`, `String`, integers of up to 64 bits, floats, `bool`,
/// `char` and `()`; an `Option`, a [`Reverse`] or a tuple of up to six of these; and [`Grouped`].
///
/// Each sorts in its natural order. The two zeros of a float are one key, and so are all NaNs, which come last.
pub trait Key<'a>: Serialize + Encoding<'a> {}

impl<'a, K: Serialize + Encoding<'a>> Key<'a> for K {}

/// A key for a secondary sort. Records with equal `group` meet in one call of [`reduce`](crate::typed::Job::reduce),
/// which gets the first of their keys, and their values arrive sorted by `order`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "(G, O)", into = "(G, O)", bound(serialize = "G: Clone + Serialize, O: Clone + Serialize"))]
pub struct Grouped<G, O> {
    /// Chooses the partition and the call of `reduce`.
    pub group: G,
    /// Orders the values of a group.
    pub order: O,
}

impl<G, O> From<(G, O)> for Grouped<G, O> {
    fn from((group, order): (G, O)) -> Self {
        Self { group, order }
    }
}

impl<G, O> From<Grouped<G, O>> for (G, O) {
    fn from(key: Grouped<G, O>) -> Self {
        (key.group, key.order)
    }
}

/// A whole key. Not exported, so that the set of keys and their encoding stay ours.
pub trait Encoding<'a>: Sized {
    /// Whether the group is less than the whole key.
    const GROUPED: bool;
    /// The encoding, if the key already holds it.
    fn as_encoded(&self) -> Option<&[u8]>;
    /// Replaces the contents of `out`, and returns the length of the group.
    fn encode(&self, out: &mut Vec<u8>) -> usize;
    /// Undoes escapes in place, so that the key can borrow from `bytes`.
    fn decode(bytes: &'a mut [u8]) -> Option<Self>;
}

/// One field of a key. The `last` field needs no terminator. For any other, no encoding is a prefix of another.
pub trait Field<'a>: Sized {
    fn as_last(&self) -> Option<&[u8]> {
        None
    }
    fn put(&self, last: bool, out: &mut Vec<u8>);
    /// Each byte is to be XORed with `flip`, which is zero in a `last` field.
    fn take(input: &mut &'a mut [u8], last: bool, flip: u8) -> Option<Self>;
}

impl<'a, F: Field<'a>> Encoding<'a> for F {
    const GROUPED: bool = false;

    #[inline]
    fn as_encoded(&self) -> Option<&[u8]> {
        self.as_last()
    }

    #[inline]
    fn encode(&self, out: &mut Vec<u8>) -> usize {
        out.clear();
        self.put(true, out);
        out.len()
    }

    #[inline]
    fn decode(mut bytes: &'a mut [u8]) -> Option<Self> {
        F::take(&mut bytes, true, 0)
    }
}

impl<'a, G: Field<'a>, O: Field<'a>> Encoding<'a> for Grouped<G, O> {
    const GROUPED: bool = true;

    fn as_encoded(&self) -> Option<&[u8]> {
        None
    }

    fn encode(&self, out: &mut Vec<u8>) -> usize {
        out.clear();
        self.group.put(false, out);
        let group_len = out.len();
        self.order.put(true, out);
        group_len
    }

    fn decode(mut bytes: &'a mut [u8]) -> Option<Self> {
        Some(Self { group: G::take(&mut bytes, false, 0)?, order: O::take(&mut bytes, true, 0)? })
    }
}

/// Unless it is last, a zero byte is written `00 FF` and the end `00 00`.
impl<'a> Field<'a> for &'a [u8] {
    #[inline]
    fn as_last(&self) -> Option<&[u8]> {
        Some(self)
    }

    #[inline]
    fn put(&self, last: bool, out: &mut Vec<u8>) {
        if last {
            return out.extend_from_slice(self);
        }
        let mut from = 0;
        for zero in memchr::memchr_iter(0, self) {
            out.extend_from_slice(&self[from..=zero]);
            out.push(0xff);
            from = zero + 1;
        }
        out.extend_from_slice(&self[from..]);
        out.extend_from_slice(&[0, 0]);
    }

    #[inline]
    fn take(input: &mut &'a mut [u8], last: bool, flip: u8) -> Option<Self> {
        if last {
            return Some(std::mem::take::<&mut [u8]>(input));
        }
        let (mut read, mut written) = (0, 0);
        loop {
            let byte = input.get(read)? ^ flip;
            if byte == 0 && input.get(read + 1)? ^ flip == 0 {
                return Some(&input.split_off_mut(..read + 2)?[..written]);
            }
            input[written] = byte;
            read += 1 + usize::from(byte == 0);
            written += 1;
        }
    }
}

macro_rules! string_fields {
    ($($type:ty, $from_bytes:expr;)*) => {$(
        impl<'a> Field<'a> for $type {
            #[inline]
            fn as_last(&self) -> Option<&[u8]> {
                Some(self.as_ref())
            }

            #[inline]
            fn put(&self, last: bool, out: &mut Vec<u8>) {
                <&[u8]>::put(&self.as_ref(), last, out);
            }

            #[inline]
            fn take(input: &mut &'a mut [u8], last: bool, flip: u8) -> Option<Self> {
                <&[u8]>::take(input, last, flip).and_then($from_bytes)
            }
        }
    )*};
}

string_fields! {
    &'a str, |bytes| str::from_utf8(bytes).ok();
    String, |bytes| str::from_utf8(bytes).ok().map(str::to_owned);
    Vec<u8>, |bytes| Some(bytes.to_vec());
}

/// Each is mapped to an unsigned integer of the same order, which is written high byte first.
macro_rules! fixed_fields {
    ($($type:ty, $bits:ty, $to_bits:expr, $from_bits:expr;)*) => {$(
        impl<'a> Field<'a> for $type {
            #[inline]
            fn put(&self, _: bool, out: &mut Vec<u8>) {
                let to_bits: fn($type) -> $bits = $to_bits;
                out.extend_from_slice(&to_bits(*self).to_be_bytes());
            }

            #[inline]
            fn take(input: &mut &'a mut [u8], _: bool, flip: u8) -> Option<Self> {
                let from_bits: fn($bits) -> Option<$type> = $from_bits;
                let bytes = input.split_off_mut(..size_of::<$bits>())?.first_chunk()?;
                from_bits(<$bits>::from_be_bytes(bytes.map(|byte| byte ^ flip)))
            }
        }
    )*};
}

macro_rules! integer_fields {
    ($($unsigned:ty, $signed:ty, $bits:ty;)*) => {$(
        fixed_fields! {
            $unsigned, $bits, |n| n as $bits, |bits| Some(bits as $unsigned);
            $signed, $bits, |n| n as $bits ^ !(<$bits>::MAX >> 1), |bits| Some((bits ^ !(<$bits>::MAX >> 1)) as $signed);
        }
    )*};
}

macro_rules! float_fields {
    ($($type:ty, $bits:ty;)*) => {$(
        fixed_fields! {
            $type,
            $bits,
            |x| if x.is_nan() { <$bits>::MAX } else if x < 0.0 { !x.to_bits() } else { (-x.abs()).to_bits() },
            |bits| Some(if bits.leading_zeros() == 0 { -<$type>::from_bits(bits) } else { <$type>::from_bits(!bits) });
        }
    )*};
}

integer_fields! { u8, i8, u8; u16, i16, u16; u32, i32, u32; u64, i64, u64; usize, isize, u64; }
float_fields! { f32, u32; f64, u64; }
fixed_fields! {
    bool, u8, u8::from, |bits| Some(bits != 0);
    char, u32, u32::from, char::from_u32;
}

impl<'a> Field<'a> for () {
    fn put(&self, _: bool, _: &mut Vec<u8>) {}

    fn take(_: &mut &'a mut [u8], _: bool, _: u8) -> Option<Self> {
        Some(())
    }
}

impl<'a, F: Field<'a>> Field<'a> for Option<F> {
    fn put(&self, last: bool, out: &mut Vec<u8>) {
        self.is_some().put(false, out);
        if let Some(field) = self {
            field.put(last, out);
        }
    }

    fn take(input: &mut &'a mut [u8], last: bool, flip: u8) -> Option<Self> {
        if bool::take(input, false, flip)? { F::take(input, last, flip).map(Some) } else { Some(None) }
    }
}

impl<'a, F: Field<'a>> Field<'a> for Reverse<F> {
    fn put(&self, _: bool, out: &mut Vec<u8>) {
        let start = out.len();
        self.0.put(false, out);
        out[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }

    fn take(input: &mut &'a mut [u8], _: bool, flip: u8) -> Option<Self> {
        F::take(input, false, !flip).map(Reverse)
    }
}

macro_rules! tuple_fields {
    ($($($type:ident $index:tt)*, $last_index:tt;)*) => {$(
        impl<'a, $($type: Field<'a>,)* Z: Field<'a>> Field<'a> for ($($type,)* Z,) {
            #[inline]
            fn put(&self, last: bool, out: &mut Vec<u8>) {
                $(self.$index.put(false, out);)*
                self.$last_index.put(last, out);
            }

            #[inline]
            fn take(input: &mut &'a mut [u8], last: bool, flip: u8) -> Option<Self> {
                Some(($($type::take(input, false, flip)?,)* Z::take(input, last, flip)?,))
            }
        }
    )*};
}

tuple_fields! { A 0, 1; A 0 B 1, 2; A 0 B 1 C 2, 3; A 0 B 1 C 2 D 3, 4; A 0 B 1 C 2 D 3 E 4, 5; }

#[cfg(test)]
mod tests {
    use std::fmt::Debug;

    use super::*;

    fn encoded<'a>(key: &impl Encoding<'a>) -> Vec<u8> {
        let mut bytes = Vec::new();
        key.encode(&mut bytes);
        bytes
    }

    fn holds_order<K: for<'a> Encoding<'a> + PartialOrd + Debug>(mut make: impl FnMut() -> K) {
        for _ in 0..3000 {
            let (a, b) = (make(), make());
            assert_eq!(Some(encoded(&a).cmp(&encoded(&b))), a.partial_cmp(&b), "{a:?} and {b:?}");
            assert_eq!(K::decode(&mut encoded(&a)), Some(a));
        }
    }

    fn bytes() -> Vec<u8> {
        (0..fastrand::usize(..4)).map(|_| [0, 1, 255][fastrand::usize(..3)]).collect()
    }

    fn float() -> f64 {
        [f64::NEG_INFINITY, -1e300, -1.5, -1e-310, -0.0, 0.0, 1e-310, 2.0, f64::INFINITY][fastrand::usize(..9)]
    }

    #[test]
    fn byte_order_is_natural_order_and_keys_come_back() {
        fastrand::seed(1);
        holds_order(bytes);
        holds_order(|| (float(), float() as f32));
        holds_order(|| (fastrand::i8(-1..2), fastrand::i64(..), fastrand::usize(..)));
        holds_order(|| (bytes(), fastrand::bool(), fastrand::char(..).to_string()));
        holds_order(|| Reverse((bytes(), Reverse(bytes()), fastrand::i16(..))));
        holds_order(|| (fastrand::bool().then(bytes), (), fastrand::char(..)));
        holds_order(|| Grouped { group: bytes(), order: Reverse(bytes()) });
    }

    #[test]
    fn all_nans_are_one_key_after_infinity() {
        assert_eq!(encoded(&f64::NAN), encoded(&-f64::NAN));
        assert!(encoded(&f64::NAN) > encoded(&f64::INFINITY));
        assert!(f64::decode(&mut encoded(&f64::NAN)).unwrap().is_nan());
    }

    #[test]
    fn the_encoding_is_fixed_because_partitions_depend_on_it() {
        assert_eq!(encoded(&("a\0", -2i16, Reverse(1u8), "z")), b"a\0\xff\0\0\x7f\xfe\xfez");
    }
}
