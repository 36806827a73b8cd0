//! Knows which file holds each of a job's map outputs, and decides which files to merge. It does no I/O, and `F` is
//! whatever stands for a file.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use chunkmill_mapreduce_state::ids::MapOutputId;

/// When a merge is worth reading and writing the outputs once more.
#[derive(Clone, Copy, Debug)]
pub struct MergePolicy {
    /// Segments of this mean size are read well enough one by one.
    pub large_segment_bytes: u64,
    /// A merge starts once it would give each reducer this much in one read,
    pub read_bytes: u64,
    /// or once it has this many outputs, each of which takes a descriptor and a buffer.
    pub max_outputs: usize,
    /// When the maps have ended, what is left is merged if it is at least this many outputs.
    pub min_outputs: usize,
    /// An output is not merged if fewer reducers than this, or than a quarter of all, have yet to fetch it.
    pub min_readers: u32,
}

impl Default for MergePolicy {
    fn default() -> Self {
        Self { large_segment_bytes: 512 << 10, read_bytes: 4 << 20, max_outputs: 128, min_outputs: 4, min_readers: 32 }
    }
}

struct Entry<F> {
    file: F,
    /// In the file's order.
    names: Vec<MapOutputId>,
    /// How many of those names still lead here.
    live: usize,
    bytes: u64,
    fetches: u32,
}

pub struct Catalogue<F> {
    policy: MergePolicy,
    reducers: u32,
    /// By a number that no later file gets.
    files: BTreeMap<u64, Entry<F>>,
    next_number: u64,
    /// Each output's file, and its position there.
    places: HashMap<MapOutputId, (u64, usize)>,
    /// The files that wait to be merged, and their bytes.
    candidates: BTreeSet<u64>,
    candidate_bytes: u64,
}

/// Files of one output each, which are to become one file in this order.
#[derive(Debug)]
pub struct Merge<F> {
    pub sources: Vec<(MapOutputId, F)>,
    pub bytes: u64,
    numbers: Vec<u64>,
}

impl<F: Clone> Catalogue<F> {
    pub fn new(policy: MergePolicy, reducers: u32) -> Self {
        let (files, places, candidates) = Default::default();
        Self { policy, reducers, files, next_number: 0, places, candidates, candidate_bytes: 0 }
    }

    /// Adds a file, in place of any other that has one of its outputs. Returns the files that are no longer needed.
    pub fn insert(&mut self, file: F, names: Vec<MapOutputId>, bytes: u64) -> Vec<F> {
        let all = Vec::from_iter(0..names.len());
        self.insert_for(file, names, bytes, all)
    }

    fn insert_for(&mut self, file: F, names: Vec<MapOutputId>, bytes: u64, positions: Vec<usize>) -> Vec<F> {
        if positions.is_empty() {
            return vec![file];
        }
        let (number, live) = (self.next_number, positions.len());
        self.next_number += 1;
        let places = positions.into_iter().map(|position| (names[position], (number, position)));
        let replaced = Vec::from_iter(places.filter_map(|(name, place)| self.places.insert(name, place)));
        self.files.insert(number, Entry { file, names, live, bytes, fetches: 0 });
        replaced.into_iter().filter_map(|(number, _)| self.release(number)).collect()
    }

    /// The file that has an output, and the output's position in it.
    pub fn find(&self, name: MapOutputId) -> Option<(&F, usize)> {
        self.places.get(&name).map(|&(number, position)| (&self.files[&number].file, position))
    }

    /// Forgets an output. Returns its file, if that is no longer needed.
    pub fn remove(&mut self, name: MapOutputId) -> Option<F> {
        let (number, _) = self.places.remove(&name)?;
        self.release(number)
    }

    fn release(&mut self, number: u64) -> Option<F> {
        let entry = self.files.get_mut(&number)?;
        entry.live -= 1;
        if entry.live > 0 {
            return None;
        }
        self.set_candidate(number, false);
        self.files.remove(&number).map(|entry| entry.file)
    }

    /// Notes that a reducer has asked for an output. Only that makes it a candidate, so neither a backup task's spare
    /// output nor a kept one that this job does not need is ever merged.
    pub fn note_fetch(&mut self, name: MapOutputId) {
        let Some(&(number, _)) = self.places.get(&name) else { return };
        let entry = self.files.get_mut(&number).expect("a place is in a file");
        entry.fetches += 1;
        let is_small = entry.bytes < self.policy.large_segment_bytes * u64::from(self.reducers);
        let readers = self.reducers.saturating_sub(entry.fetches);
        if readers < self.policy.min_readers.max(self.reducers / 4) {
            self.set_candidate(number, false);
        } else if entry.fetches == 1 && entry.names.len() == 1 && is_small {
            self.set_candidate(number, true);
        }
    }

    fn set_candidate(&mut self, number: u64, is_candidate: bool) {
        if is_candidate && self.candidates.insert(number) {
            self.candidate_bytes += self.files[&number].bytes;
        } else if !is_candidate && self.candidates.remove(&number) {
            self.candidate_bytes -= self.files[&number].bytes;
        }
    }

    /// The next merge to make, if one is due. If it fails, its files simply stay as they are.
    pub fn next_merge(&mut self, maps_have_ended: bool) -> Option<Merge<F>> {
        let MergePolicy { read_bytes, max_outputs, min_outputs, .. } = self.policy;
        let full_bytes = read_bytes * u64::from(self.reducers);
        let is_full = self.candidate_bytes >= full_bytes || self.candidates.len() >= max_outputs;
        if !(is_full || maps_have_ended && self.candidates.len() >= min_outputs) {
            return None;
        }
        let mut merge = Merge { sources: Vec::new(), bytes: 0, numbers: Vec::new() };
        while let Some(&number) = self.candidates.first()
            && merge.bytes < full_bytes
            && merge.sources.len() < max_outputs
        {
            self.set_candidate(number, false);
            let entry = &self.files[&number];
            merge.sources.push((entry.names[0], entry.file.clone()));
            merge.numbers.push(number);
            merge.bytes += entry.bytes;
        }
        Some(merge)
    }

    /// Takes the file that a merge has made, except for outputs that were lost or replaced meanwhile. Returns the files
    /// that are no longer needed.
    pub fn finish_merge(&mut self, merge: Merge<F>, merged: F) -> Vec<F> {
        let unchanged = (0..merge.numbers.len()).filter(|&position| self.files.contains_key(&merge.numbers[position]));
        let (unchanged, names) = (unchanged.collect(), merge.sources.iter().map(|&(name, _)| name).collect());
        self.insert_for(merged, names, merge.bytes, unchanged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REDUCERS: u32 = 4096;

    fn name(map: u32) -> MapOutputId {
        MapOutputId { split_key: map.into(), digest: 0 }
    }

    /// Files are named by their map, and each has been fetched this often.
    fn catalogue(maps: u32, segment_bytes: u64, fetches: u32) -> Catalogue<u32> {
        let mut catalogue = Catalogue::new(MergePolicy::default(), REDUCERS);
        for map in 0..maps {
            catalogue.insert(map, vec![name(map)], segment_bytes * u64::from(REDUCERS));
            (0..fetches).for_each(|_| catalogue.note_fetch(name(map)));
        }
        catalogue
    }

    fn merge_sizes(mut catalogue: Catalogue<u32>, maps_have_ended: bool) -> Vec<usize> {
        std::iter::from_fn(|| catalogue.next_merge(maps_have_ended)).map(|merge| merge.sources.len()).collect()
    }

    #[test]
    fn small_segments_are_merged_into_large_reads_and_the_rest_when_the_maps_end() {
        assert_eq!(merge_sizes(catalogue(300, 8 << 10, 1), false), [128, 128]);
        assert_eq!(merge_sizes(catalogue(300, 8 << 10, 1), true), [128, 128, 44]);
        assert_eq!(merge_sizes(catalogue(35, 256 << 10, 1), true), [16, 16]);
    }

    #[test]
    fn nothing_is_merged_that_is_large_or_unwanted_or_mostly_fetched() {
        for (segment_bytes, fetches) in [(1 << 20, 1), (8 << 10, 0), (8 << 10, REDUCERS * 4 / 5)] {
            assert_eq!(merge_sizes(catalogue(300, segment_bytes, fetches), true), [0; 0], "{segment_bytes} {fetches}");
        }
    }

    #[test]
    fn a_merge_neither_revives_a_lost_output_nor_displaces_a_newer_one() {
        let mut catalogue = catalogue(4, 1, 1);
        let merge = catalogue.next_merge(true).unwrap();
        assert_eq!(catalogue.remove(name(0)), Some(0));
        assert_eq!(catalogue.insert(11, vec![name(1)], 1), [1]);
        assert_eq!(catalogue.finish_merge(merge, 99), [2, 3]);
        assert_eq!(
            [0, 1, 2, 3].map(|map| catalogue.find(name(map))),
            [None, Some((&11, 0)), Some((&99, 2)), Some((&99, 3))]
        );
        assert_eq!([2, 3].map(|map| catalogue.remove(name(map))), [None, Some(99)]);
    }
}
