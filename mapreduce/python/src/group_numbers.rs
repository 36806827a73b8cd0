//! Numbers the groups of an aggregate in the order in which their keys first come.
//!
//! Keys are told apart by their packed bytes, which costs less than their canonical form. Equal keys of different types,
//! such as `1` and `1.0`, thus get two numbers, and meet only in the reduce.

use foldhash::HashMap;

/// Short packed keys, padded with zeros. Packed values delimit themselves, so the padding makes no two alike.
pub type ShortKey = [u32; 3];

#[derive(Default)]
pub struct GroupNumbers {
    short: HashMap<ShortKey, u32>,
    long: HashMap<Box<[u8]>, u32>,
    /// The packed keys of all groups, in the order of their numbers.
    pub keys: Vec<u8>,
}

#[inline]
pub fn short_key(packed: &[u8]) -> Option<ShortKey> {
    let mut bytes = [[0; 4]; 3];
    bytes.as_flattened_mut().get_mut(..packed.len())?.copy_from_slice(packed);
    Some(bytes.map(u32::from_ne_bytes))
}

impl GroupNumbers {
    pub fn count(&self) -> usize {
        self.short.len() + self.long.len()
    }

    /// The number of a group that is known. A loop over many keys lets their cache misses overlap.
    #[inline]
    pub fn find(&self, key: &ShortKey) -> Option<u32> {
        self.short.get(key).copied()
    }

    /// The number of the group, which is added if it is new.
    #[inline]
    pub fn number(&mut self, packed: &[u8]) -> u32 {
        let next = self.count() as u32;
        let number = match short_key(packed) {
            Some(key) => *self.short.entry(key).or_insert(next),
            None if let Some(&number) = self.long.get(packed) => number,
            None => *self.long.entry(packed.into()).or_insert(next),
        };
        if number == next {
            self.keys.extend_from_slice(packed);
        }
        number
    }

    /// It allows for a table that is half empty, and goes by the keys alone, so that a map always spills at the same row.
    pub fn bytes(&self) -> usize {
        let long_keys = if self.long.is_empty() { 0 } else { self.keys.len() };
        2 * size_of::<(ShortKey, u32)>() * self.short.len() + 64 * self.long.len() + self.keys.len() + long_keys
    }

    pub fn clear(&mut self) {
        self.short.clear();
        self.long.clear();
        self.keys.clear();
    }
}
