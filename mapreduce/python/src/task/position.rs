//! An element's position: a hash of where it comes from.
//!
//! `sample` and `shuffle` take their random numbers from it. It depends on neither the splits nor on which steps share
//! a job, so a dataset has the same elements in each action that uses it.

pub fn of_bytes(bytes: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(bytes)
}

/// The position of the element with this index among those that come from `parent`.
#[inline]
pub fn child(parent: u64, index: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&(u128::from(parent) << 64 | u128::from(index)).to_le_bytes())
}
