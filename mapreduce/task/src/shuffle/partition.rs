//! Which reduce task gets a key.

use crate::cpu::load_exactly;

/// The default partitioner: the high half of XXH3-64, modulo the number of partitions.
///
/// It is part of version 1 of the task protocol. Maps of one job run on different machines, and kept map outputs
/// come from earlier builds, so it is the same everywhere and for ever.
#[inline]
pub fn hash_partition(group: &[u8], partitions: u32) -> u32 {
    if partitions == 1 {
        return 0;
    }
    let hash = (xxhash_rust::xxh3::xxh3_64(group) >> 32) as u32;
    // The default number of partitions is a power of two, which needs no division.
    if partitions & (partitions - 1) == 0 { hash & (partitions - 1) } else { hash % partitions }
}

/// So many bits of a key choose where the search for its range starts.
const INDEX_BITS: u32 = 12;

/// Partitions that are ranges of keys. Each boundary is the least key of the partition after it.
pub(crate) struct RangePartitioner {
    boundaries: Vec<Vec<u8>>,
    /// Those of the boundaries, and then `window` of the greatest number.
    prefixes: Vec<u64>,
    /// For each value of a key's first bits, how many boundaries start with a lesser one.
    index: Vec<u32>,
    /// The most boundaries that share their first bits. Every search covers this many, so no branch is mispredicted.
    window: usize,
}

impl RangePartitioner {
    pub fn new(boundaries: Vec<Vec<u8>>) -> Self {
        let mut prefixes = Vec::from_iter(boundaries.iter().map(|boundary| prefix(boundary)));
        let lesser = |bits| prefixes.partition_point(|&prefix| first_bits(prefix) < bits) as u32;
        let index = Vec::from_iter((0..1 << INDEX_BITS).map(lesser));
        let window = prefixes.chunk_by(|&a, &b| first_bits(a) == first_bits(b)).map(<[u64]>::len).max().unwrap_or(1);
        prefixes.resize(boundaries.len() + window, u64::MAX);
        Self { boundaries, prefixes, index, window }
    }

    #[inline]
    pub fn partition(&self, group: &[u8]) -> u32 {
        let prefix = prefix(group);
        let start = self.index[first_bits(prefix)] as usize;
        let below = start + self.prefixes[start..start + self.window].partition_point(|&boundary| boundary < prefix);
        if self.prefixes[below] != prefix {
            return below as u32;
        }
        (below + self.boundaries[below..].partition_point(|boundary| boundary.as_slice() <= group)) as u32
    }
}

#[inline]
fn first_bits(prefix: u64) -> usize {
    (prefix >> (64 - INDEX_BITS)) as usize
}

#[inline]
fn prefix(bytes: &[u8]) -> u64 {
    bytes.first_chunk().map_or_else(|| (load_exactly(bytes) as u64).swap_bytes(), |eight| u64::from_be_bytes(*eight))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those of the reference C implementation of XXH3.
    #[test]
    fn the_hash_never_changes() {
        let keys: [&[u8]; 4] = [b"", b"the", b"a key of more than sixteen bytes", &[0xff; 300]];
        assert_eq!(keys.map(|key| hash_partition(key, 5000)), [709, 3131, 568, 4290]);
        assert_eq!(keys.map(|key| hash_partition(key, 8)), [709, 3131, 568, 4290].map(|partition| partition % 8));
    }

    #[test]
    fn a_key_goes_after_every_boundary_that_is_not_above_it() {
        let keys = ["", "\0", "a", "a\0", "abcdefgh", "abcdefgh\0", "abcdefghi", "abcdefgi", "b"];
        let boundaries = ["\0", "a\0", "abcdefgh\0", "abcdefgh\0", "abcdefghi"];
        let ranges = RangePartitioner::new(boundaries.map(Vec::from).to_vec());
        for key in keys {
            let expected = boundaries.iter().filter(|&&boundary| boundary <= key).count();
            assert_eq!(ranges.partition(key.as_bytes()) as usize, expected, "{key:?}");
        }
    }

    #[test]
    fn ranges_are_found_however_the_boundaries_crowd() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let count = rng.usize(..40);
            let mut key = || Vec::from_iter((0..rng.usize(..11)).map(|_| [0, 1, 16, 255, 255, 255][rng.usize(..6)]));
            let mut boundaries = Vec::from_iter((0..count).map(|_| key()));
            boundaries.sort();
            let ranges = RangePartitioner::new(boundaries.clone());
            for key in (0..200).map(|_| key()).chain(boundaries.clone()) {
                let expected = boundaries.iter().filter(|&boundary| *boundary <= key).count();
                assert_eq!(ranges.partition(&key) as usize, expected, "seed {seed}");
            }
        }
    }
}
