//! Hadoop's partitioners, bit for bit.

use super::key_fields::KeyFields;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HadoopPartitioner {
    /// HashPartitioner.
    Bytes,
    /// KeyFieldBasedPartitioner with no options.
    Utf16,
    /// KeyFieldBasedPartitioner.
    Fields(KeyFields),
}

impl HadoopPartitioner {
    #[inline]
    pub fn partition(&self, key: &[u8], partitions: u32) -> u32 {
        if partitions == 1 {
            return 0;
        }
        let hash = match self {
            Self::Bytes => hash_bytes(1, key),
            Self::Utf16 => String::from_utf8_lossy(key).encode_utf16().fold(0, |hash, unit| step(hash, unit.into())),
            Self::Fields(fields) => {
                let key = String::from_utf8_lossy(key);
                let ranges = fields.ranges.iter().filter_map(|range| range.select(key.as_bytes(), &fields.separator));
                ranges.fold(0, hash_bytes)
            }
        };
        of_hash(hash, partitions)
    }
}

pub fn of_hash(hash: i32, partitions: u32) -> u32 {
    (hash & i32::MAX) as u32 % partitions
}

#[inline]
fn step(hash: i32, unit: i32) -> i32 {
    hash.wrapping_mul(31).wrapping_add(unit)
}

/// Java's hash of a byte array, in which bytes are signed. It takes eight bytes at a time, so that the multiplications
/// do not wait for each other.
#[inline]
fn hash_bytes(hash: i32, bytes: &[u8]) -> i32 {
    let by_steps = |hash, bytes: &[u8]| bytes.iter().fold(hash, |hash, &byte| step(hash, (byte as i8).into()));
    let (eights, rest) = bytes.as_chunks::<8>();
    let shift = 31_i32.wrapping_pow(8);
    by_steps(eights.iter().fold(hash, |hash, eight| hash.wrapping_mul(shift).wrapping_add(by_steps(0, eight))), rest)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_hash_is_javas(key: Vec<u8>) {
            let hash = key.iter().fold(1_i64, |hash, &byte| (31 * hash + i64::from(byte as i8)) % (1 << 32));
            prop_assert_eq!(i64::from(HadoopPartitioner::Bytes.partition(&key, 1009)), (hash & 0x7fff_ffff) % 1009);
        }
    }

    #[test]
    fn ranges_are_hashed_in_turn_as_valid_text() {
        let hash = |options, key: &[u8]| HadoopPartitioner::Fields(KeyFields::of(options)).partition(key, u32::MAX);
        assert_eq!(hash("-k1,2", b"a.b.c"), (97 * 31 + 46) * 31 + 98);
        assert_eq!(hash("-k3,3 -k9 -k1,1", b"a.b.c"), 99 * 31 + 97);
        assert_eq!(hash("-k1,1", b""), 0);
        assert_eq!(hash("-k1,1", b"a\xff.b"), hash("-k1,1", "a\u{fffd}.c".as_bytes()));
        assert_eq!(HadoopPartitioner::Utf16.partition("\u{1f600}".as_bytes(), u32::MAX), 0xd83d * 31 + 0xde00);
    }
}
