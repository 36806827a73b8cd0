//! A sorted map, as a tree of copy-on-write pages.
//!
//! A clone shares every page and costs nothing, so a snapshot can be written while requests continue. Pages are
//! allocated to fit, whereas the B-trees of the standard library and of the `imbl` crate stay half empty when keys
//! arrive in order, as ours do.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::marker::PhantomData;
use core::{fmt, hint};

use serde::de::{Error, SeqAccess, Visitor};
use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Unit tests use tiny pages, to split and empty many of them.
const PAGE_ENTRIES: usize = if cfg!(test) { 4 } else { 128 };
const GROWTH_ENTRIES: usize = 8;
/// How many keys [`PagedMap::warm`] searches for side by side.
pub const WARMED_KEYS: usize = 32;

#[derive(Clone)]
pub struct PagedMap<K, V> {
    root: Arc<MapPage<K, V>>,
    len: usize,
}

/// Only the root is ever empty, and then it is a leaf. Pages are not merged.
#[derive(Clone)]
enum MapPage<K, V> {
    Leaf(Vec<(K, V)>),
    Branch(Vec<Child<K, V>>),
}

/// A page and the lowest key that belongs in it. A branch's first child also takes all lower keys.
type Child<K, V> = (K, Arc<MapPage<K, V>>);

impl<K, V> Default for PagedMap<K, V> {
    fn default() -> Self {
        Self { root: Arc::new(MapPage::Leaf(Vec::new())), len: 0 }
    }
}

impl<K: Ord + Clone, V: Clone> PagedMap<K, V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        let (entries, _) = self.leaf(Some(key));
        slot_of(entries, key).ok().map(|slot| &entries[slot].1)
    }

    /// Prefetches the entries of the first [`WARMED_KEYS`] keys into the CPU cache. In a large map each step of a
    /// search is a cache miss. These searches are interleaved, so that their misses overlap.
    pub fn warm<'a>(&self, keys: impl Iterator<Item = &'a K> + Clone)
    where
        K: 'a,
    {
        let mut pages = [&*self.root; WARMED_KEYS];
        let mut keys = keys.peekable();
        while keys.peek().is_some() && matches!(pages[0], MapPage::Branch(_)) {
            for (page, key) in pages.iter_mut().zip(keys.clone()) {
                if let MapPage::Branch(children) = page {
                    *page = &children[child_for(children, key)].1;
                }
            }
        }
        let mut ranges = pages.map(|page| if let MapPage::Leaf(entries) = page { &entries[..] } else { &[] });
        for _ in 0..=PAGE_ENTRIES.ilog2() {
            for (range, key) in ranges.iter_mut().zip(keys.clone()) {
                let (lower, upper) = range.split_at(range.len() / 2);
                if let Some((middle, _)) = upper.first() {
                    *range = hint::select_unpredictable(middle <= key, upper, lower);
                }
            }
        }
        hint::black_box(ranges);
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let mut page = &mut self.root;
        loop {
            match Arc::make_mut(page) {
                MapPage::Leaf(entries) => return slot_of(entries, key).ok().map(|slot| &mut entries[slot].1),
                MapPage::Branch(children) => {
                    let index = child_for(children, key);
                    page = &mut children[index].1;
                }
            }
        }
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.update(key, |_| value);
    }

    /// Sets a key's value to what `make` returns, given the present value.
    pub fn update(&mut self, key: K, make: impl FnOnce(Option<&V>) -> V) {
        let counted = |present: Option<&V>| {
            self.len += usize::from(present.is_none());
            make(present)
        };
        if let Some(upper) = Arc::make_mut(&mut self.root).update(key, counted) {
            let lower = (upper.0.clone(), self.root.clone());
            self.root = Arc::new(MapPage::Branch(vec![lower, upper]));
        }
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let value = Arc::make_mut(&mut self.root).remove(key)?;
        self.len -= 1;
        if self.len == 0 {
            *self = Self::default();
        }
        Some(value)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(K, V)> {
        self.iter_after(None)
    }

    /// The entries from `key` on.
    pub fn iter_from(&self, key: &K) -> impl Iterator<Item = &(K, V)> + use<'_, K, V> {
        let (entries, next) = self.leaf(Some(key));
        entries[entries.partition_point(|(found, _)| found < key)..].iter().chain(self.leaves_from(next))
    }

    /// The entries past a cursor, or all of them.
    pub fn iter_after(&self, cursor: Option<&K>) -> impl Iterator<Item = &(K, V)> + use<'_, K, V> {
        let (entries, next) = self.leaf(cursor);
        entries[entries.partition_point(|(found, _)| Some(found) <= cursor)..].iter().chain(self.leaves_from(next))
    }

    /// The entries below `key`, from the highest down.
    pub fn iter_before(&self, key: &K) -> impl Iterator<Item = &(K, V)> + use<'_, K, V> {
        let earlier = |&(_, floor): &(_, Option<&K>)| floor.map(|floor| self.leaf_before(floor));
        core::iter::successors(Some(self.leaf_before(key)), earlier).flat_map(|(entries, _)| entries.iter().rev())
    }

    /// The entries below `key` in the last leaf that can have any, and the key that leads to the leaf before it.
    fn leaf_before(&self, key: &K) -> (&[(K, V)], Option<&K>) {
        let (mut page, mut floor) = (&*self.root, None);
        loop {
            match page {
                MapPage::Leaf(entries) => return (&entries[..entries.partition_point(|(it, _)| it < key)], floor),
                MapPage::Branch(children) => {
                    let index = children[1..].partition_point(|(floor, _)| floor < key);
                    floor = (index > 0).then(|| &children[index].0).or(floor);
                    page = &children[index].1;
                }
            }
        }
    }

    /// The leaf for a key, or else the first, and the key that leads to the leaf after it.
    fn leaf(&self, key: Option<&K>) -> (&[(K, V)], Option<&K>) {
        let (mut page, mut next) = (&*self.root, None);
        loop {
            match page {
                MapPage::Leaf(entries) => return (entries, next),
                MapPage::Branch(children) => {
                    let index = key.map_or(0, |key| child_for(children, key));
                    next = children.get(index + 1).map(|(floor, _)| floor).or(next);
                    page = &children[index].1;
                }
            }
        }
    }

    fn leaves_from<'a>(&'a self, mut next: Option<&'a K>) -> impl Iterator<Item = &'a (K, V)> {
        let leaves = core::iter::from_fn(move || {
            let entries;
            (entries, next) = self.leaf(Some(next?));
            Some(entries)
        });
        leaves.flatten()
    }
}

impl<K: Ord + Clone, V: Clone> MapPage<K, V> {
    /// Returns the upper part of this page if it had to be split.
    fn update(&mut self, key: K, make: impl FnOnce(Option<&V>) -> V) -> Option<Child<K, V>> {
        match self {
            Self::Leaf(entries) => match slot_of(entries, &key) {
                Ok(slot) => {
                    entries[slot].1 = make(Some(&entries[slot].1));
                    None
                }
                Err(slot) => put(entries, slot, (key, make(None))).map(|upper| child(upper, Self::Leaf)),
            },
            Self::Branch(children) => {
                let index = child_for(children, &key);
                let split = Arc::make_mut(&mut children[index].1).update(key, make)?;
                put(children, index + 1, split).map(|upper| child(upper, Self::Branch))
            }
        }
    }

    fn remove(&mut self, key: &K) -> Option<V> {
        match self {
            Self::Leaf(entries) => slot_of(entries, key).ok().map(|slot| take(entries, slot).1),
            Self::Branch(children) => {
                let index = child_for(children, key);
                let value = Arc::make_mut(&mut children[index].1).remove(key)?;
                if children[index].1.is_empty() {
                    take(children, index);
                }
                Some(value)
            }
        }
    }

    fn is_empty(&self) -> bool {
        match self {
            Self::Leaf(entries) => entries.is_empty(),
            Self::Branch(children) => children.is_empty(),
        }
    }
}

fn slot_of<K: Ord, V>(entries: &[(K, V)], key: &K) -> Result<usize, usize> {
    entries.binary_search_by(|(found, _)| found.cmp(key))
}

fn child_for<K: Ord, V>(children: &[Child<K, V>], key: &K) -> usize {
    children[1..].partition_point(|(floor, _)| floor <= key)
}

fn child<K: Clone, V, T>(items: Vec<(K, T)>, page: impl Fn(Vec<(K, T)>) -> MapPage<K, V>) -> Child<K, V> {
    (items[0].0.clone(), Arc::new(page(items)))
}

/// Inserts an item. If the page was full, it is split and the upper part is returned.
fn put<T>(items: &mut Vec<T>, slot: usize, item: T) -> Option<Vec<T>> {
    if items.len() == items.capacity() {
        items.reserve_exact(GROWTH_ENTRIES);
    }
    items.insert(slot, item);
    (items.len() > PAGE_ENTRIES).then(|| {
        // Keys that arrive in order leave full pages behind them.
        let upper = items.split_off(slot.max(PAGE_ENTRIES / 2));
        items.shrink_to_fit();
        upper
    })
}

fn take<T>(items: &mut Vec<T>, slot: usize) -> T {
    let item = items.remove(slot);
    if items.capacity() > 2 * items.len() + GROWTH_ENTRIES {
        items.shrink_to_fit();
    }
    item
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
        let (mut level, mut len, mut last) = (Vec::new(), 0, None);
        loop {
            let mut entries: Vec<(K, V)> = Vec::with_capacity(PAGE_ENTRIES);
            while entries.len() < PAGE_ENTRIES
                && let Some(entry) = sequence.next_element()?
            {
                entries.push(entry);
            }
            if !last.iter().chain(entries.iter().map(|(key, _)| key)).is_sorted_by(|a, b| a < b) {
                return Err(A::Error::custom("keys are out of order"));
            }
            let Some((highest, _)) = entries.last() else { break };
            (last, len) = (Some(highest.clone()), len + entries.len());
            level.push(child(entries, MapPage::Leaf));
        }
        while level.len() > 1 {
            level = level.chunks(PAGE_ENTRIES).map(|children| child(children.to_vec(), MapPage::Branch)).collect();
        }
        Ok(level.pop().map_or_else(PagedMap::default, |(_, root)| PagedMap { root, len }))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::codec;

    #[test]
    fn behaves_as_a_btree_and_leaves_clones_alone() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut map, mut model) = (PagedMap::default(), BTreeMap::new());
            let mut frozen = (map.clone(), model.clone());
            for step in 0..800 {
                let key = rng.u8(..100);
                match rng.u8(..20) {
                    0 => frozen = (map.clone(), model.clone()),
                    1 => map = codec::decode(&codec::encode(&map)).unwrap(),
                    2 => assert_eq!(map.get_mut(&key).map(|at| *at += 1), model.get_mut(&key).map(|at| *at += 1)),
                    // By turns the map fills up and runs empty.
                    draw if draw < 6 || step / 200 % 2 == 1 => {
                        let key = model.range(key..).chain(&model).next().filter(|_| draw > 4).map_or(key, |at| *at.0);
                        assert_eq!(map.remove(&key), model.remove(&key), "seed {seed}");
                    }
                    _ => {
                        map.insert(key, step);
                        model.insert(key, step);
                    }
                }
                map.warm([key, 0, u8::MAX].iter().take(step as usize % 4));
                let pairs = |(key, value): (&u8, &u32)| (*key, *value);
                assert_eq!((map.len(), map.get(&key)), (model.len(), model.get(&key)), "seed {seed}");
                assert!(map.iter_from(&key).copied().eq(model.range(key..).map(pairs)), "seed {seed}");
                assert!(map.iter_after(Some(&key)).copied().eq(model.range(key + 1..).map(pairs)), "seed {seed}");
                assert!(map.iter_before(&key).copied().eq(model.range(..key).rev().map(pairs)), "seed {seed}");
                assert!(frozen.0.iter().copied().eq(frozen.1.iter().map(pairs)), "seed {seed}");
            }
        }
    }
}
