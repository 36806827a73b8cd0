//! A sorted map in copy-on-write pages.
//!
//! A clone shares every page, so a snapshot can be written while requests go on. Pages are allocated to fit: the
//! B-trees of the standard library and of `imbl` stay half empty when keys arrive in order, as ours do.

use std::{fmt, marker::PhantomData, sync::Arc};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{Error, SeqAccess, Visitor},
    ser::SerializeSeq,
};

/// Unit tests use tiny pages, to split and empty many of them.
const PAGE_ENTRIES: usize = if cfg!(test) { 4 } else { 128 };
const GROWTH_ENTRIES: usize = 8;

#[derive(Clone)]
pub(crate) struct PagedMap<K, V> {
    pages: Vec<Page<K, V>>,
    len: usize,
}

#[derive(Clone)]
struct Page<K, V> {
    /// No greater than this page's keys, and greater than those of the pages before.
    floor: K,
    /// Never empty.
    entries: Arc<Vec<(K, V)>>,
}

impl<K, V> Default for PagedMap<K, V> {
    fn default() -> Self {
        Self { pages: Vec::new(), len: 0 }
    }
}

impl<K: Ord + Clone, V: Clone> PagedMap<K, V> {
    pub fn len(&self) -> usize {
        self.len
    }

    /// The page for `key`, and where in it the key is or would go.
    fn search(&self, key: &K) -> (usize, Result<usize, usize>) {
        let page = self.pages.partition_point(|page| page.floor <= *key).saturating_sub(1);
        (page, self.pages.get(page).map_or(Err(0), |page| page.entries.binary_search_by(|(found, _)| found.cmp(key))))
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        let (page, slot) = self.search(key);
        slot.ok().map(|slot| &self.pages[page].entries[slot].1)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let (page, slot) = self.search(key);
        slot.ok().map(|slot| &mut Arc::make_mut(&mut self.pages[page].entries)[slot].1)
    }

    pub fn insert(&mut self, key: K, value: V) {
        let (index, slot) = self.search(&key);
        if self.pages.is_empty() {
            self.pages.push(Page { floor: key.clone(), entries: Arc::default() });
        }
        let page = &mut self.pages[index];
        let entries = Arc::make_mut(&mut page.entries);
        let slot = match slot {
            Ok(slot) => return entries[slot].1 = value,
            Err(slot) => slot,
        };
        if key < page.floor {
            page.floor = key.clone();
        }
        if entries.len() == entries.capacity() {
            entries.reserve_exact(GROWTH_ENTRIES);
        }
        entries.insert(slot, (key, value));
        self.len += 1;
        if entries.len() > PAGE_ENTRIES {
            // Keys that arrive in order leave full pages behind them.
            let upper = entries.split_off(slot.max(PAGE_ENTRIES / 2));
            entries.shrink_to_fit();
            self.pages.insert(index + 1, Page { floor: upper[0].0.clone(), entries: Arc::new(upper) });
        }
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let (page, slot) = self.search(key);
        let slot = slot.ok()?;
        let entries = Arc::make_mut(&mut self.pages[page].entries);
        let (_, value) = entries.remove(slot);
        self.len -= 1;
        if entries.is_empty() {
            self.pages.remove(page);
        } else if entries.capacity() > 2 * entries.len() + GROWTH_ENTRIES {
            entries.shrink_to_fit();
        }
        Some(value)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(K, V)> {
        self.pages.iter().flat_map(|page| page.entries.iter())
    }

    /// The entries from `key` on.
    pub fn iter_from(&self, key: &K) -> impl Iterator<Item = &(K, V)> + use<'_, K, V> {
        let (page, Ok(slot) | Err(slot)) = self.search(key);
        self.pages[page..].iter().flat_map(|page| page.entries.iter()).skip(slot)
    }

    /// The entries past a cursor, or all of them.
    pub fn iter_after(&self, cursor: Option<&K>) -> impl Iterator<Item = &(K, V)> + use<'_, K, V> {
        let (page, slot) = match cursor.map(|key| self.search(key)) {
            None => (0, 0),
            Some((page, Ok(slot))) => (page, slot + 1),
            Some((page, Err(slot))) => (page, slot),
        };
        self.pages[page..].iter().flat_map(|page| page.entries.iter()).skip(slot)
    }
}

impl<K: Ord + Clone + Serialize, V: Clone + Serialize> Serialize for PagedMap<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut sequence = serializer.serialize_seq(Some(self.len))?;
        self.iter().try_for_each(|entry| sequence.serialize_element(entry))?;
        sequence.end()
    }
}

impl<'de, K: Ord + Clone + Deserialize<'de>, V: Deserialize<'de>> Deserialize<'de> for PagedMap<K, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Loader(PhantomData))
    }
}

struct Loader<K, V>(PhantomData<(K, V)>);

impl<'de, K: Ord + Clone + Deserialize<'de>, V: Deserialize<'de>> Visitor<'de> for Loader<K, V> {
    type Value = PagedMap<K, V>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("entries in key order")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Self::Value, A::Error> {
        let mut map = PagedMap::<K, V>::default();
        loop {
            let mut entries: Vec<(K, V)> = Vec::with_capacity(PAGE_ENTRIES);
            while entries.len() < PAGE_ENTRIES
                && let Some(entry) = sequence.next_element()?
            {
                entries.push(entry);
            }
            let Some((floor, _)) = entries.first() else { return Ok(map) };
            let before = map.pages.last().and_then(|page| page.entries.last());
            if !before.into_iter().chain(&entries).is_sorted_by(|a, b| a.0 < b.0) {
                return Err(A::Error::custom("keys are out of order"));
            }
            map.len += entries.len();
            map.pages.push(Page { floor: floor.clone(), entries: Arc::new(entries) });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use chunkmill_common::codec;

    use super::*;

    #[test]
    fn behaves_as_a_btree_and_leaves_clones_alone() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut map, mut model) = (PagedMap::default(), BTreeMap::new());
            let mut frozen = (map.clone(), model.clone());
            for step in 0..400 {
                let key = rng.u8(..60);
                match rng.u8(..20) {
                    0 => frozen = (map.clone(), model.clone()),
                    1 => map = codec::decode(&codec::encode(&map)).unwrap(),
                    2..10 => assert_eq!(map.remove(&key), model.remove(&key), "seed {seed}"),
                    _ => {
                        map.insert(key, step);
                        model.insert(key, step);
                    }
                }
                let pairs = |(key, value): (&u8, &u32)| (*key, *value);
                assert_eq!((map.len(), map.get(&key)), (model.len(), model.get(&key)), "seed {seed}");
                assert!(map.iter_from(&key).copied().eq(model.range(key..).map(pairs)), "seed {seed}");
                assert!(map.iter_after(Some(&key)).copied().eq(model.range(key + 1..).map(pairs)), "seed {seed}");
                assert!(frozen.0.iter().copied().eq(frozen.1.iter().map(pairs)), "seed {seed}");
            }
        }
    }
}
