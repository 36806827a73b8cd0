//! A sorted map by chunk id that takes in a node's report quickly.
//!
//! A report's ids ascend, but lie far apart in the map, so a search for each would miss the CPU cache at every step.
//! Instead the pages are walked in order, and an id's slot in its page is estimated from its value.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::ops::Bound;

use chunkmill_dfs_state::ChunkId;

/// Unit tests use tiny pages, to split and empty many of them.
const PAGE_ENTRIES: usize = if cfg!(test) { 4 } else { 128 };
const GROWTH_ENTRIES: usize = 8;
/// How many pages are fetched side by side, so that their cache misses overlap.
const PAGES_AT_ONCE: usize = 32;
/// Walking past more pages than this takes longer than a search.
const MOST_PAGES_SKIPPED: usize = if cfg!(test) { 2 } else { 24 };

type Page<V> = Vec<(ChunkId, V)>;

pub(crate) struct ChunkMap<V> {
    /// By the lowest id that belongs in them. The page for the lowest of all ids is never removed.
    pages: BTreeMap<ChunkId, Page<V>>,
}

fn lowest_id() -> ChunkId {
    ChunkId::from_u128(0)
}

impl<V> Default for ChunkMap<V> {
    fn default() -> Self {
        Self { pages: BTreeMap::from([(lowest_id(), Page::new())]) }
    }
}

impl<V: Default> ChunkMap<V> {
    pub fn get(&self, chunk: ChunkId) -> Option<&V> {
        let (_, page) = self.page_of(chunk);
        search(page, chunk).ok().map(|slot| &page[slot].1)
    }

    pub fn iter_from(&self, start: Bound<ChunkId>) -> impl Iterator<Item = &(ChunkId, V)> {
        let (floor, first) = match start {
            Bound::Included(chunk) | Bound::Excluded(chunk) => self.page_of(chunk),
            Bound::Unbounded => self.page_of(lowest_id()),
        };
        let is_before = |(found, _): &(ChunkId, V)| match start {
            Bound::Included(chunk) => *found < chunk,
            Bound::Excluded(chunk) => *found <= chunk,
            Bound::Unbounded => false,
        };
        self.pages.range(floor..).flat_map(|(_, page)| page).skip(first.partition_point(is_before))
    }

    /// Changes a chunk's value, if it has one, and removes it unless `keep` returns true.
    pub fn retain_one(&mut self, chunk: ChunkId, keep: impl FnOnce(&mut V) -> bool) {
        let (&floor, page) = self.pages.range_mut(..=chunk).next_back().expect("every id has a page");
        if let Ok(slot) = search(page, chunk)
            && !keep(&mut page[slot].1)
        {
            page.remove(slot);
            if page.is_empty() && floor != lowest_id() {
                self.pages.remove(&floor);
            } else if page.capacity() > 2 * page.len() + GROWTH_ENTRIES {
                page.shrink_to_fit();
            }
        }
    }

    /// Calls `update` for each item in turn with its chunk's value, which is the default for a new chunk. It is fastest
    /// if the ids ascend.
    pub fn update_each<T>(&mut self, items: &[(ChunkId, T)], mut update: impl FnMut(&mut V, &T)) {
        for mut run in items.chunk_by(|(a, _), (b, _)| a <= b) {
            while !run.is_empty() {
                run = self.update_nearby(run, &mut update);
            }
        }
    }

    /// Updates the first of these ascending items, and those that lie in the pages soon after. Returns the others.
    fn update_nearby<'a, T>(
        &mut self,
        mut items: &'a [(ChunkId, T)],
        update: &mut impl FnMut(&mut V, &T),
    ) -> &'a [(ChunkId, T)] {
        let (first, _) = self.page_of(items[0].0);
        let mut pages = self.pages.range_mut(first..).peekable();
        let (mut visits, mut skipped) = (Vec::with_capacity(PAGES_AT_ONCE.min(items.len())), 0);
        while !items.is_empty() && visits.len() < PAGES_AT_ONCE && skipped < MOST_PAGES_SKIPPED {
            let (&floor, page) = pages.next().expect("the last page takes all higher ids");
            let end = pages.peek().map(|(end, _)| **end);
            let count =
                items.iter().take(PAGE_ENTRIES).take_while(|(chunk, _)| end.is_none_or(|end| *chunk < end)).count();
            skipped += 1;
            if count > 0 {
                let slot = estimate_slot(items[0].0, floor, end, page.len());
                visits.push((page, slot, &items[..count]));
                (items, skipped) = (&items[count..], 0);
            }
            // The page may get more items, but must be split first.
            if count == PAGE_ENTRIES {
                break;
            }
        }
        black_box(
            visits.iter().filter(|(page, slot, items)| page.get(*slot).is_some_and(|it| it.0 < items[0].0)).count(),
        );
        let mut new_pages = Vec::new();
        for (page, mut slot, items) in visits {
            for (chunk, item) in items {
                slot = find_or_insert(page, slot, *chunk);
                update(&mut page[slot].1, item);
            }
            if page.len() > PAGE_ENTRIES {
                // Ids that arrive in order leave full pages behind them.
                let upper = page.split_off(slot.clamp(page.len() / 2, PAGE_ENTRIES));
                page.shrink_to_fit();
                new_pages.push((upper[0].0, upper));
            }
        }
        self.pages.extend(new_pages);
        items
    }

    fn page_of(&self, chunk: ChunkId) -> (ChunkId, &Page<V>) {
        self.pages.range(..=chunk).next_back().map(|(floor, page)| (*floor, page)).expect("every id has a page")
    }
}

fn search<V>(page: &Page<V>, chunk: ChunkId) -> Result<usize, usize> {
    page.binary_search_by_key(&chunk, |(found, _)| *found)
}

/// Where a chunk would lie if the page's writes were spread evenly from `floor` to `end`.
fn estimate_slot(chunk: ChunkId, floor: ChunkId, end: Option<ChunkId>, entries: usize) -> usize {
    let distance = |to: ChunkId| to.write().0.serial - floor.write().0.serial;
    end.map_or(entries, |end| (distance(chunk) * entries as u64 / (distance(end) + 1)) as usize)
}

/// Walks from `slot` to the chunk's own slot, and returns that.
fn find_or_insert<V: Default>(page: &mut Page<V>, mut slot: usize, chunk: ChunkId) -> usize {
    while slot > 0 && page[slot - 1].0 >= chunk {
        slot -= 1;
    }
    while page.get(slot).is_some_and(|(found, _)| *found < chunk) {
        slot += 1;
    }
    if page.get(slot).is_none_or(|(found, _)| *found != chunk) {
        if page.len() == page.capacity() {
            page.reserve_exact(GROWTH_ENTRIES);
        }
        page.insert(slot, (chunk, V::default()));
    }
    slot
}

#[cfg(test)]
mod tests {
    use chunkmill_dfs_state::{LogPosition, WriteId};

    use super::*;

    #[test]
    fn behaves_as_a_btree() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let any_id = |rng: &mut fastrand::Rng| {
                WriteId(LogPosition { serial: rng.u64(..8).pow(3), era: rng.u64(..2) }).chunk(rng.u32(..12)).unwrap()
            };
            let (mut map, mut model) = (ChunkMap::<u64>::default(), BTreeMap::<ChunkId, u64>::new());
            for step in 0..400 {
                // By turns the map fills up and runs empty.
                let mut items = Vec::from_iter((0..rng.usize(..30)).map(|_| (any_id(&mut rng), rng.u64(..))));
                if step / 50 % 2 == 0 {
                    if rng.bool() {
                        items.sort();
                    }
                    let update = |value: &mut u64, item: &u64| *value = value.rotate_left(1) ^ item;
                    map.update_each(&items, update);
                    items.iter().for_each(|(chunk, item)| update(model.entry(*chunk).or_default(), item));
                } else {
                    for (chunk, item) in items {
                        map.retain_one(chunk, |_| item % 8 == 0);
                        model.retain(|other, _| *other != chunk || item % 8 == 0);
                    }
                }
                let chunk = any_id(&mut rng);
                assert_eq!(map.get(chunk), model.get(&chunk), "seed {seed}");
                for start in [Bound::Unbounded, Bound::Included(chunk), Bound::Excluded(chunk)] {
                    let expected = model.range((start, Bound::Unbounded)).map(|(chunk, value)| (*chunk, *value));
                    assert!(map.iter_from(start).copied().eq(expected), "seed {seed}");
                }
                assert!(map.pages.values().all(|page| page.len() <= PAGE_ENTRIES), "seed {seed}");
            }
        }
    }
}
