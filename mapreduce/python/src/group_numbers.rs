//! A hash table that numbers keys in the order in which they first come.
//!
//! It may hold millions, so a short key lies in its slot, and a batch's slots are prefetched. The hash is seeded, and
//! nothing but speed depends on it.

use std::hash::BuildHasher;
use std::hint::select_unpredictable;

use chunkmill_task::raw::{huge_vec, prefetch};
use foldhash::fast::RandomState;

use crate::key_list::KeyList;
use crate::value::Value;

/// How many keys ahead a slot is prefetched.
pub const LOOKAHEAD: usize = 32;
const MIN_SLOTS: usize = 256;
const MAX_SHORT_BYTES: usize = 11;
const TAG_BITS: u32 = 96;
const KIND_SHIFT: u32 = 88;
const INTEGER: u128 = 0xfe;
const HASHED: u128 = 0xff;

/// What a slot holds of a key: 11 bytes and their kind, which is a short key's length plus one, `INTEGER` or `HASHED`.
#[derive(Clone, Copy, PartialEq)]
struct Tag(u128);

#[derive(Default)]
pub struct GroupNumbers {
    /// Each is zero, or a tag with its key's number above it.
    slots: Vec<u128>,
    hasher: RandomState,
    pub keys: KeyList,
}

impl GroupNumbers {
    pub fn count(&self) -> usize {
        self.keys.len()
    }

    /// The number of the key, which is added if it is new.
    #[inline]
    pub fn number(&mut self, key: &[u8]) -> u32 {
        self.reserve(1);
        let tag = self.tag(key);
        self.find_or_add(tag, self.home(tag), key, |out| out.extend_from_slice(key))
    }

    pub fn number_all(&mut self, keys: &KeyList) -> Vec<u32> {
        let tags = Vec::from_iter(keys.iter().map(|key| self.tag(key)));
        self.number_tags(&tags, |index| keys.get(index), |index, out| out.extend_from_slice(keys.get(index)))
    }

    /// The keys are kept in their packed form, but get other numbers than that form does.
    pub fn number_integers(&mut self, keys: &[i64]) -> Vec<u32> {
        let tags = Vec::from_iter(keys.iter().map(|key| Tag(INTEGER << KIND_SHIFT | u128::from(key.cast_unsigned()))));
        self.number_tags(&tags, |_| &[], |index, out| Value::Int(keys[index]).pack(out))
    }

    /// Most keys are known and lie in their home slot or the next. A first pass finds those without a branch, since the
    /// processor could not predict one.
    #[inline]
    fn number_tags<'a>(
        &mut self,
        tags: &[Tag],
        key: impl Fn(usize) -> &'a [u8],
        write: impl Fn(usize, &mut Vec<u8>),
    ) -> Vec<u32> {
        self.reserve(tags.len());
        let (homes, mask) = (Vec::from_iter(tags.iter().map(|tag| self.home(*tag))), self.slots.len() - 1);
        let (mut numbers, mut unsettled, mut count) = (vec![0; tags.len()], vec![0; tags.len()], 0);
        for (index, (tag, home)) in tags.iter().zip(&homes).enumerate() {
            if let Some(ahead) = homes.get(index + LOOKAHEAD) {
                prefetch(&self.slots, *ahead);
                prefetch(&self.slots, ahead + 1);
            }
            let next = (home + 1) & mask;
            let slot = self.slots[select_unpredictable(tag_in(self.slots[*home]) == *tag, *home, next)];
            (numbers[index], unsettled[count]) = ((slot >> TAG_BITS) as u32, index);
            count += usize::from((tag_in(slot) != *tag) | (tag.0 >> KIND_SHIFT == HASHED));
        }
        for &index in &unsettled[..count] {
            numbers[index] = self.find_or_add(tags[index], homes[index], key(index), |out| write(index, out));
        }
        numbers
    }

    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<u32> {
        let tag = self.tag(key);
        if self.slots.is_empty() { None } else { self.search(tag, self.home(tag), key).ok() }
    }

    /// The memory that it would need for `more` keys, while it grows. That goes by the keys alone, so that a task always
    /// spills at the same row.
    pub fn memory_bytes(&self, more: usize) -> usize {
        slots_for(self.count() + more) * size_of::<u128>() * 3 / 2 + self.keys.memory_bytes()
    }

    pub fn clear(&mut self) {
        self.slots.fill(0);
        self.keys.clear();
    }

    #[inline]
    fn tag(&self, key: &[u8]) -> Tag {
        Tag(match key.len() {
            length @ ..=MAX_SHORT_BYTES => {
                let bytes = match (key.first_chunk(), key.last_chunk()) {
                    (Some(&first), Some(&last)) => {
                        let rest = u128::from(u32::from_le_bytes(last)) >> (8 * (MAX_SHORT_BYTES + 1 - length));
                        u128::from(u64::from_le_bytes(first)) | rest << 64
                    }
                    _ => key.iter().fold(0, |bytes, &byte| bytes << 8 | u64::from(byte)).into(),
                };
                (length as u128 + 1) << KIND_SHIFT | bytes
            }
            _ => HASHED << KIND_SHIFT | u128::from(self.hasher.hash_one(key)),
        })
    }

    #[inline]
    fn home(&self, Tag(tag): Tag) -> usize {
        // One round leaves consecutive integers in runs, which linear probing cannot bear.
        self.hasher.hash_one(self.hasher.hash_one(tag)) as usize & (self.slots.len() - 1)
    }

    /// The key's number, or else the empty slot for it. `key` is looked at only if its tag is a hash.
    #[inline(always)]
    fn search(&self, tag: Tag, home: usize, key: &[u8]) -> Result<u32, usize> {
        let mut index = home;
        loop {
            let (slot, number) = (self.slots[index], (self.slots[index] >> TAG_BITS) as u32);
            if tag_in(slot) == tag && (tag.0 >> KIND_SHIFT != HASHED || self.keys.get(number as usize) == key) {
                return Ok(number);
            }
            if slot == 0 {
                return Err(index);
            }
            index = (index + 1) & (self.slots.len() - 1);
        }
    }

    #[inline(always)]
    fn find_or_add(&mut self, tag: Tag, home: usize, key: &[u8], write: impl FnOnce(&mut Vec<u8>)) -> u32 {
        self.search(tag, home, key).unwrap_or_else(|index| {
            let number = self.count() as u32;
            self.slots[index] = u128::from(number) << TAG_BITS | tag.0;
            self.keys.push_with(write);
            number
        })
    }

    #[inline]
    fn reserve(&mut self, more: usize) {
        if 8 * (self.count() + more) >= 5 * self.slots.len() {
            self.grow(slots_for(self.count() + more));
        }
    }

    #[cold]
    fn grow(&mut self, slots: usize) {
        let old = std::mem::replace(&mut self.slots, huge_vec(slots));
        self.slots.resize(slots, 0);
        for slot in old.into_iter().filter(|slot| *slot != 0) {
            let mut index = self.home(tag_in(slot));
            while self.slots[index] != 0 {
                index = (index + 1) & (slots - 1);
            }
            self.slots[index] = slot;
        }
    }
}

#[inline]
fn tag_in(slot: u128) -> Tag {
    Tag(slot & ((1 << TAG_BITS) - 1))
}

/// Less than five slots in eight are full.
fn slots_for(keys: usize) -> usize {
    (keys * 8 / 5 + 1).next_power_of_two().max(MIN_SLOTS)
}
