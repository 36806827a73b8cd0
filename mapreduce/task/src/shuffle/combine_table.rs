//! The hash table in which a map's values are combined before they are sorted.
//!
//! Its time goes to cache misses. So a short key lives in its slot, and a key is not looked up when it is added:
//! its slot is prefetched, and the lookups are made in batches. The hash is seeded, and nothing depends on it but
//! the order of [`CombineTable::drain`], which the sort undoes.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use super::record::{load_exactly, load_short};
use crate::cpu::{huge_vec, prefetch};
use crate::error::Result;

const INLINE_BYTES: usize = 15;
const BATCH: usize = 128;
const FIRST_SLOTS: usize = 1024;

/// A key of up to 15 bytes with its length in the top byte. For a longer key that byte is `FF`, the low half is its
/// hash, and the bits between say where its length and bytes are kept.
#[derive(Clone, Copy, PartialEq)]
struct KeyTag([u64; 2]);

impl KeyTag {
    const LONG: u64 = 0xff << 56;

    #[inline(always)]
    fn is_long(self) -> bool {
        self.0[1] >= Self::LONG
    }

    fn long_key_offset(self) -> usize {
        (self.0[1] ^ Self::LONG) as usize
    }

    fn long_key(self, keys: &[u8]) -> &[u8] {
        let (length, rest) = keys[self.long_key_offset()..].split_first_chunk().expect("a length was stored");
        &rest[..usize::from_ne_bytes(*length)]
    }

    fn store_long(hash: u64, key: &[u8], keys: &mut Vec<u8>) -> Self {
        let tag = Self([hash, Self::LONG | keys.len() as u64]);
        keys.extend_from_slice(&key.len().to_ne_bytes());
        keys.extend_from_slice(key);
        tag
    }
}

/// With a value of one word, a slot never straddles two cache lines.
#[repr(align(32))]
struct TableSlot<V>(Option<(KeyTag, V)>);

struct PendingValue<V> {
    tag: KeyTag,
    hash: u64,
    value: V,
}

/// Open addressing with linear probing.
pub(crate) struct CombineTable<V> {
    slots: Vec<TableSlot<V>>,
    used: usize,
    /// Values combined into the table since the table was last empty.
    combined: usize,
    long_keys: Vec<u8>,
    batch: Vec<PendingValue<V>>,
    /// The values of the batch whose first slot holds another key, or whose key is long.
    displaced: Vec<PendingValue<V>>,
    batch_keys: Vec<u8>,
    /// An upper estimate of what the values hold on the heap.
    heap_bytes: usize,
    limit_bytes: usize,
    hasher: RandomState,
}

impl<V> CombineTable<V> {
    pub fn new(limit_bytes: usize) -> Self {
        let slots = (limit_bytes / 4 / size_of::<TableSlot<V>>()).next_power_of_two().clamp(2 * BATCH, FIRST_SLOTS);
        Self {
            slots: empty_slots(slots),
            used: 0,
            combined: 0,
            long_keys: huge_vec(limit_bytes),
            batch: Vec::with_capacity(BATCH),
            displaced: Vec::with_capacity(BATCH),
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
        if key.len() > INLINE_BYTES {
            return self.add_long(key, value);
        }
        let start = key.as_ptr().addr().wrapping_sub(nearby.as_ptr().addr());
        let within = start < nearby.len().saturating_sub(16);
        let bytes = if within { load_short(nearby, start, key.len()) } else { load_exactly(key) };
        let tag = KeyTag([bytes as u64, (bytes >> 64) as u64 | (key.len() as u64) << 56]);
        self.enqueue(tag, self.hash_short(tag), value)
    }

    fn add_long(&mut self, key: &[u8], value: V) -> bool {
        let hash = self.hasher.hash_one(key);
        let tag = KeyTag::store_long(hash, key, &mut self.batch_keys);
        self.enqueue(tag, hash, value) || self.batch_keys.len() > 64 << 10
    }

    #[inline(always)]
    fn enqueue(&mut self, tag: KeyTag, hash: u64, value: V) -> bool {
        prefetch(&self.slots, hash as usize & (self.slots.len() - 1));
        self.batch.push(PendingValue { tag, hash, value });
        self.batch.len() >= BATCH
    }

    #[inline(always)]
    fn hash_short(&self, tag: KeyTag) -> u64 {
        self.hasher.hash_one(u128::from(tag.0[0]) | u128::from(tag.0[1]) << 64)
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
        let (count, mask) = (self.batch.len(), self.slots.len() - 1);
        let slots = &mut self.slots[..=mask];
        // Probing on would wait for another cache line, so that is put off until the line has been prefetched.
        // All values of one key take the same way, and so keep their order.
        for waiting in self.batch.drain(..) {
            let (index, tag) = (waiting.hash as usize & mask, waiting.tag);
            match &mut slots[index].0 {
                Some((other, total)) if (*other == tag) & !tag.is_long() => combine(total, waiting.value),
                empty @ None if !tag.is_long() => {
                    *empty = Some((tag, waiting.value));
                    self.used += 1;
                }
                slot => {
                    match slot {
                        Some((other, _)) if other.is_long() && other.0[0] == tag.0[0] => {
                            prefetch(&self.long_keys, other.long_key_offset());
                        }
                        _ => [1, 3].into_iter().for_each(|step| prefetch(slots, index + step)),
                    }
                    self.displaced.push(waiting);
                }
            }
        }
        for PendingValue { tag, hash, value } in self.displaced.drain(..) {
            let mut index = hash as usize;
            loop {
                match &mut slots[index & mask].0 {
                    Some((other, total)) if other.0[0] == tag.0[0] => {
                        let equal = match tag.is_long() {
                            false => other.0[1] == tag.0[1],
                            true => {
                                other.is_long() && other.long_key(&self.long_keys) == tag.long_key(&self.batch_keys)
                            }
                        };
                        if equal {
                            break combine(total, value);
                        }
                    }
                    Some(_) => {}
                    empty @ None => {
                        let stored = match tag.is_long() {
                            false => tag,
                            true => KeyTag::store_long(hash, tag.long_key(&self.batch_keys), &mut self.long_keys),
                        };
                        *empty = Some((stored, value));
                        self.used += 1;
                        break;
                    }
                }
                index = index.wrapping_add(1);
            }
        }
        self.batch_keys.clear();
        self.combined += count;
        count
    }

    /// Makes sure that another batch fits, or returns false if the table must be drained for that.
    #[inline]
    pub fn reserve_batch(&mut self) -> bool {
        let spare_bytes = self.limit_bytes.saturating_sub(self.long_keys.len() + self.heap_bytes);
        let slot_bytes = size_of_val(self.slots.as_slice());
        if self.used + BATCH <= self.slots.len() / 4 * 3 {
            return slot_bytes <= spare_bytes;
        }
        // Growing fourfold while the table is small saves most of the rehashing.
        let factors: &[usize] = if slot_bytes <= 8 << 20 { &[4, 2] } else { &[2] };
        let factor = factors.iter().find(|&factor| slot_bytes * (factor + 1) <= spare_bytes);
        factor.map(|factor| self.grow(self.slots.len() * factor)).is_some()
    }

    #[cold]
    fn grow(&mut self, slots: usize) {
        let old = std::mem::replace(&mut self.slots, empty_slots(slots));
        for (tag, value) in old.into_iter().filter_map(|slot| slot.0) {
            let mut index = if tag.is_long() { tag.0[0] } else { self.hash_short(tag) } as usize & (slots - 1);
            while self.slots[index].0.is_some() {
                index = (index + 1) & (slots - 1);
            }
            self.slots[index].0 = Some((tag, value));
        }
    }

    /// Whether so few values met an equal key that sorting them all would have cost less than looking them up.
    pub fn is_ineffective(&self) -> bool {
        self.used > BATCH && self.combined - self.used < self.combined / 8
    }

    /// Hands over every key of the table with its value.
    pub fn drain(&mut self, mut take: impl FnMut(&[u8], V) -> Result) -> Result {
        for slots in self.slots.chunks_mut(64) {
            // A test of each slot would be mispredicted half the time.
            let mut full = slots.iter().rev().fold(0u64, |full, slot| full << 1 | u64::from(slot.0.is_some()));
            while let Some((tag, value)) = slots.get_mut(full.trailing_zeros() as usize).and_then(|slot| slot.0.take())
            {
                full &= full - 1;
                let inline = tag.0.map(u64::to_le_bytes);
                let inline = inline.as_flattened();
                let key =
                    if tag.is_long() { tag.long_key(&self.long_keys) } else { &inline[..usize::from(inline[15])] };
                take(key, value)?;
            }
        }
        self.long_keys.clear();
        (self.used, self.combined, self.heap_bytes) = (0, 0, 0);
        Ok(())
    }
}

fn empty_slots<V>(count: usize) -> Vec<TableSlot<V>> {
    let mut slots = huge_vec(count);
    slots.resize_with(count, || TableSlot(None));
    slots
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
