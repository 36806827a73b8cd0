//! Cuts a list of results into log entries, each small enough that other requests hardly wait for it.

use chunkmill_mapreduce_state::MapResult;

/// A batch ends with the result that brings it to this weight. Unit tests take many small steps.
const BATCH_WEIGHT: usize = if cfg!(test) { 2 * ITEM_WEIGHT } else { 1024 * ITEM_WEIGHT };
/// A result, and each of its files and counters, weighs this much more than the bytes of its name.
const ITEM_WEIGHT: usize = 256;

/// There is always at least one batch.
pub fn batches<T>(items: Vec<T>, weight_of: impl Fn(&T) -> usize) -> Vec<Vec<T>> {
    let (mut batches, mut filled) = (vec![Vec::new()], 0);
    for item in items {
        if filled >= BATCH_WEIGHT {
            batches.push(Vec::new());
            filled = 0;
        }
        filled += weight_of(&item);
        batches.last_mut().expect("there is one").push(item);
    }
    batches
}

pub fn weight(result: &MapResult) -> usize {
    let groups = result.map.iter().flat_map(|map| &map.counters);
    let counters = groups.flat_map(|(group, names)| names.keys().map(|name| group.len() + name.len()));
    let names = result.files.iter().map(|(name, _)| name.len()).chain(counters);
    ITEM_WEIGHT + names.map(|bytes| bytes + ITEM_WEIGHT).sum::<usize>()
}
