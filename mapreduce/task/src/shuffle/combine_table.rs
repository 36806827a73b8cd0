//! The hash table in which a map's values are combined before they are sorted.
//!
//! Its time goes to cache misses. So the entries lie in the order of their arrival, which puts the common keys close
//! together, a short key lives in its entry, and the slots that point to the entries are small. A key is not looked up
//! when it is added: lookups are made in batches, each step prefetching for the next. The hash is seeded, and no
//! result depends on it.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use super::record::keep_first;
use crate::cpu::{huge_vec, load_exactly, prefetch, prefetch_whole};
use crate::error::Result;

const INLINE_BYTES: usize = 15;
const BATCH: usize = 128;
const FIRST_SLOTS: usize = 16 * BATCH;

/// A key of up to 15 bytes with its length in the top byte. For a longer key that byte says whether the key is kept
/// with the table or the batch, the low half is its hash, and the bits between say where its length and bytes are.
#[derive(Clone, Copy)]
struct KeyTag {
    low: u64,
    high: u64,
}

impl KeyTag {
    const LONG_IN_TABLE: u64 = 0xfe << 56;
    const LONG_IN_BATCH: u64 = 0xff << 56;

    #[inline(always)]
    fn short(bytes: u128, length: usize) -> Self {
        Self { low: bytes as u64, high: (bytes >> 64) as u64 | (length as u64) << 56 }
    }

    #[inline(always)]
    fn is_long(self) -> bool {
        self.high >= Self::LONG_IN_TABLE
    }

    /// Whether a key of the batch and one of the table are the same short key.
    #[inline(always)]
    fn is_same_short(self, other: Self) -> bool {
        (self.low ^ other.low) | (self.high ^ other.high) == 0
    }

    fn long_key_offset(self) -> usize {
        (self.high & !Self::LONG_IN_BATCH) as usize
    }

    fn long_key(self, keys: &[u8]) -> &[u8] {
        let (length, rest) = keys[self.long_key_offset()..].split_first_chunk().expect("a length was stored");
        &rest[..usize::from_ne_bytes(*length)]
    }

    fn store_long(kind: u64, hash: u64, key: &[u8], keys: &mut Vec<u8>) -> Self {
        let tag = Self { low: hash, high: kind | keys.len() as u64 };
        keys.extend_from_slice(&key.len().to_ne_bytes());
        keys.extend_from_slice(key);
        tag
    }
}

struct TableEntry<V> {
    tag: KeyTag,
    value: V,
}

/// Open addressing with linear probing, at most half full.
///
/// The low bits of a hash choose a slot. A slot is 0 if it is empty. Otherwise it has the hash's other bits, and in
/// place of the low ones its entry's number, counted from 1.
struct Slots(Vec<u32>);

impl Slots {
    fn new(count: usize) -> Self {
        let mut slots = huge_vec(count);
        slots.resize(count, 0);
        Self(slots)
    }

    #[inline(always)]
    fn mask(&self) -> u32 {
        self.0.len() as u32 - 1
    }

    #[inline(always)]
    fn prefetch(&self, hash: u32) {
        prefetch(&self.0, (hash & self.mask()) as usize);
    }

    /// The first slot from `start` on that is empty or agrees with the hash, and its entry's number from 1, or 0.
    #[inline(always)]
    fn probe(&self, hash: u32, start: u32) -> (u32, u32) {
        let (mask, mut index) = (self.mask(), start);
        let slots = &self.0[..=mask as usize];
        loop {
            let slot = slots[(index & mask) as usize];
            if slot ^ hash <= mask || slot == 0 {
                return (index & mask, slot & mask);
            }
            index = index.wrapping_add(1);
        }
    }

    /// Takes the first empty slot from `start` on. `number` counts from 0.
    #[inline(always)]
    fn insert(&mut self, hash: u32, start: u32, number: usize) {
        let (mask, mut index) = (self.mask(), start);
        while self.0[(index & mask) as usize] != 0 {
            index = index.wrapping_add(1);
        }
        self.0[(index & mask) as usize] = hash & !mask | (number as u32 + 1);
    }
}

pub(crate) struct CombineTable<V> {
    slots: Slots,
    entries: Vec<TableEntry<V>>,
    /// Values combined into the table since the table was last empty.
    combined: usize,
    long_keys: Vec<u8>,
    batch: Vec<TableEntry<V>>,
    batch_keys: Vec<u8>,
    /// An upper estimate of what the values hold on the heap.
    heap_bytes: usize,
    limit_bytes: usize,
    hasher: RandomState,
}

impl<V> CombineTable<V> {
    /// The entries or the long keys may come to fill the limit, but only the pages that are touched take memory.
    pub fn new(limit_bytes: usize) -> Self {
        Self {
            slots: Slots::new(FIRST_SLOTS),
            entries: huge_vec(limit_bytes / size_of::<TableEntry<V>>() + BATCH),
            combined: 0,
            long_keys: huge_vec(limit_bytes),
            batch: Vec::with_capacity(BATCH),
            batch_keys: Vec::new(),
            heap_bytes: 0,
            limit_bytes,
            hasher: RandomState::default(),
        }
    }

    /// Adds to the batch, and returns whether it is time to [`combine_batch`](Self::combine_batch).
    /// A short key is quickest to load if it is a part of `nearby`.
    #[inline(always)]
    pub fn add(&mut self, key: &[u8], nearby: &[u8], value: V) -> bool {
        let start = key.as_ptr().addr().wrapping_sub(nearby.as_ptr().addr());
        match nearby.get(start..).and_then(<[u8]>::first_chunk) {
            Some(sixteen) if key.len() <= INLINE_BYTES => {
                self.enqueue(KeyTag::short(keep_first(sixteen, key.len()), key.len()), value)
            }
            _ => self.add_apart(key, value),
        }
    }

    /// This is kept out of the map's loop, whose registers it would take.
    #[inline(never)]
    fn add_apart(&mut self, key: &[u8], value: V) -> bool {
        if key.len() <= INLINE_BYTES {
            return self.enqueue(KeyTag::short(load_exactly(key), key.len()), value);
        }
        let tag = KeyTag::store_long(KeyTag::LONG_IN_BATCH, self.hasher.hash_one(key), key, &mut self.batch_keys);
        self.enqueue(tag, value) || self.batch_keys.len() > 64 << 10
    }

    #[inline(always)]
    fn enqueue(&mut self, tag: KeyTag, value: V) -> bool {
        self.batch.push(TableEntry { tag, value });
        self.batch.len() >= BATCH
    }

    #[inline(always)]
    fn hash(&self, tag: KeyTag) -> u32 {
        let high = if tag.is_long() { 0 } else { tag.high };
        self.hasher.hash_one(u128::from(tag.low) | u128::from(high) << 64) as u32
    }

    /// Hashes up to a batch of keys, and prefetches their slots. A prefetch holds the processor up until its address is
    /// translated, and only in a loop as short as this do many translations overlap.
    #[inline(never)]
    fn hash_all(&self, keys: &[TableEntry<V>]) -> [u32; BATCH] {
        let mut hashes = [0; BATCH];
        for (hash, key) in hashes.iter_mut().zip(keys) {
            *hash = self.hash(key.tag);
            self.slots.prefetch(*hash);
        }
        hashes
    }

    /// Accounts for a value that holds memory of its own, and returns whether that is more than the table may hold.
    pub fn add_heap_bytes(&mut self, bytes: usize) -> bool {
        self.heap_bytes += bytes;
        self.heap_bytes > self.limit_bytes
    }

    /// Combines the batch into the table, and returns its size. Then
    /// [`reserve_batch`](Self::reserve_batch) must be called.
    #[inline]
    pub fn combine_batch(&mut self, combine: impl Fn(&mut V, V)) -> usize {
        let mut batch = std::mem::take(&mut self.batch);
        let (count, hashes) = (batch.len(), self.hash_all(&batch));
        let candidates = self.find_candidates(&hashes[..count]);
        for (index, TableEntry { tag, value }) in batch.drain(..).enumerate() {
            match self.entries.get_mut(candidates[index] as usize) {
                Some(entry) if tag.is_same_short(entry.tag) => combine(&mut entry.value, value),
                _ => self.combine_or_insert(tag, hashes[index], value, &combine),
            }
        }
        self.batch = batch;
        self.batch_keys.clear();
        self.combined += count;
        count
    }

    /// Finds the number of the entry that is likely to hold each key, and prefetches that entry.
    #[inline(never)]
    fn find_candidates(&self, hashes: &[u32]) -> [u32; BATCH] {
        let mut all = [0; BATCH];
        let candidates = &mut all[..hashes.len()];
        for (candidate, &hash) in candidates.iter_mut().zip(hashes) {
            *candidate = self.slots.probe(hash, hash).1.saturating_sub(1);
            prefetch_whole(&self.entries, *candidate as usize);
        }
        if !self.batch_keys.is_empty() {
            let entries = candidates.iter().filter_map(|&candidate| self.entries.get(candidate as usize));
            for entry in entries.filter(|entry| entry.tag.is_long()) {
                prefetch(&self.long_keys, entry.tag.long_key_offset());
                prefetch(&self.long_keys, entry.tag.long_key_offset() + 32);
            }
        }
        all
    }

    #[inline(never)]
    fn combine_or_insert(&mut self, mut tag: KeyTag, hash: u32, value: V, combine: impl Fn(&mut V, V)) {
        let (mut index, mut number) = self.slots.probe(hash, hash);
        while number > 0 {
            let entry = &mut self.entries[number as usize - 1];
            let is_equal = match tag.is_long() {
                false => tag.is_same_short(entry.tag),
                true => entry.tag.is_long() && entry.tag.long_key(&self.long_keys) == tag.long_key(&self.batch_keys),
            };
            if is_equal {
                return combine(&mut entry.value, value);
            }
            (index, number) = self.slots.probe(hash, index + 1);
        }
        if tag.is_long() {
            tag =
                KeyTag::store_long(KeyTag::LONG_IN_TABLE, tag.low, tag.long_key(&self.batch_keys), &mut self.long_keys);
        }
        self.slots.insert(hash, index, self.entries.len());
        self.entries.push(TableEntry { tag, value });
    }

    /// Makes sure that another batch fits, or returns false if the table must be drained: it is full, or it is large
    /// and [ineffective](Self::is_ineffective).
    #[inline]
    pub fn reserve_batch(&mut self) -> bool {
        let entries = self.entries.len() + BATCH;
        let held_bytes = entries * size_of::<TableEntry<V>>() + self.long_keys.len() + self.heap_bytes;
        let (slots, spare_bytes) = (self.slots.0.len(), self.limit_bytes.saturating_sub(held_bytes));
        let fits = |slots: usize| slots * size_of::<u32>() <= spare_bytes;
        if entries <= slots / 2 {
            return fits(slots);
        }
        // Growing fourfold while the table is small saves most of the rehashing.
        let grown = if slots < 1 << 20 && fits(16 * slots) { 4 * slots } else { 2 * slots };
        let grows = fits(grown) && !(held_bytes > self.limit_bytes / 8 && self.is_ineffective());
        if grows {
            self.grow(grown);
        }
        grows
    }

    /// The earliest keys, which tend to be the commonest, are inserted first and so need the fewest probes.
    #[cold]
    fn grow(&mut self, slots: usize) {
        self.slots.0 = Vec::new();
        self.slots = Slots::new(slots);
        for (first, entries) in (0..).step_by(BATCH).zip(self.entries.chunks(BATCH)) {
            for (number, hash) in (first..first + entries.len()).zip(self.hash_all(entries)) {
                self.slots.insert(hash, hash, number);
            }
        }
    }

    /// Whether so few values met an equal key that sorting them all would have cost less than looking them up.
    pub fn is_ineffective(&self) -> bool {
        self.entries.len() > BATCH && self.combined - self.entries.len() < self.combined / 8
    }

    /// Hands over every key of the table with its value.
    pub fn drain(&mut self, mut take: impl FnMut(&[u8], V) -> Result) -> Result {
        self.slots.0.fill(0);
        for TableEntry { tag, value } in self.entries.drain(..) {
            let inline = (u128::from(tag.high) << 64 | u128::from(tag.low)).to_le_bytes();
            let key = if tag.is_long() { tag.long_key(&self.long_keys) } else { &inline[..usize::from(inline[15])] };
            take(key, value)?;
        }
        self.long_keys.clear();
        (self.combined, self.heap_bytes) = (0, 0);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn values_are_combined_in_order_through_growth_and_draining() {
        for (seed, limit_bytes) in [(1, 0), (2, 100_000), (3, 1 << 24)] {
            let mut rng = fastrand::Rng::with_seed(seed);
            let text: Vec<u8> = (0..3000).map(|_| [0, 1, 255][rng.usize(..3)]).collect();
            let mut table = CombineTable::new(limit_bytes);
            let (mut expected, mut found) = (BTreeMap::<_, Vec<u32>>::new(), BTreeMap::<_, Vec<u32>>::new());
            for number in (0..30_000).rev() {
                let start = rng.usize(..=text.len());
                let key = &text[start..text.len().min(start + rng.usize(..20))];
                expected.entry(key.to_vec()).or_default().push(number);
                if table.add(key, if rng.bool() { &text } else { &[] }, vec![number]) || number == 0 {
                    table.combine_batch(|all, more| all.extend(more));
                    if !table.reserve_batch() || number == 0 {
                        let keep = |key: &[u8], values| {
                            found.entry(key.to_vec()).or_default().extend(values);
                            Ok(())
                        };
                        table.drain(keep).unwrap();
                    }
                }
            }
            assert!(found == expected, "seed {seed}");
        }
    }
}
