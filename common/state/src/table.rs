//! A sorted map that keeps its digest up to date. The digest is the sum of the entries' own, so a change hashes only
//! the entry that it touches.

use core::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Digest, DigestHasher, PagedMap};

/// It is stored as its entries alone.
#[derive(Clone)]
pub struct DigestedMap<K, V> {
    entries: PagedMap<K, V>,
    sum: u64,
}

fn digest_of(key: &impl Serialize, value: &impl Digest) -> u64 {
    let mut hasher = DigestHasher::default();
    value.feed(hasher.add(key));
    hasher.finish()
}

impl<K: Ord + Clone + Serialize, V: Clone + Digest> DigestedMap<K, V> {
    pub fn insert(&mut self, key: K, value: V) {
        let sum = &mut self.sum;
        self.entries.update(key.clone(), |present| {
            let replaced = present.map_or(0, |present| digest_of(&key, present));
            *sum = sum.wrapping_sub(replaced).wrapping_add(digest_of(&key, &value));
            value
        });
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.entries.remove(key).inspect(|value| self.sum = self.sum.wrapping_sub(digest_of(key, value)))
    }

    /// Changes a value in place, if there is one.
    pub fn edit<R>(&mut self, key: &K, edit: impl FnOnce(&mut V) -> R) -> Option<R> {
        let value = self.entries.get_mut(key)?;
        let before = digest_of(key, value);
        let result = edit(value);
        self.sum = self.sum.wrapping_sub(before).wrapping_add(digest_of(key, value));
        Some(result)
    }
}

impl<K, V> Default for DigestedMap<K, V> {
    fn default() -> Self {
        Self { entries: PagedMap::default(), sum: 0 }
    }
}

impl<K, V> Deref for DigestedMap<K, V> {
    type Target = PagedMap<K, V>;

    fn deref(&self) -> &PagedMap<K, V> {
        &self.entries
    }
}

impl<K: Ord + Clone + Serialize, V: Clone + Serialize> Digest for DigestedMap<K, V> {
    fn feed(&self, hasher: &mut DigestHasher) {
        hasher.add(&self.sum);
    }
}

impl<K: Ord + Clone + Serialize, V: Clone + Serialize> Serialize for DigestedMap<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.entries.serialize(serializer)
    }
}

impl<'de, K, V> Deserialize<'de> for DigestedMap<K, V>
where
    K: Ord + Clone + Serialize + Deserialize<'de>,
    V: Clone + Digest + Deserialize<'de>,
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entries = PagedMap::<K, V>::deserialize(deserializer)?;
        let sum = entries.iter().fold(0, |sum: u64, (key, value)| sum.wrapping_add(digest_of(key, value)));
        Ok(Self { entries, sum })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::codec;

    #[test]
    fn the_digest_tells_the_entries_and_not_how_they_came_there() {
        let (mut rng, mut table, mut seen) =
            (fastrand::Rng::with_seed(1), DigestedMap::<u8, u32>::default(), BTreeMap::new());
        for _ in 0..2000 {
            let (key, value) = (rng.u8(..4), rng.u32(..3));
            match rng.u8(..3) {
                0 => table.insert(key, value),
                1 => drop(table.remove(&key)),
                _ => drop(table.edit(&key, |present| *present = value)),
            }
            let bytes = codec::encode(&table);
            assert_eq!(codec::decode::<DigestedMap<u8, u32>>(&bytes).unwrap().digest(), table.digest());
            assert_eq!(*seen.entry(table.digest()).or_insert(bytes.clone()), bytes);
        }
        assert!(seen.len() > 100);
    }
}
